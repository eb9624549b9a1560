"""One run of `evrun stream`, from its first connection to its summary."""

import asyncio
import functools
import json
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from evrun import media
from evrun.cli import terminal
from evrun.cli.daemon import AccessFlags, open_async_client
from evrun.cli.model_flags import ModelFlags
from evrun.cli.stream.display import Stats, events_on_stderr, live_table, print_summary
from evrun.cli.stream.flags import STDOUT, OutputFlags
from evrun.cli.stream.outputs import Outputs, Products
from evrun.cli.stream.source_flags import SourceFlags
from evrun.errors import Error
from evrun.media.video.pipeline import distinctly_named

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LAST_WRITE_SECONDS = 0.2
_GOODBYE_SECONDS = 0.5


class StreamRun:
    def __init__(
        self,
        sources: list[media.Source],
        reading: SourceFlags,
        model: ModelFlags,
        flags: OutputFlags,
        as_json: bool,
    ) -> None:
        self._sources = distinctly_named(sources, None)
        self._reading = reading
        self._flags = flags.with_stdout_named()
        self._as_json = as_json
        self._outputs = Outputs(self._flags, model, self._sources)
        self._results: media.Results[Products] | None = None
        self._signal: signal.Signals | None = None
        self._started = self._ended = 0.0

    async def until_stopped(self, address: str | None, access: AccessFlags) -> None:
        with self._outputs.claimed(), events_on_stderr():
            work = asyncio.create_task(self._run(address, access))
            for number in _STOP_SIGNALS:
                work.get_loop().add_signal_handler(number, self._stop, work, number)
            await asyncio.wait([work])
        error = None if work.cancelled() else work.exception()
        stats = self._results.stats if self._results else {}
        # A source that never opened has its one line, and nothing to sum up.
        if stats and (not error or any(source.sent for source in stats.values())):
            self._summarise(stats)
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
            # A daemon that has gone silent would not answer our goodbye.
            work.get_loop().call_later(_GOODBYE_SECONDS, work.cancel)

    async def _run(self, address: str | None, access: AccessFlags) -> None:
        async with open_async_client(address, access) as client:
            compute = functools.partial(self._outputs.compute, client)
            options = self._reading.pipeline_options()
            async with media.process(self._sources, compute, **options) as results:
                self._results, self._started = results, time.monotonic()
                try:
                    with live_table(lambda: results.stats):
                        await self._consume(results)
                finally:
                    self._ended = time.monotonic()

    async def _consume(self, results: media.Results[Products]) -> None:
        flags, count = self._flags, 0
        async for frame, products in results:
            if flags.tensors or flags.previews or flags.histograms:
                await self._write(frame, products)
            if (count := count + 1) == flags.frames:
                return

    async def _write(self, frame: media.Frame, products: Products) -> None:
        """A frame that counts as done gets its files, unless their reader holds us up."""
        writing = _in_thread(functools.partial(self._outputs.write, frame, products))
        try:
            await asyncio.shield(writing)
        finally:
            await asyncio.wait([writing], timeout=_LAST_WRITE_SECONDS)

    def _summarise(self, stats: Stats) -> None:
        seconds, has_stdout = self._ended - self._started, self._flags.histograms != STDOUT
        if not self._as_json:
            print_summary(terminal.plain_console(stderr=not has_stdout), stats, seconds)
            return
        fields = ("sent", "done", "dropped", "failed", "reconnects", "error")
        sources = [
            {"source": name, **{field: getattr(source, field) for field in fields}}
            for name, source in stats.items()
        ]
        report = json.dumps({"seconds": seconds, "sources": sources})
        print(report, file=sys.stdout if has_stdout else sys.stderr, flush=True)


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
