"""Runs a coroutine in a process of its own, which answers questions until it is killed."""

import asyncio
import contextlib
import gc
import multiprocessing
from collections.abc import Awaitable, Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from evrun.wire.grpc_options import quieten_grpc

_ANSWER_SECONDS = 60

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["bench.loads.generator", "bench.loads.light"])

# A process calls this once it is ready, with the function that makes its reports.
Answer = Callable[[Callable[[], object]], None]
Main = Callable[[Answer], Awaitable[object]]


@contextlib.contextmanager
def in_a_process(main: Main) -> Iterator[Callable[[], Any]]:
    """Gives a function that asks the process for its report. The first call waits for it."""
    quieten_grpc()
    ours, theirs = _context.Pipe()
    process = _context.Process(target=_run, args=(main, theirs))
    process.start()
    theirs.close()

    def ask() -> Any:
        ours.send(None)
        if not ours.poll(_ANSWER_SECONDS):
            raise TimeoutError(f"{main} has not answered for {_ANSWER_SECONDS} s")
        return ours.recv()

    try:
        yield ask
    finally:
        process.kill()
        process.join()
        ours.close()


def _run(main: Main, pipe: Connection) -> None:
    async def run() -> None:
        task = asyncio.current_task()
        assert task

        def answer(report: Callable[[], object]) -> None:
            try:
                pipe.recv()
            except EOFError:  # our parent has died
                task.cancel()
            else:
                pipe.send(report())

        await main(lambda report: asyncio.get_running_loop().add_reader(pipe, answer, report))

    gc.freeze()  # a full collection's pause would be taken for the daemon's
    asyncio.run(run())
