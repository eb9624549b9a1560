"""Cancels a call at a chosen one of its awaits, with no timers."""

import asyncio
from collections.abc import Coroutine


class Interrupted(Coroutine):
    """Runs a call as `.task`. Point 0 is before its first step. Point 1 is as it first suspends,
    and 2 is when what it waits for has come but it has yet to resume; and so on."""

    def __init__(self, call, point):
        self._steps = call if isinstance(call, Coroutine) else _awaited(call)
        self._point, self._suspensions = point, 0
        self.has_landed = False
        self.task = asyncio.create_task(self)
        if point == 0:
            self._cancel()

    def disarm(self):
        self._point = None

    async def ended(self):
        """Whether the cancel landed. If so, the call must have ended with it."""
        await asyncio.wait([self.task])
        assert self.task.cancelled() == self.has_landed, f"at point {self._point}: {self.task}"
        return self.has_landed

    def send(self, value):
        return self._suspended(self._steps.send(value))

    def throw(self, *error):
        return self._suspended(self._steps.throw(*error))

    def __await__(self):
        return self.task.__await__()

    def _suspended(self, future):
        self._suspensions += 1
        if self._point == 2 * self._suspensions and future is not None:
            future.add_done_callback(self._cancel)  # ahead of the task's own
        elif self._point in (2 * self._suspensions - 1, 2 * self._suspensions):
            self._cancel()
        return future

    def _cancel(self, _=None):
        if self._point is not None:
            self.has_landed = self.task.cancel()


async def _awaited(awaitable):
    return await awaitable


def take_credits(client):
    """Makes its commands wait, as if it had the most in flight. Returns what ends that."""
    queue = client._reconnector.latest.queue
    taken = queue._credits.commands
    queue._credits.commands_held += taken

    def give_back():
        queue._credits.commands_held -= taken
        queue._advance()

    return give_back


def drop_staging(client):
    """Makes its next array wait for shared memory."""
    client._reconnector.latest.queue.staging.trim()
