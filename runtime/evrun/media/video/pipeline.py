"""Runs a function on the frames of many sources."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, Self, TypeVar

from evrun.errors import InvalidRequest
from evrun.media.frame import Frame
from evrun.media.video.merging import Merged, checked_in_flight
from evrun.media.video.reader import SourceReader
from evrun.media.video.source import Source, SourceLike, as_source, is_live
from evrun.media.video.source_thread import SourceThread, positive_seconds
from evrun.media.video.worker import FrameFunction, FrameWorker
from evrun.ops import ColorMatrix

T = TypeVar("T")


class Results(Merged[Frame, T]):
    """An async iterator of `(frame, result)`, from `process`.

    Results keep their order within a source, and the sources take turns. A source's final error is
    raised only once every other source has ended. `Unavailable` is raised at once if the client is
    closed, if the daemon loses ten sessions over one frame of a file, or if no source can be
    reached at first and `wait` is false.
    """

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> tuple[Frame, T]:
        return await self._next()


@contextlib.asynccontextmanager
async def process(
    sources: Iterable[SourceLike] | SourceLike,
    function: FrameFunction[T],
    *,
    in_flight: int = 2,
    max_age: float | None = None,
    timeout: float = 5.0,
    color_matrix: ColorMatrix | str | None = None,
    wait: bool = False,
) -> AsyncIterator[Results[T]]:
    """Runs a function on the frames of one or more sources, for use in `async with`.

    A frame whose function raises is logged and counts as failed, and the stream goes on. If it
    raises `Unavailable`, as while the daemon restarts, a file's frame is tried again.

    Args:
        sources: Paths, URLs, V4L2 devices or `Source`s. A name that is repeated gets ` #2`.
        function: Awaited with each `Frame`. It runs on the event loop, so call a model through
            `asyncio.to_thread`.
        in_flight: For each source, how many frames may be in `function` or have a result that you
            have yet to take, from 1 to 256.
        max_age: A live frame is dropped once it has waited this many seconds, first for its start
            and then, as a result, for you. Time in `function` does not count. At most 86400.
        timeout: As for `open_camera`. Entering also waits at most this long for files to open.
        color_matrix: Overrides the colour tags of each source that has none of its own.
        wait: Whether to keep retrying even if no source can be reached at first.

    Yields:
        Each frame with its result.

    Raises:
        InvalidRequest: An argument is invalid, or a file is missing or has no video. A camera's
            errors, which `open_camera` lists, are raised by the iteration.
        Unsupported: PyAV is not installed.
    """
    named = distinctly_named(sources, color_matrix)
    if not callable(function):
        raise InvalidRequest("function", f"must be callable, got a {type(function).__name__}")
    in_flight = checked_in_flight(in_flight)
    max_age = None if max_age is None else positive_seconds(max_age, "max_age")
    timeout = positive_seconds(timeout, "timeout")

    readers = [SourceReader(source, timeout, max_age) for source in named]
    results = None
    try:
        await require_files(readers, timeout)
        yield (results := Results([FrameWorker(r, function, in_flight) for r in readers], wait))
    finally:
        await close_all(readers, results._cancel() if results else [])


async def require_files(threads: Sequence[SourceThread], timeout: float) -> None:
    """Raises the error of any file that cannot be opened."""
    with contextlib.suppress(TimeoutError):  # a pipe or a hung disk must not hold up the rest
        async with asyncio.timeout(timeout):
            for thread in threads:
                if not is_live(thread.source) and (failure := await thread.first_failure()):
                    raise failure


async def close_all(threads: Sequence[SourceThread], cancelled: list[asyncio.Task[Any]]) -> None:
    """Everything is stopped before the first await, in case that is cancelled."""
    for thread in threads:
        thread.stop()
    await asyncio.gather(*cancelled, *(each.close() for each in threads), return_exceptions=True)


def distinctly_named(
    sources: Iterable[SourceLike] | SourceLike,
    color_matrix: ColorMatrix | str | None,
    taken: Sequence[str] = (),
) -> list[Source]:
    if isinstance(sources, str | bytes) or not isinstance(sources, Iterable):
        sources = [sources]
    named: dict[str, Source] = {}
    for given in sources:
        source, copies = as_source(given, color_matrix), 1
        name = source.name
        while name in named or name in taken:
            copies += 1
            name = f"{source.name} #{copies}"
        named[name] = dataclasses.replace(source, name=name)
    if not named:
        raise InvalidRequest("sources", "must name at least one source, got none")
    return list(named.values())
