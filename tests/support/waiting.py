"""Waits for a state, by polling. The limit only turns a hang into a failure."""

import asyncio
import inspect
import time

# For a limit that a test must let run out, and that healthy steps must beat on a loaded machine.
AMPLE_SECONDS = 5

_LIMIT_SECONDS = 45
_POLL_SECONDS = 0.002


def eventually_sync(condition, what="a condition"):
    deadline = time.monotonic() + _LIMIT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(_POLL_SECONDS)
    return value


async def eventually(condition, what="a condition", limit=_LIMIT_SECONDS):
    deadline = time.monotonic() + limit
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        await asyncio.sleep(_POLL_SECONDS)
