"""Loads a case on a device, in guarded buffers, and checks every byte that its jobs leave."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np

from evkernels.catalogue import Case, CaseJob, noise
from evkernels.contract import Specs
from evkernels.ops import contract_of
from evkernels.packing import unpack
from evkernels.spec import TensorSpec, has_holes
from evrun.client.buffers import Buffer, DeviceTensor, Resource
from evrun.client.client import Client
from evrun.client.jobs import Plan, Result
from evrun.client.tensor import Tensor
from evrun.errors import Error
from evrun.qualify.report import CaseStorage
from evrun.qualify.suite import digest, expected_digests

T = TypeVar("T")
RunJob = Callable[[], Awaitable[Result]]

_GUARD_BYTES = 256
_INVERTED = bytes(range(255, -1, -1))


class WrongBytes(Exception):
    """A job succeeded, and left something other than it should have."""


def guarded_size(largest_span: int, shift: int) -> int:
    return shift + largest_span + 2 * _GUARD_BYTES


class GuardedBuffer:
    """A port's device buffer, with a record of every byte that it should hold."""

    def __init__(self, name: str, buffer: Buffer, shift: int) -> None:
        self._name = name
        self._buffer = buffer
        self._start = _GUARD_BYTES + shift
        self._whole = buffer.tensor(TensorSpec((buffer.nbytes,), "uint8"))
        self._known = self._dirt = noise(f"dirt in {name}", buffer.nbytes)

    def tensor(self, spec: TensorSpec) -> DeviceTensor:
        return self._buffer.tensor(spec, self._start)

    def invert_dirt(self) -> None:
        """From the next write on. No skipped or stray store can match both kinds of dirt."""
        self._known = self._dirt = self._dirt.translate(_INVERTED)

    async def write(self, span: bytes = b"") -> None:
        self._remember(span)
        await self._whole.write(Tensor(self._whole.spec, self._known))

    async def require_unchanged(self) -> None:
        self._require_known((await self._whole.read()).tobytes(), "a job must not write to it")

    async def require_result(self, spec: TensorSpec, expected: str, may_differ: bool) -> bool:
        """Returns whether it is exact."""
        found = (await self._whole.read()).tobytes()
        span = slice(self._start, self._start + spec.nbytes)
        # A digest is of the span with zero in its holes, which must keep whatever they had.
        result = _with_elements(bytes(spec.nbytes), spec, found[span])
        if not ((is_exact := digest(result) == expected) or may_differ):
            raise WrongBytes(f"{self._name}: SHA-256 must be {expected}, got {digest(result)}")
        self._remember(_with_elements(self._known[span], spec, result))
        own = "the elements in bytes" if has_holes(spec) else "bytes"
        rule = f"write only {own} 0 to {spec.nbytes - 1}" if spec.nbytes else "not write to it"
        self._require_known(found, f"a job must {rule}")
        return is_exact

    def _remember(self, span: bytes) -> None:
        self._known = self._known[: self._start] + span + self._known[self._start + len(span) :]

    def _require_known(self, found: bytes, rule: str) -> None:
        if found == self._known:
            return
        before, after = np.frombuffer(self._known, np.uint8), np.frombuffer(found, np.uint8)
        changed = np.flatnonzero(before != after)
        first = int(changed[0])
        raise WrongBytes(
            f"{self._name}: {rule}, but byte {first - self._start} went from "
            f"{before[first]:#04x} to {after[first]:#04x} ({len(changed)} changed in all)"
        )


def _with_elements(holes: bytes, spec: TensorSpec, elements: bytes) -> bytes:
    """One span, from the holes of the first and the elements of the second."""
    if not has_holes(spec):
        return elements
    bits = TensorSpec(spec.shape, f"uint{8 * spec.dtype.itemsize}", spec.layout)
    merged = np.frombuffer(holes, np.uint8).copy()
    unpack(bits, merged)[...] = unpack(bits, np.frombuffer(elements, np.uint8))
    return merged.tobytes()


