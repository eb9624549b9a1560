"""The cameras, the daemon and the steady watchers that the faults happen around."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import Path

import psutil

import evrun
from bench.cameras.rtsp import Publisher, RtspServer
from bench.pipeline_soak.numbered import FPS, Film, pipeline_of
from bench.pipeline_soak.witness import MOST_MISSED, PATIENCE_SECONDS, Camera, Witness
from bench.servers import Server, daemon_with_cameras

CONFIGURED, PUBLISHED, VANISHING, RESIZING = "door", "till", "van", "zoom"
ROLES = "cameras", "publishers", "pictures"  # of the pipeline processes
SMALL, LARGE = pipeline_of((64, 32)), pipeline_of((640, 640))

# Most have one size, so that their frames would fit each other's buffers.
_FILMS = {
    CONFIGURED: Film(1, [(320, 240)]),
    PUBLISHED: Film(2, [(320, 240)]),
    VANISHING: Film(3, [(320, 240)]),
    RESIZING: Film(4, [(320, 240), (640, 360), (160, 128)]),
}
_IN_FLIGHT = 32  # so that a frame which is missed was not dropped for the watcher's own slowness


@contextlib.contextmanager
def rtsp_cameras(folder: Path) -> Iterator[dict[str, Camera]]:
    with RtspServer(folder) as server, contextlib.ExitStack() as stack:

        def camera(film: Film) -> Camera:
            publisher = stack.enter_context(Publisher(server.new_url(), film.packets(), FPS))
            return Camera(film, publisher.url, lambda: publisher.sent)

        yield {name: camera(film) for name, film in _FILMS.items()}


class Daemon(contextlib.ExitStack):
    """One daemon after another, at one address."""

    def __init__(self, folder: Path, cameras: Mapping[str, Camera]) -> None:
        super().__init__()
        self.lives: list[Server] = []
        self._folder = folder
        self._urls = {name: cameras[name].url for name in (CONFIGURED, RESIZING)}

    def start(self) -> None:
        self.lives.append(self.enter_context(daemon_with_cameras(self._folder, self._urls)))

    @property
    def address(self) -> str:
        return self.lives[-1].unix

    @property
    def process(self) -> psutil.Process:
        return psutil.Process(self.lives[-1].pid)

    def child(self, role: str) -> psutil.Process:
        (child,) = (child for child in self.process.children() if child.cmdline()[-1:] == [role])
        return child


class Rig:
    def __init__(self, client: evrun.Client, daemon: Daemon, cameras: Mapping[str, Camera]) -> None:
        self.client, self.daemon, self.cameras = client, daemon, cameras
        self.steady: dict[str, Witness] = {}

    @contextlib.asynccontextmanager
    async def watching(self, name: str, film: str | None = None) -> AsyncIterator[Witness]:
        """It gives the witness once that has frames. A wrong one ends the block."""
        witness = Witness(name, self.cameras[film or name])

        async def follow() -> None:
            async for seen in results:
                witness.see(seen)
                if failed := results.stats[name].failed:
                    raise AssertionError(f"{name}: {failed} frames failed")

        async with (
            self.client.watch(SMALL, name, in_flight=_IN_FLIGHT) as results,
            asyncio.TaskGroup() as tasks,
        ):
            following = tasks.create_task(follow())
            await witness.catch_up()
            witness.missed = 0  # what a reader gathers as it opens comes in a burst
            yield witness
            following.cancel()

    @contextlib.asynccontextmanager
    async def disturbing(self, *names: str) -> AsyncIterator[None]:
        """These steady watchers must be told of a discontinuity, and others notice nothing."""
        before = {name: (each.discontinuities, each.missed) for name, each in self.steady.items()}
        yield
        for name, witness in self.steady.items():
            await witness.catch_up()
            count, missed = (
                witness.discontinuities - before[name][0],
                witness.missed - before[name][1],
            )
            is_disturbed = count > 0 or (missed > MOST_MISSED and name not in names)
            if is_disturbed != (name in names):
                noticed = f"{count} discontinuities, and missed {missed} frames besides"
                raise AssertionError(f"the steady watcher of {name} had {noticed}")

    async def until_only_the_steady_remain(self) -> evrun.Status:
        deadline = asyncio.get_running_loop().time() + PATIENCE_SECONDS
        while True:
            status = await self.client.status()
            cameras = sorted(camera.name for camera in status.cameras if camera.state != "idle")
            watched = sorted(watcher.camera for watcher in status.watchers)
            if cameras == watched == sorted(self.steady) and len(status.sessions) == 1:
                return status
            if asyncio.get_running_loop().time() > deadline:
                left = f"{cameras}, watchers of {watched} and {len(status.sessions)} sessions"
                raise AssertionError(f"the daemon still has the cameras {left}")
            await asyncio.sleep(0.1)


@contextlib.asynccontextmanager
async def steady_rig(daemon: Daemon, cameras: Mapping[str, Camera]) -> AsyncIterator[Rig]:
    async with evrun.connect(daemon.address) as client:
        rig = Rig(client, daemon, cameras)
        async with (
            client.publish(cameras[PUBLISHED].url, name=PUBLISHED),
            rig.watching(CONFIGURED) as rig.steady[CONFIGURED],
            rig.watching(PUBLISHED) as rig.steady[PUBLISHED],
        ):
            yield rig
