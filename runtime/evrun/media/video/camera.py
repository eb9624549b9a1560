"""Gives the caller one source's frames."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Self

from evrun.media.frame import Frame
from evrun.media.video.reader import SourceReader
from evrun.media.video.source import SourceLike, as_source
from evrun.media.video.source_thread import positive_seconds
from evrun.media.video.stats import SourceStats, State
from evrun.ops import ColorMatrix


class Camera:
    """An async iterator of one source's `Frame`s, from `open_camera`.

    A live source keeps only its newest two frames for you, and a file waits for you. A recording
    that was cut short gives its frames and then raises `InvalidRequest`.
    """

    def __init__(self, reader: SourceReader) -> None:
        self._reader = reader

    @property
    def stats(self) -> SourceStats:
        """A snapshot of the source's state and counts. It can be read after closing too."""
        return self._reader.counters.snapshot()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Frame:
        await asyncio.sleep(0)  # a file is always ready, and would otherwise starve other tasks
        reader = self._reader
        if frame := await reader.frames.take():
            reader.counters.count_done(frame)
            return frame
        if reader.error:
            raise reader.error
        reader.counters.state = State.ENDED
        raise StopAsyncIteration


@contextlib.asynccontextmanager
async def open_camera(
    source: SourceLike,
    *,
    timeout: float = 5.0,
    color_matrix: ColorMatrix | str | None = None,
    wait: bool = False,
) -> AsyncIterator[Camera]:
    """Opens a camera or a file, for use in `async with`.

    A live source that stalls or drops is logged, and retried for ever.

    Args:
        source: A path, a URL, a V4L2 device such as `/dev/video0`, or a `Source`.
        timeout: A live source that sends no video for this many seconds has stalled. At most 86400.
        color_matrix: Overrides the stream's colour tags, unless the `Source` has its own.
        wait: Whether also to retry a camera that cannot be reached at first.

    Yields:
        The source's frames.

    Raises:
        InvalidRequest: An argument is invalid, a file is missing or has no video, or a camera's
            certificate is not trusted.
        Unauthenticated: The camera refuses the password.
        Unavailable: The camera cannot be reached or has no such stream, and `wait` is false.
        Unsupported: PyAV is not installed.
    """
    reader = SourceReader(as_source(source, color_matrix), positive_seconds(timeout, "timeout"))
    try:
        await reader.require_start(wait)
        yield Camera(reader)
    finally:
        await reader.close()
