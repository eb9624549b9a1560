"""All of a daemon's cameras, named pipelines and watchers, and their limits."""

import asyncio
import contextlib
import copy
import dataclasses
import importlib.util
import itertools
import secrets
from collections import Counter
from collections.abc import Iterator
from functools import partial

import structlog

from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.memory.budget import ALLOWANCE_BYTES
from evrun.daemon.pipelines.camera import Camera, Crashes, PublishedCamera
from evrun.daemon.pipelines.pictures import Pictures
from evrun.daemon.pipelines.processes import Processes, patience_seconds
from evrun.daemon.pipelines.watcher import Watcher
from evrun.daemon.session.side_socket import SideSocket
from evrun.daemon.settings import Catalog
from evrun.daemon.state import DaemonState
from evrun.errors import Error, InvalidRequest, ResourceExhausted, Unavailable, Unsupported
from evrun.v1.pipeline_service_pb2 import FollowRequest, PublishStart
from evrun.wire.identity import Identity
from evrun.wire.names import checked_name, unknown_name

_NO_PYAV = "the daemon needs PyAV for cameras and videos: pip install 'evrun[camera]' on its host"

_log = structlog.get_logger()


class Registry:
    def __init__(self, state: DaemonState, side_socket: SideSocket, on_soft: bool) -> None:
        """With `on_soft`, the stages' ev74 steps run on the soft device that serves a65."""
        plans = state.plans.for_soft_device() if on_soft else state.plans
        self.processes = Processes(dataclasses.replace(state, plans=plans), side_socket)
        self.pictures = Pictures(self.processes, patience_seconds(state.limits))
        self.cameras: dict[str, Camera] = {}  # a private one's key is a secret
        self.watchers: dict[Watcher, None] = {}
        self.pipelines: dict[str, bytes] = {}  # those of the settings, serialised
        self._state = state
        self._crashes = Crashes()
        self._places = Counter[str]()
        self._tenants: dict[tuple[str, Identity, int], Tenant] = {}
        self._users = Counter[Tenant]()
        self._numbers = itertools.count(1)

    def load(self, catalog: Catalog) -> None:
        """It disturbs only what has changed."""
        if catalog.cameras and not _has_pyav():
            _log.warning("cameras cannot be watched", reason=_NO_PYAV)
        for name, camera in list(self.cameras.items()):
            source = catalog.cameras.get(name)
            if camera.kind == "configured" and source:
                if source != camera.source:
                    camera.change(source)
            elif camera.kind == "configured" or source:
                what = "now names a camera in" if source else "was removed from"
                reason = f"{name!r} {what} the daemon's settings"
                self.cameras.pop(name).end(InvalidRequest("camera", reason))
        for name, source in catalog.cameras.items():
            if name not in self.cameras:
                self.cameras[name] = Camera(name, self.processes, self.processes.account, source)
        before, self.pipelines = self.pipelines, dict(catalog.pipelines)
        for watcher in self.watchers:
            if before.get(watcher.pipeline_name) != self.pipelines.get(watcher.pipeline_name):
                watcher.change_pipeline()

    def pipeline(self, name: str) -> bytes:
        if checked_name(name, "pipeline_name") not in self.pipelines:
            raise unknown_name("pipeline", name, "pipeline", list(self.pipelines))
        return self.pipelines[name]

    @contextlib.contextmanager
    def place(self, setting: str) -> Iterator[None]:
        """One of the `watchers` or the `publishers`."""
        self._state.health.require_serving()
        if not _has_pyav():
            raise Unsupported("", _NO_PYAV)
        if self._places[setting] >= (limit := getattr(self._state.limits, setting)):
            raise ResourceExhausted(f"{setting}: the daemon already has {limit}")
        self._places[setting] += 1
        try:
            yield
        finally:
            self._places[setting] -= 1

    @contextlib.contextmanager
    def tenant(self, who: Identity, peer: str, origin: str, group: int) -> Iterator[Tenant]:
        """A watch's calls share one, so that more cameras earn it no more turns."""
        if not (tenant := self._tenants.get(key := (origin, who, group))):
            number = f"w{next(self._numbers)}"
            tenant = self._state.add_tenant(number, who, peer, origin, ALLOWANCE_BYTES)
            self._tenants[key] = self.processes.guests[number] = tenant
        self._users[tenant] += 1
        try:
            yield tenant
        finally:
            self._users[tenant] -= 1
            if not self._users[tenant]:
                del self._users[tenant], self._tenants[key]
                self._state.remove_tenant(tenant)

    @contextlib.contextmanager
    def watcher(self, start: FollowRequest, tenant: Tenant) -> Iterator[Watcher]:
        if start.HasField("pipeline"):
            pipeline = partial(bytes, start.pipeline.SerializeToString())
        elif start.HasField("pipeline_name"):
            pipeline = partial(self.pipeline, start.pipeline_name)
            pipeline()
        else:
            raise InvalidRequest("pipeline", "is required, unless there is a pipeline_name")
        camera = self.cameras.get(checked_name(start.camera, "camera"))
        if not camera or (camera.kind == "private" and camera.watchers):
            known = [camera.name for camera in self.listed()]
            raise unknown_name("cameras", start.camera, "camera", known)
        self.watchers[watcher := Watcher(start, camera, tenant, pipeline)] = None
        try:
            yield watcher
        finally:
            del self.watchers[watcher]

    @contextlib.contextmanager
    def published(
        self, start: PublishStart, tenant: Tenant, origin: str
    ) -> Iterator[tuple[str, PublishedCamera]]:
        """Gives the camera, and the name by which it is watched."""
        label = None
        if start.is_private:  # its own name may be a location
            key, name, label = secrets.token_hex(16), f"#{next(self._numbers)}", start.name
        elif start.is_recording:
            raise InvalidRequest("is_recording", "is only for a private camera")
        elif (key := (name := checked_name(start.name, "name"))) in self.cameras:
            raise InvalidRequest("name", f"{name!r} is taken by a {self.cameras[name].kind} camera")
        self.cameras[key] = camera = PublishedCamera(
            name, self.processes, tenant.account, self._crashes, origin, label, start.is_recording
        )
        try:
            yield key, camera
        except Error as error:
            camera.end(copy.copy(error))  # whose traceback would hold the call
            raise
        finally:
            camera.end(Unavailable(f"the publisher of {label or name!r} has left"))
            if self.cameras.get(key) is camera:
                del self.cameras[key]

    def listed(self) -> list[Camera]:
        return [camera for camera in self.cameras.values() if camera.kind != "private"]

    async def drain(self) -> None:
        """Lets the frames that are in a pipeline finish. Then every watcher and publisher ends."""
        for watcher in (watchers := list(self.watchers)):
            watcher.finish()
        await asyncio.gather(*(watcher.has_finished.wait() for watcher in watchers))

    def close(self) -> None:
        for camera in self.cameras.values():
            camera.end(Unavailable("the daemon is shutting down"))


def _has_pyav() -> bool:
    return importlib.util.find_spec("av") is not None
