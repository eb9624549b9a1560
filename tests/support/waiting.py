"""Waits for a state, by polling. The limit only turns a hang into a failure."""

import asyncio
import inspect
import time

# For a limit that a test must let run out, and that healthy steps must beat on a loaded machine.
AMPLE_SECONDS = 5

_LIMIT_SECONDS = 45


def pause_after(waited):
    """Polls slow down as a wait grows, and leave the CPU to whatever is awaited."""
    return min(max(0.002, waited / 5), 0.025)


def eventually_sync(condition, what="a condition"):
    started = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - started
        assert waited < _LIMIT_SECONDS, f"gave up waiting for {what}"
        time.sleep(pause_after(waited))
    return value


async def eventually(condition, what="a condition"):
    started = time.monotonic()
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        waited = time.monotonic() - started
        assert waited < _LIMIT_SECONDS, f"gave up waiting for {what}"
        await asyncio.sleep(pause_after(waited))
