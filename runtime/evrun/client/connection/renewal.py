"""Lets a client outlive its session: the first call after a loss opens another."""

import asyncio
from collections.abc import Awaitable, Callable

from evrun.client.connection.link import Link
from evrun.errors import ClientClosed, Error, Unauthenticated, Unavailable


class RenewingLink:
    """Use it as `link.ready() or await link.renewed()`, and send before awaiting anything else."""

    def __init__(self, first: Link, open_link: Callable[[], Awaitable[Link]]) -> None:
        self.latest = first
        self._open_link = open_link
        self._attempt: asyncio.Task[Link | Error] | None = None
        self._line = asyncio.Lock()  # first come, first served
        self._in_line = 0
        self._is_closed = False

    def ready(self) -> Link | None:
        """None also while earlier callers are in line, so that nobody overtakes them."""
        return None if self._in_line or self.latest.session.ended else self.latest

    async def renewed(self) -> Link:
        """Shares the attempt that is under way, or starts one."""
        self._require_not_closed()
        if not self._attempt or (self._attempt.done() and self.latest.session.ended):
            self._attempt = asyncio.create_task(self._replace())
        attempt = self._attempt
        self._in_line += 1
        try:
            async with self._line:
                if not attempt.done():
                    await asyncio.wait([attempt])  # a cancelled caller leaves it running
        finally:
            self._in_line -= 1
        self._require_not_closed()
        outcome = attempt.result()
        if isinstance(outcome, Error):
            raise _as_refusal(outcome)
        outcome.session.require_open()
        return outcome

    async def close(self) -> None:
        self._is_closed = True
        attempt, self._attempt = self._attempt, None
        try:
            if attempt and attempt.cancel():
                await asyncio.wait([attempt])
        finally:
            await self.latest.close()

    async def _replace(self) -> Link | Error:
        """A failure is returned, because every caller may have left."""
        await self.latest.close()
        try:
            self.latest = await self._open_link()
        except Error as error:
            return _as_refusal(error)
        return self.latest

    def _require_not_closed(self) -> None:
        if self._is_closed:
            raise ClientClosed("the client is closed")


def _as_refusal(error: Error) -> Error:
    """A new error, whose traceback keeps nothing of the attempt or of another caller alive."""
    return (type(error) if isinstance(error, ClientClosed | Unauthenticated) else Unavailable)(
        str(error)
    )
