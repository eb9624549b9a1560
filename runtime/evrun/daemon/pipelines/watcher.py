"""One camera of one watch. It outlasts the processes that work for it."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.pipelines.camera import Camera
from evrun.daemon.pipelines.processes import Order
from evrun.errors import InvalidRequest, Unavailable
from evrun.v1.pipeline_service_pb2 import FollowRequest
from evrun.wire.pipeline_link import Body, Message

_USUAL_IN_FLIGHT, _MOST_IN_FLIGHT = 2, 256
_MOST_LOSSES_AT_FIRST = 3


class Watcher:
    def __init__(
        self, start: FollowRequest, camera: Camera, tenant: Tenant, pipeline: Callable[[], bytes]
    ) -> None:
        """`pipeline` gives the one to run now, since the settings' may change."""
        self._in_flight = start.in_flight if start.HasField("in_flight") else _USUAL_IN_FLIGHT
        if not 1 <= self._in_flight <= _MOST_IN_FLIGHT:
            rule = f"must be from 1 to {_MOST_IN_FLIGHT}"
            raise InvalidRequest("in_flight", f"{rule}, got {self._in_flight}")
        self._last_track_id = start.track_ids_after  # which a new tap goes on from
        self._track_id_step = start.track_id_step if start.HasField("track_id_step") else 1
        if not 0 < self._last_track_id + self._track_id_step < 2**62 or not self._track_id_step:
            rule = "plus a positive track_id_step must be from 1 to 2**62"
            raise InvalidRequest("track_ids_after", f"{rule}, got {self._last_track_id}")
        self.pipeline_name = start.pipeline_name
        self._camera, self._tenant, self._pipeline = camera, tenant, pipeline
        self._start = start.SerializeToString()
        self._inbox = asyncio.Queue[Message]()
        self._tap: Order | None = None
        self._untaken = 0  # responses that have been sent
        self._has_responded = False
        self.has_finished = asyncio.Event()  # no frame of its is in a pipeline, nor will be

    async def run(self, send: Callable[[Body], Awaitable[None]]) -> None:
        """Returns at the end of a recording, and otherwise raises why it has ended."""
        camera, losses = self._camera, 0
        camera.watchers[self] = self.tell
        try:
            while (message := await self._run_tap(send)).kind != "end":
                losses += message.kind == "lost" and not self._has_responded
                if losses == _MOST_LOSSES_AT_FIRST:
                    raise Unavailable("the pipeline process keeps dying; see the daemon's log")
            if message.error:
                raise message.error  # a name for it would make a cycle with this frame
        finally:
            self.has_finished.set()
            camera.leave(self)

    def tell(self, message: Message) -> None:
        if message.kind in ("end", "lost"):
            self.has_finished.set()
        self._inbox.put_nowait(message)

    def change_pipeline(self) -> None:
        """A recording keeps the one that it began with, since it may lose no frame."""
        if not self._camera.is_recording:
            self.tell(Message("restart", 0, {}))

    def note_taken(self, count: int) -> None:
        if count := min(count, self._untaken):  # so that what it has not read stays bounded
            self._untaken -= count
            if self._tap:
                self._tap.send("credit", count=count)

    def finish(self) -> None:
        if self._tap:
            self._tap.send("finish")
        else:
            self.has_finished.set()

    def figures(self) -> dict[str, Any]:
        return (self._tap.figures if self._tap else {}) | {
            "client": self._tenant.id,
            "name": self._tenant.name,
            "camera": self._camera.name,
            "pipeline": self.pipeline_name,
        }

    async def _run_tap(self, send: Callable[[Body], Awaitable[None]]) -> Message:
        """Returns the message that ended it."""
        feed, tenant = await self._camera.decoding(), self._tenant
        pipeline, self._inbox = self._pipeline(), asyncio.Queue()  # the last tap's news is stale
        self.has_finished.clear()
        with feed.process.order(
            "tap",
            tenant.account,
            self.tell,
            [pipeline, self._start],
            pipeline_bytes=len(pipeline),
            feed=feed.number,
            tenant=tenant.id,
            is_background=tenant.is_background,
            in_flight=self._in_flight,
            credit=self._in_flight - self._untaken,
            is_resumed=self._has_responded,
            last_track_id=self._last_track_id,
            track_id_step=self._track_id_step,
        ) as self._tap:
            try:
                while (message := await self._inbox.get()).kind == "response":
                    self._has_responded = True
                    self._untaken += 1
                    self._last_track_id = message.fields["last_track_id"]
                    await send(message.body)
                return message
            finally:
                self._tap = None
