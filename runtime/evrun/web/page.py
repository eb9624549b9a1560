"""One open page's WebSocket.

The page sends `{"open": ID, "view": {...}}`, `{"next": ID}` and `{"close": ID}`. It gets one
message of a view when it opens it, and one for each `next`. That message begins with the ID. An
`open` has `"is_retry": true` if the user has just asked for that view.
"""

import asyncio
import contextlib
import struct
from collections.abc import AsyncGenerator

from aiohttp import WSCloseCode, web

from evrun.web.feeds import Feeds
from evrun.web.pictures import View

_MOST_VIEWS = 256


class Page:
    def __init__(self, websocket: web.WebSocketResponse, feeds: Feeds) -> None:
        self._websocket, self._feeds = websocket, feeds
        self._views: dict[int, tuple[asyncio.Task[None], asyncio.Event]] = {}

    async def serve(self) -> None:
        try:
            async for message in self._websocket:
                self._obey(message.json())
        except (ValueError, TypeError, RecursionError):
            await self._websocket.close(code=WSCloseCode.POLICY_VIOLATION)
        finally:
            for task, _ in self._views.values():
                task.cancel()

    def _obey(self, request: object) -> None:
        match request:
            case {"open": int(number), "view": view, **rest} if self._may_open(number):
                messages = self._feeds.follow(View.parse(view), bool(rest.get("is_retry")))
                sending = self._send(number, messages, wanted := asyncio.Event())
                self._views[number] = asyncio.create_task(sending), wanted
            case {"next": int(number)} if number in self._views:
                self._views[number][1].set()
            case {"close": int(number)} if number in self._views:
                self._views.pop(number)[0].cancel()
            case _:
                raise ValueError

    def _may_open(self, number: int) -> bool:
        return 0 <= number < 2**32 and number not in self._views and len(self._views) < _MOST_VIEWS

    async def _send(
        self, number: int, messages: AsyncGenerator[bytes, None], wanted: asyncio.Event
    ) -> None:
        with contextlib.suppress(ConnectionError):
            async with contextlib.aclosing(messages):
                async for message in messages:
                    wanted.clear()
                    await self._websocket.send_bytes(struct.pack(">I", number) + message)
                    await wanted.wait()
