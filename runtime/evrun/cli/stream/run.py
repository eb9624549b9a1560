"""One run of `evrun stream`, from its first connection to its summary."""

import asyncio
import contextlib
import functools
import signal
import sys
import threading
import time
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future

from evrun.cli.common import terminal
from evrun.cli.common.connection import ClientFlags
from evrun.cli.stream.display import Stats, live_table, notes_on_stderr, print_summary
from evrun.cli.stream.flags import STDOUT, OutputFlags, SourceFlags
from evrun.cli.stream.inputs import Inputs, Photograph
from evrun.cli.stream.observers import DaemonObserver, Observer, OwnObserver, Watch
from evrun.cli.stream.outputs import StreamOutputs
from evrun.cli.stream.photographs import PIPELINE_NAME, Photographs
from evrun.cli.stream.recipes import FlagRecipe, Products, Recipe
from evrun.client.client import Client
from evrun.errors import Error, InvalidRequest
from evrun.pipelines.observation import Observation

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LAST_WRITE_SECONDS = 0.2
_CLOSE_SECONDS = 0.5

_Frames = AsyncGenerator[tuple[Photograph | None, Observation], None]


class StreamRun:
    def __init__(
        self, inputs: Inputs, reading: SourceFlags, recipe: Recipe, output: OutputFlags
    ) -> None:
        self._inputs, self._reading, self._recipe = inputs, reading, recipe
        self._flags = output.with_stdout_named()
        self._outputs = StreamOutputs(self._flags, inputs)
        self._photographs: Photographs | None = None  # from when every source is open
        self._watch: Watch | None = None
        self._signal: signal.Signals | None = None
        self._started = self._ended = 0.0

    async def until_stopped(self, daemon: ClientFlags, as_json: bool) -> None:
        with self._outputs.locked(), notes_on_stderr(self._recipe.reworded):
            work = asyncio.create_task(self._run(daemon))
            for number in _STOP_SIGNALS:
                work.get_loop().add_signal_handler(number, self._stop, work, number)
            await asyncio.wait([work])
        error = None if work.cancelled() else work.exception()
        stats = self._stats()
        # If no source ever opened, the error is all that there is to say.
        if stats and (not error or any(source.sent for source in stats.values())):
            seconds = self._ended - self._started
            has_lines = STDOUT in self._flags.line_files().values()
            print_summary(stats, seconds, as_json, stderr=has_lines)
        if isinstance(error, InvalidRequest) and error.field == PIPELINE_NAME:
            name = self._recipe.pipeline()
            raise InvalidRequest("--pipeline", f"{name!r} is not a file, and {error.reason}")
        if error:
            raise error
        if self._signal:
            if not stats:
                terminal.note("interrupted before the first frame")
            sys.exit(128 + self._signal)
        if failed := sum(source.failed for source in stats.values()):
            raise Error(f"{failed} frame{'' if failed == 1 else 's'} failed")

    def _stop(self, work: asyncio.Task[None], number: signal.Signals) -> None:
        if not self._signal:
            self._signal = number
            work.cancel()
            # Closing the session waits for the daemon, which may have gone silent.
            work.get_loop().call_later(_CLOSE_SECONDS, work.cancel)

    def _stats(self) -> Stats:
        if not self._photographs:
            return {}
        stats = {**self._photographs.stats(), **(self._watch.stats() if self._watch else {})}
        return {name: stats[name] for name in self._inputs.names}

    async def _run(self, daemon: ClientFlags) -> None:
        inputs = self._inputs
        if inputs.cameras and daemon.connect is None:
            advice = "check the path, or add --connect if it names a daemon's camera"
            raise InvalidRequest("", f"{inputs.cameras[0]!r} does not exist; {advice}")
        async with daemon.client("stream") as client, contextlib.AsyncExitStack() as stack:
            await inputs.require_cameras(client)
            if inputs.cameras and self._reading.color_matrix:
                rule = f"cannot change {inputs.cameras[0]!r}, which the daemon decodes for everyone"
                raise InvalidRequest("--color-matrix", rule)
            observer = await self._observer(client, daemon)
            if inputs.videos:
                self._watch = await stack.enter_async_context(observer.watch(inputs.videos))
            self._photographs = Photographs(inputs.photographs, client, observer)
            frames = _frames(self._photographs, self._watch)
            stack.push_async_callback(frames.aclose)
            self._started = time.monotonic()
            try:
                with live_table(self._stats):
                    await self._consume(frames)
            finally:
                self._ended = time.monotonic()

    async def _observer(self, client: Client, daemon: ClientFlags) -> Observer:
        recipe, reading = self._recipe, self._reading
        if daemon.connect is None and isinstance(recipe, FlagRecipe) and reading.fps is None:
            device = next(d.name for d in (await client.status()).devices if d.target == "ev74")
            if device != "neat":  # where only a pipeline can have its steps moved to soft
                return OwnObserver(client, recipe, reading, device)
        return DaemonObserver(client, recipe, reading)

    async def _consume(self, frames: _Frames) -> None:
        flags, count = self._flags, 0
        async for photograph, seen in frames:
            if flags.folders() or flags.files():
                await self._write(self._recipe.products(seen), photograph)
            if (count := count + 1) == flags.frames:
                return

    async def _write(self, products: Products, photograph: Photograph | None) -> None:
        """A stop lets the write finish, unless it is blocked, as it is by a full pipe."""
        writing = _in_thread(functools.partial(self._outputs.write, products, photograph))
        try:
            await asyncio.shield(writing)
        finally:
            await asyncio.wait([writing], timeout=_LAST_WRITE_SECONDS)


async def _frames(photographs: Photographs, watch: Watch | None) -> _Frames:
    """The photographs come first, because a camera never ends."""
    async with contextlib.aclosing(photographs.observed()) as observed:
        async for each in observed:
            yield each
    if watch:
        async for seen in watch.observations:
            yield None, seen


def _in_thread(work: Callable[[], None]) -> asyncio.Future[None]:
    """Not in an executor, which would wait at exit for a write to a full pipe."""
    done = Future[None]()

    def run() -> None:
        try:
            work()
            done.set_result(None)
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(done)