@dataclass(slots=True)
class LoadedCase:
    """A plan for each of a case's jobs, and the buffers that they share."""

    case: Case
    plans: Sequence[Plan]
    inputs: Sequence[GuardedBuffer]
    outputs: Sequence[GuardedBuffer]
    timeout: float
    may_differ: bool = False  # an output with other values then only clears `is_exact`
    is_exact: bool = True

    def storage(self) -> CaseStorage:
        jobs = self.case.jobs
        return CaseStorage(
            input_bytes=max(sum(spec.nbytes for spec in job.inputs) for job in jobs),
            output_bytes=max(sum(spec.nbytes for spec in job.output_specs) for job in jobs),
            workspace_bytes=max(plan.workspace for plan in self.plans),
        )

    async def dirty(self) -> None:
        for buffer in (*self.inputs, *self.outputs):
            buffer.invert_dirt()
        await _together(map(GuardedBuffer.write, self.outputs))  # each job writes its inputs

    @contextlib.asynccontextmanager
    async def checked_job(self, index: int) -> AsyncIterator[RunJob]:
        """Stores the job's inputs, lends a way to run it, and then checks every buffer."""
        job, plan = self.case.jobs[index], self.plans[index]
        await _together(map(GuardedBuffer.write, self.inputs, job.input_bytes()))
        inputs, named = by_port(job, list(map(GuardedBuffer.tensor, self.inputs, job.inputs)))
        outputs = list(map(GuardedBuffer.tensor, self.outputs, job.output_specs))

        async def run_job() -> Result:
            return await (await plan.submit(inputs, outputs, timeout=self.timeout, **named))

        yield run_job
        digests = expected_digests()[self.case.name][index]
        check = partial(GuardedBuffer.require_result, may_differ=self.may_differ)
        results = map(check, self.outputs, job.output_specs, digests)
        try:
            found = await _together([*results, *map(GuardedBuffer.require_unchanged, self.inputs)])
            self.is_exact &= False not in found
        except WrongBytes as wrong:
            if len(self.plans) == 1:
                raise
            raise WrongBytes(f"job {index + 1} of {len(self.plans)}: {wrong}") from None


@contextlib.asynccontextmanager
async def load_case(
    client: Client, case: Case, target: str, timeout: float
) -> AsyncIterator[LoadedCase]:
    owned: list[Resource] = []

    async def prepare(job: CaseJob) -> Plan:
        inputs, named = by_port(job, job.inputs)
        owned.append(
            plan := await client.prepare(job.op, inputs, job.output_specs, target, **named)
        )
        return plan

    async def allocate(name: str, largest_span: int, shift: int) -> GuardedBuffer:
        owned.append(buffer := await client.alloc(guarded_size(largest_span, shift)))
        return GuardedBuffer(name, buffer, shift)

    async def allocate_side(side: str, jobs: list[Specs], shift: int) -> list[GuardedBuffer]:
        ports = itertools.zip_longest(*jobs)
        return await _together(
            allocate(f"{side}[{index}]", max(spec.nbytes for spec in specs if spec), shift)
            for index, specs in enumerate(ports)
        )

    try:
        plans = await _together(map(prepare, case.jobs))
        inputs, outputs = await _together(
            [
                allocate_side("inputs", [job.inputs for job in case.jobs], case.input_shift),
                allocate_side(
                    "outputs", [job.output_specs for job in case.jobs], case.output_shift
                ),
            ]
        )
        yield LoadedCase(case, plans, inputs, outputs, timeout)
    finally:
        # A fault may have closed the session, and that must not hide the fault.
        with contextlib.suppress(Error):
            await _together(thing.free() for thing in owned)


def by_port(job: CaseJob, inputs: Sequence[T]) -> tuple[Sequence[T], dict[str, T]]:
    """One thing for each input, as the SDK takes them: by position, and then by name."""
    names = [port for port in job.ports if port in contract_of(job.op).optional_ports]
    required = len(inputs) - len(names)
    return inputs[:required], dict(zip(names, inputs[required:], strict=True))


async def _together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Their round trips overlap. All have ended before the first one's error is raised."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]
