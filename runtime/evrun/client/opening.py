"""What every way to get a client shares. It imports none of the rest of the SDK."""

import functools
import os
from collections.abc import Awaitable, Callable, Generator
from typing import TYPE_CHECKING, Any

from evrun.errors import Unavailable

if TYPE_CHECKING:
    from evrun.client.client import Client


class Connecting:
    """Use it with `async with`; or await it, and call the client's `close()` later."""

    def __init__(self, open_client: Callable[[], Awaitable["Client"]]) -> None:
        self._open = open_client
        self._clients: list[Client] = []

    def __await__(self) -> Generator[Any, None, "Client"]:
        return self._open().__await__()

    async def __aenter__(self) -> "Client":
        self._clients.append(await self._open())
        return self._clients[-1]

    async def __aexit__(self, *_: object) -> None:
        await self._clients.pop().close()


def require_not_forked() -> None:
    """A forked child inherits gRPC's state and our event loop, but none of their threads."""
    if _first_process() != os.getpid():
        raise Unavailable(
            "this process was forked from one that had used evrun, and would hang; start it with "
            'multiprocessing.get_context("spawn")'
        )


@functools.cache
def _first_process() -> int:
    return os.getpid()
