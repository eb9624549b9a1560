"""Holds one case's plans and buffers on a device, and checks what its jobs leave there."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from evrun.client.buffers import Resource
from evrun.client.client import Client
from evrun.client.jobs import Plan
from evrun.client.result import Result
from evrun.errors import Error
from evrun.qualify.case import Case, Step
from evrun.qualify.digests import expected_digests
from evrun.qualify.guarded import GuardedBuffer, WrongBytes, guarded_size
from evrun.qualify.report import Storage

T = TypeVar("T")
RunJob = Callable[[], Awaitable[Result]]


@dataclass(frozen=True, slots=True)
class Rig:
    case: Case
    plans: Sequence[Plan]
    inputs: Sequence[GuardedBuffer]
    outputs: Sequence[GuardedBuffer]
    timeout: float

    def storage(self) -> Storage:
        steps = self.case.steps
        return Storage(
            input_bytes=max(sum(spec.nbytes for spec in step.inputs) for step in steps),
            output_bytes=max(sum(spec.nbytes for spec in step.outputs) for step in steps),
            workspace_bytes=max(plan.workspace for plan in self.plans),
        )

    async def dirty(self) -> None:
        for buffer in (*self.inputs, *self.outputs):
            buffer.invert_dirt()
        await _together(map(GuardedBuffer.write, self.outputs))  # each step writes its inputs

    @contextlib.asynccontextmanager
    async def checked_step(self, index: int) -> AsyncIterator[RunJob]:
        """Stores the step's inputs, lends a way to run it, and then checks every buffer."""
        step, plan = self.case.steps[index], self.plans[index]
        await _together(map(GuardedBuffer.write, self.inputs, step.input_bytes()))
        inputs, named = step.by_port(list(map(GuardedBuffer.tensor, self.inputs, step.inputs)))
        outputs = list(map(GuardedBuffer.tensor, self.outputs, step.outputs))

        async def run_job() -> Result:
            return await (await plan.submit(inputs, outputs, timeout=self.timeout, **named))

        yield run_job
        digests = expected_digests()[self.case.name][index]
        results = map(GuardedBuffer.require_result, self.outputs, step.outputs, digests)
        try:
            await _together([*results, *map(GuardedBuffer.require_unchanged, self.inputs)])
        except WrongBytes as wrong:
            if len(self.plans) == 1:
                raise
            raise WrongBytes(f"job {index + 1} of {len(self.plans)}: {wrong}") from None


@contextlib.asynccontextmanager
async def open_rig(client: Client, case: Case, target: str, timeout: float) -> AsyncIterator[Rig]:
    owned: list[Resource] = []

    async def prepare(step: Step) -> Plan:
        inputs, named = step.by_port(step.inputs)
        owned.append(plan := await client.prepare(step.op, inputs, step.outputs, target, **named))
        return plan

    async def allocate(name: str, largest_span: int, shift: int) -> GuardedBuffer:
        owned.append(buffer := await client.alloc(guarded_size(largest_span, shift)))
        return GuardedBuffer(name, buffer, shift)

    async def allocate_side(side: str, shift: int) -> list[GuardedBuffer]:
        ports = itertools.zip_longest(*(getattr(step, side) for step in case.steps))
        return await _together(
            allocate(f"{side}[{index}]", max(spec.nbytes for spec in specs if spec), shift)
            for index, specs in enumerate(ports)
        )

    try:
        plans = await _together(map(prepare, case.steps))
        inputs, outputs = await _together(
            [allocate_side("inputs", case.input_shift), allocate_side("outputs", case.output_shift)]
        )
        yield Rig(case, plans, inputs, outputs, timeout)
    finally:
        # A fault may have closed the session, and that must not hide the fault.
        with contextlib.suppress(Error):
            await _together(thing.free() for thing in owned)


async def _together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Their round trips overlap. All have ended before the first one's error is raised."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
