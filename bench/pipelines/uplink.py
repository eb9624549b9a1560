"""The bytes that go up to a remote daemon while a client watches its own camera."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

import evrun
from bench.cameras.rtsp import Publisher, RtspServer
from bench.measure import Row, Unit
from bench.pipelines.clip import Clip, Seen, fingerprint, places
from bench.scenes import FULL_HD
from bench.servers import running
from evrun import media, ops

TITLE = "Bytes sent up for a 1080p H.264 camera"

_FRAMES = 360
_QUIET_SECONDS = 1.5  # with no result, after which all that was sent has been answered
_PATIENCE_SECONDS = 60


class _Relay:
    """Passes TCP connections on, and counts what their clients send."""

    def __init__(self, server: str) -> None:
        self.bytes_up = 0
        self._server = server
        self._connections: list[asyncio.Task[None]] = []

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[str]:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._connections.append(asyncio.create_task(self._serve(reader, writer)))

        async with await asyncio.start_server(accept, "127.0.0.1", 0) as listener:
            yield f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
            for connection in self._connections:
                connection.cancel()
            await asyncio.wait(self._connections)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        host, _, port = self._server.rpartition(":")
        replies, requests = await asyncio.open_connection(host, int(port))
        await asyncio.gather(self._copy(reader, requests, True), self._copy(replies, writer, False))

    async def _copy(
        self, source: asyncio.StreamReader, sink: asyncio.StreamWriter, is_up: bool
    ) -> None:
        with contextlib.closing(sink), contextlib.suppress(ConnectionError):
            while data := await source.read(1 << 20):
                self.bytes_up += len(data) if is_up else 0
                sink.write(data)
                await sink.drain()


async def _watch(address: str, camera: Publisher) -> list[Seen]:
    """The camera falls silent at the end, so that no frame is sent up and left uncounted."""
    pipeline, seen = evrun.Pipeline(levels=ops.Histogram()), list[Seen]()
    async with (
        evrun.connect(address, shared_memory=False) as client,
        client.watch(pipeline, media.Source(camera.url), in_flight=32) as results,
    ):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS) as deadline:
                async for observation in results:
                    seen.append(Seen(observation.id, fingerprint(observation["levels"])))
                    if len(seen) >= _FRAMES:
                        camera.sending.clear()
                        deadline.reschedule(asyncio.get_running_loop().time() + _QUIET_SECONDS)
    if len(seen) < _FRAMES:
        raise AssertionError(f"{TITLE}: only {len(seen)} frames came in {_PATIENCE_SECONDS} s")
    return seen


async def measure_uplink(folder: Path) -> list[Row]:
    """Only frames with a result count as the stream's, so a dropped one counts against us."""
    clip = Clip.record(folder, FULL_HD, 30)
    expected = await clip.expected(ops.Histogram())
    with (
        RtspServer(folder) as server,
        running("evrun", "serve") as daemon,
        Publisher(server.new_url(), clip.packets, clip.fps) as camera,
    ):
        async with (relay := _Relay(daemon.tcp)).listening() as address:
            seen = await _watch(address, camera)
    own = sum(len(clip.packets[place][0]) for place in places(seen, expected))
    row = Row(
        case=TITLE,
        ours=relay.bytes_up,
        peer="the stream's own bytes",
        theirs=own,
        unit=Unit.KIB,
        required=1.1,
        goal=1.01,
        at_most=True,
    )
    return [row]
