"""One source's frames."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Self

from evrun.errors import Unavailable
from evrun.media.frame import Frame
from evrun.media.video.feed import Feed, describe, positive_seconds
from evrun.media.video.source import SourceLike, as_source
from evrun.media.video.stats import SourceStats, State, log
from evrun.ops import ColorMatrix


class Camera:
    """An async iterator of `Frame`s, from `open_camera`."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    @property
    def stats(self) -> SourceStats:
        return self._feed.tally.snapshot()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Frame:
        await asyncio.sleep(0)  # a file is always ready, and would otherwise keep the loop
        feed = self._feed
        if frame := await feed.frames.take():
            feed.tally.count_done(frame)
            return frame
        if feed.error:
            raise feed.error
        feed.tally.state = State.ENDED
        raise StopAsyncIteration


@contextlib.asynccontextmanager
async def open_camera(
    source: SourceLike,
    *,
    timeout: float = 5.0,
    color_matrix: ColorMatrix | str | None = None,
    wait: bool = False,
) -> AsyncIterator[Camera]:
    """Opens a file, a URL or a V4L2 device. A live source that stalls for `timeout` seconds, or
    drops, is retried for ever. With `wait`, so is one that cannot be reached at first."""
    feed = Feed(as_source(source, color_matrix), positive_seconds(timeout, "timeout"))
    try:
        if failure := await feed.first_failure():
            if not (wait and isinstance(failure, Unavailable)):
                raise failure
            log.warning("%s; retrying", describe(failure))
        yield Camera(feed)
    finally:
        await feed.close()
