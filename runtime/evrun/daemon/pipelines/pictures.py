"""Shares the process that decodes single pictures between its callers."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

from evrun.daemon.cgroups import core_limit
from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.memory.budget import Charge, Use
from evrun.daemon.pipelines.processes import Order, Processes
from evrun.errors import InvalidRequest, ResourceExhausted
from evrun.wire.pipeline_link import Body, Message

# Held in advance while memory is ample, which spares most pictures a round trip.
_USUAL_BYTES = 20 << 20


class _Line:
    """A free place goes to whoever has the fewest, and to a background caller last.

    A picture that waits for a model has *stepped aside*. Its place is then free for other callers.
    """

    def __init__(self, places: int) -> None:
        self._free = self._places = places
        self._held = Counter[Tenant]()
        self._waiting: dict[asyncio.Future[None], Tenant] = {}

    async def enter(self, tenant: Tenant) -> None:
        self._waiting[turn := asyncio.Future[None]()] = tenant
        self._give_places()
        try:
            await turn
        except asyncio.CancelledError:
            if not self._waiting.pop(turn, None):
                self.leave(tenant)
            raise

    def step_aside(self) -> None:
        self._free += 1
        self._give_places()

    def leave(self, tenant: Tenant, is_aside: bool = False) -> None:
        self._free += not is_aside
        self._held -= Counter([tenant])
        self._give_places()

    def _give_places(self) -> None:
        while self._free and (waiting := [*filter(self._may_enter, self._waiting.items())]):
            turn, tenant = min(waiting, key=self._rank)
            del self._waiting[turn]
            self._free -= 1
            self._held[tenant] += 1
            turn.set_result(None)

    def _may_enter(self, waiter: tuple[asyncio.Future[None], Tenant]) -> bool:
        return not waiter[0].done() and self._held[waiter[1]] < self._places

    def _rank(self, waiter: tuple[object, Tenant]) -> tuple[bool, int]:
        """A background caller with no place is not kept out for ever."""
        held = self._held[tenant := waiter[1]]
        return tenant.is_background and held > 0, held


class Pictures:
    def __init__(self, processes: Processes, watchdog_seconds: float) -> None:
        self._processes, self._watchdog_seconds = processes, watchdog_seconds
        # Twice as many as can be decoded at once, so that no thread waits for the next.
        self._usual, self._alone = _Line(2 * core_limit()), _Line(1)

    @contextlib.asynccontextmanager
    async def response(self, tenant: Tenant, pipeline: bytes, request: Body) -> AsyncIterator[Body]:
        """The memory of the response is counted until the block ends."""
        # If the process dies, each picture that it had is tried alone, to find the one to blame.
        for line, apart in ((self._usual, ""), (self._alone, "alone")):
            order, message = await self._attempt(line, apart, tenant, [pipeline, *request])
            with order:
                if message.error:
                    raise message.error  # a name for it would make a cycle with this frame
                if message.kind == "response":
                    yield message.body
                    return
        seconds = self._watchdog_seconds
        raise InvalidRequest("image", f"crashed its decoder, or kept it for over {seconds:g} s")

    async def _attempt(
        self, line: _Line, apart: str, tenant: Tenant, body: Body
    ) -> tuple[Order, Message]:
        await line.enter(tenant)
        try:
            process = await self._processes.get("pictures", apart)
        except BaseException:
            line.leave(tenant)
            raise
        answer, is_aside, has_left = asyncio.Future[Message](), False, False

        def on_answer(message: Message) -> None:
            """A decoder cannot be stopped, so a picture keeps its place even if its caller left."""
            nonlocal is_aside, has_left
            watchdog.cancel()  # a model has a time limit of its own
            if message.kind == "decoded":
                is_aside = True
                line.step_aside()
            elif not has_left:
                has_left = True
                line.leave(tenant, is_aside)
                order.close() if answer.done() else answer.set_result(message)

        fields: dict[str, Any] = {"tenant": tenant.id, "is_background": tenant.is_background}
        charge = Charge(tenant.account, Use.JOBS)
        if self._processes.budget.claimed < self._processes.budget.limit // 2:
            with contextlib.suppress(ResourceExhausted):
                charge.add(_USUAL_BYTES)
        fields["held"] = charge.nbytes
        order = process.order(
            "picture", tenant.account, on_answer, body, pipeline_bytes=len(body[0]), **fields
        )
        order.charge = charge
        watchdog = asyncio.get_running_loop().call_later(self._watchdog_seconds, process.kill)
        try:
            return order, await answer
        except asyncio.CancelledError:
            if not answer.cancelled():
                order.close()
            raise
