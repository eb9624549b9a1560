"""One run of `evrun stream`, from its first connection to its summary."""

import asyncio
import functools
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from evrun import media
from evrun.cli.common import terminal
from evrun.cli.common.connection import ClientFlags
from evrun.cli.common.model_flags import ModelFlags
from evrun.cli.stream.display import events_on_stderr, live_table, print_summary
from evrun.cli.stream.flags import STDOUT, OutputFlags, SourceFlags
from evrun.cli.stream.outputs import ProcessedFrame, StreamOutputs
from evrun.errors import Error
from evrun.media.video.pipeline import distinctly_named

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LAST_WRITE_SECONDS = 0.2
_CLOSE_SECONDS = 0.5


class StreamRun:
    def __init__(
        self, sources: list[media.Source], reading: SourceFlags, model: ModelFlags, out: OutputFlags
    ) -> None:
        self._sources = distinctly_named(sources, None)
        self._reading = reading
        self._flags = out.with_stdout_named()
        self._outputs = StreamOutputs(self._flags, model, self._sources)
        self._results: media.Results[ProcessedFrame] | None = None
        self._signal: signal.Signals | None = None
        self._started = self._ended = 0.0

    async def until_stopped(self, daemon: ClientFlags, as_json: bool) -> None:
        with self._outputs.locked(), events_on_stderr():
            work = asyncio.create_task(self._run(daemon))
            for number in _STOP_SIGNALS:
                work.get_loop().add_signal_handler(number, self._stop, work, number)
            await asyncio.wait([work])
        error = None if work.cancelled() else work.exception()
        stats = self._results.stats if self._results else {}
        # If no source ever opened, the error is all that there is to say.
        if stats and (not error or any(source.sent for source in stats.values())):
            seconds = self._ended - self._started
            print_summary(stats, seconds, as_json, stderr=self._flags.histograms == STDOUT)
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

    async def _run(self, daemon: ClientFlags) -> None:
        async with daemon.client("stream") as client:
            compute = functools.partial(self._outputs.compute, client)
            options = self._reading.pipeline_options()
            async with media.process(self._sources, compute, **options) as results:
                self._results, self._started = results, time.monotonic()
                try:
                    with live_table(lambda: results.stats):
                        await self._consume(results)
                finally:
                    self._ended = time.monotonic()

    async def _consume(self, results: media.Results[ProcessedFrame]) -> None:
        flags, count = self._flags, 0
        async for frame, processed in results:
            if flags.tensors or flags.previews or flags.histograms:
                await self._write(frame, processed)
            if (count := count + 1) == flags.frames:
                return

    async def _write(self, frame: media.Frame, processed: ProcessedFrame) -> None:
        """A stop lets the write finish, unless it is blocked, as it is by a full pipe."""
        writing = _in_thread(functools.partial(self._outputs.write, frame, processed))
        try:
            await asyncio.shield(writing)
        finally:
            await asyncio.wait([writing], timeout=_LAST_WRITE_SECONDS)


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
