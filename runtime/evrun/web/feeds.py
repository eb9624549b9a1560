"""Shares each view between the pages that show it.

A message is made only when a page is waiting for one, and a slower page gets the newest. So nothing
queues, and the daemon does the same work for many pages as for one.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from evrun.errors import Error, ResourceExhausted, Unavailable
from evrun.web.daemon import Daemon
from evrun.web.pictures import View, message_of

_LINGER_SECONDS = 2  # so that a change of view does not disconnect the camera
_RETRY_SECONDS = 1


class _Feed:
    def __init__(self, daemon: Daemon, view: View | None, is_retry: bool) -> None:
        self.followers = 0
        self.closing: asyncio.TimerHandle | None = None
        self._newest: bytes | None = None
        self._is_wanted, self._has_changed = asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self._run(daemon, view, is_retry))

    async def message_after(self, last: bytes | None) -> bytes:
        while self._newest is None or self._newest is last:
            self._is_wanted.set()
            await self._has_changed.wait()
        return self._newest

    async def _run(self, daemon: Daemon, view: View | None, is_retry: bool) -> None:
        while True:
            messages = daemon.watch(view, is_retry) if view else daemon.statuses()
            is_retry = False  # the user asked for one try
            try:
                async with contextlib.aclosing(messages):
                    async for message in messages:
                        self._publish(message)
                        await self._is_wanted.wait()
            except Error as error:
                is_final = bool(view) and not isinstance(error, Unavailable | ResourceExhausted)
                self._publish(message_of({"problem": str(error), "is_final": is_final}))
                if is_final:
                    return
            await asyncio.sleep(_RETRY_SECONDS)

    def _publish(self, message: bytes) -> None:
        self._newest = message
        self._is_wanted.clear()
        self._has_changed.set()
        self._has_changed.clear()


class Feeds:
    def __init__(self, daemon: Daemon, most_views: int) -> None:
        self._daemon, self._most_views = daemon, most_views
        self._feeds: dict[View | None, _Feed] = {}

    async def follow(self, view: View | None, is_retry: bool) -> AsyncGenerator[bytes, None]:
        """No view stands for the daemon's status."""
        while not (feed := self._feed_for(view, is_retry)):
            limit = (
                f"at most {self._most_views} pictures at once, a quarter of the setting watchers"
            )
            yield message_of({"problem": f"the page shows {limit}"})
            await asyncio.sleep(_RETRY_SECONDS)
        feed.followers += 1
        if feed.closing:
            feed.closing.cancel()
        try:
            message = None
            while True:
                yield (message := await feed.message_after(message))
        finally:
            feed.followers -= 1
            if not feed.followers:
                loop = asyncio.get_running_loop()
                feed.closing = loop.call_later(_LINGER_SECONDS, feed.task.cancel)

    def _feed_for(self, view: View | None, is_retry: bool) -> _Feed | None:
        self._feeds = {key: feed for key, feed in self._feeds.items() if _is_running(feed.task)}
        if view not in self._feeds and (not view or sum(map(bool, self._feeds)) < self._most_views):
            self._feeds[view] = _Feed(self._daemon, view, is_retry)
        return self._feeds.get(view)


def _is_running(task: asyncio.Task[None]) -> bool:
    return not (task.done() or task.cancelling())
