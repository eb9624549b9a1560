"""Binds a plan to memory: checks the views of its ports, and lays out the rest.

A job that needs memory of its own gets one buffer, its scratch. That holds the intermediates, and
the inline ports, whose bytes travel in messages. Only the scratch differs between two jobs.
"""

import itertools
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple, cast

from evkernels.chunks import Cover, place_chunks
from evkernels.descriptor import CACHE_LINE
from evkernels.pacing import checkpoint
from evkernels.plan import Plan, PortNeed, Step, Target
from evkernels.ports import labelled, list_ports
from evkernels.spec import TensorSpec, has_holes
from evkernels.tiles import round_up
from evrun.daemon.devices.device import Relocation, Submission
from evrun.daemon.memory.buffer import Buffer, View
from evrun.daemon.memory.validity import JoinedFootprint
from evrun.errors import Error, InvalidRequest, Unsupported

PortViews = Sequence[View | None]  # None stands for an inline port

# A job has its reads of a buffer joined if they are more than the first, or all its reads are more
# than the second.
_FEW_IN_A_BUFFER, _FEW_IN_A_JOB = 8, 128


class ScratchSpan(NamedTuple):
    """Where a value lies in a job's scratch."""

    offset: int
    size: int

    @property
    def buffer(self) -> None:
        """Each job has its own."""


Location = View | ScratchSpan


class BoundStep(NamedTuple):
    step: Step
    # The step's descriptor, with its table of chunks completed, and the relocations that lie in
    # the client's buffers.
    submission: Submission
    scratch_slots: tuple[tuple[int, int], ...]  # the others, each as a slot and an offset


class ScratchLayout(NamedTuple):
    size: int
    inputs: Sequence[ScratchSpan]  # the inline ones, in order
    outputs: Sequence[ScratchSpan]
    input_bytes: int
    output_bytes: int
    must_be_cleared: bool  # a job may leave some bytes of an inline output unwritten


class BoundPlan(NamedTuple):
    """A plan and the memory of its ports. Any number of jobs may share it."""

    plan: Plan
    steps: tuple[BoundStep, ...]
    values: Sequence[Location]
    reads: tuple[View, ...]  # in the client's buffers
    writes: tuple[View, ...]
    buffers: tuple[Buffer, ...]  # one for each of those
    scratch: ScratchLayout | None


def require_port_count(field: str, needs: Sequence[PortNeed], given: int) -> None:
    if given != len(needs):
        names = list_ports(need.name for need in needs)
        raise InvalidRequest(field, f"the plan takes {len(needs)} ({names}), got {given}")


def bind(plan: Plan, inputs: PortViews, outputs: PortViews) -> BoundPlan:
    """Binds every step, so that any refusal comes before the first one runs."""
    inputs = _fit("inputs", plan.inputs, plan.input_specs, inputs)
    outputs = _fit("outputs", plan.outputs, plan.output_specs, outputs)
    _require_separate_outputs(inputs, outputs)
    _require_in_reach(plan, (*inputs, *outputs))
    values, scratch = _locate_values(plan, inputs, outputs)
    steps = tuple([_bind_step(step, values) for step in plan.steps])
    reads, writes = _joined_reads(plan.inputs, inputs), tuple(filter(None, outputs))
    buffers = tuple([view.buffer for view in (*reads, *writes)])
    return BoundPlan(plan, steps, values, reads, writes, buffers, scratch)


def _fit(
    field: str, needs: Sequence[PortNeed], specs: Sequence[TensorSpec], views: PortViews
) -> PortViews:
    """Cuts each view to its tensor."""
    fitted = []
    for index, (need, spec, view) in enumerate(zip(needs, specs, views, strict=True)):
        checkpoint()
        if view and view.size < need.size:
            raise InvalidRequest(
                f"{field}[{index}].size", f"{need.name} needs {need.size} bytes, got {view.size}"
            )
        if view and view.offset % need.alignment:
            raise InvalidRequest(
                f"{field}[{index}].offset",
                f"{need.name} must be aligned to {need.alignment} bytes, got offset {view.offset}",
            )
        fitted.append(view.holding(spec) if view else None)
    return fitted


def _require_separate_outputs(inputs: PortViews, outputs: PortViews) -> None:
    # The spans of each buffer's outputs, sorted and separate, each with its port's index.
    taken: dict[Buffer, list[tuple[int, int, int]]] = {}
    for field, views in (("outputs", outputs), ("inputs", inputs)):
        for index, view in enumerate(views):
            checkpoint()
            if not view or not view.size:
                continue
            spans = taken.get(view.buffer, [])
            at = bisect_left(spans, (view.end,))
            if at and spans[at - 1][1] > view.offset:
                met = spans[at - 1][2]
                pair = (met, index) if field == "inputs" else (index, met)
                raise _overlap(outputs, pair[0], field, views, pair[1])
            if field == "outputs":
                spans.insert(at, (view.offset, view.end, index))
                taken[view.buffer] = spans


def _overlap(
    outputs: PortViews, index: int, field: str, others: PortViews, other_index: int
) -> InvalidRequest:
    output, other = outputs[index], others[other_index]
    assert output
    assert other
    return InvalidRequest(
        f"outputs[{index}]",
        f"bytes {output.offset}..{output.end} overlap {field}[{other_index}] at "
        f"{other.offset}..{other.end}; an output needs bytes of its own"
        + (", and a span includes its holes" if output.footprint or other.footprint else ""),
    )


def _require_in_reach(plan: Plan, ports: PortViews) -> None:
    """The CPU can use any buffer, but the cvu device only those from its own heap."""
    heaps = {at: heap for at, v in enumerate(ports) if v and (heap := v.buffer.block.foreign_heap)}
    for step in plan.steps if heaps else ():
        checkpoint()
        if step.target is Target.EV74 and (used := heaps.keys() & (step.reads + step.writes)):
            at, count = min(used), len(plan.inputs)
            raise Unsupported(
                f"inputs[{at}]" if at < count else f"outputs[{at - count}]",
                f"the cvu device cannot use the MLA's memory, got a dma-buf from {heaps[at]!r}; "
                f"run {step.operation} on a65 if it has that target, or use a copy of the tensor",
            )


def _locate_values(
    plan: Plan, inputs: PortViews, outputs: PortViews
) -> tuple[Sequence[Location], ScratchLayout | None]:
    views = (*inputs, *outputs, *[None] * len(plan.intermediates))
    if all(views):
        return cast("Sequence[View]", views), None
    values, size = list[Location](), 0
    specs = (*plan.input_specs, *plan.output_specs, *plan.intermediates)
    for spec, view in zip(specs, views, strict=True):
        checkpoint()
        values.append(view or ScratchSpan(size, spec.nbytes))
        size += 0 if view else round_up(spec.nbytes, CACHE_LINE)
    sent, wanted = (
        [value for value in ports if isinstance(value, ScratchSpan)]
        for ports in (values[: len(inputs)], values[len(inputs) :][: len(outputs)])
    )
    may_skip = any(step.when is not None for step in plan.steps)
    must_be_cleared = any(
        not view and (may_skip or has_holes(spec))
        for spec, view in zip(plan.output_specs, outputs, strict=True)
    )
    totals = sum(value.size for value in sent), sum(value.size for value in wanted)
    return values, ScratchLayout(size, sent, wanted, *totals, must_be_cleared)


def _bind_step(step: Step, values: Sequence[Location]) -> BoundStep:
    checkpoint()
    descriptor, relocations, scratch_slots = step.descriptor, [], []
    ports = zip(step.inputs + step.outputs, step.reads + step.writes, strict=True)
    places: list[tuple[int, Location | Cover[Buffer | None]]] = [
        (need.slot, values[at]) for need, at in ports if need.size and not need.is_chunk
    ]
    if step.buffers_slot is not None:
        chunks = [(values[at].buffer, values[at].offset) for at in step.reads]
        checkpoint()
        try:
            descriptor, covers = place_chunks(step, chunks)
        except Error as error:
            raise error_in(step, error) from None
        places += [(cover.slot, cover) for cover in covers]
    for slot, place in places:
        if place.buffer:
            relocations.append(Relocation(slot, place.buffer.block, place.offset))
        else:
            scratch_slots.append((slot, place.offset))
    submission = Submission(descriptor, tuple(relocations), step.model)
    return BoundStep(step, submission, tuple(scratch_slots))


def error_in(step: Step, error: Error) -> Error:
    """The error as its client sees it, which names the step if that has a label."""
    return labelled(error, step.label, step.operation) if step.label else error


def _joined_reads(needs: Sequence[PortNeed], inputs: PortViews) -> tuple[View, ...]:
    """Joins a buffer's chunks, or its many inputs, into one read, which is quick to order."""
    if len(inputs) == 1:
        return tuple(filter(None, inputs))
    groups: dict[Buffer, tuple[list[View], list[View]]] = {}  # its other inputs, and its chunks
    for need, view in zip(needs, inputs, strict=True):
        checkpoint()
        if view and (view.size or not need.is_chunk):
            groups.setdefault(view.buffer, ([], []))[need.is_chunk].append(view)
    reads = [
        (_joined(others) if len(others) > _FEW_IN_A_BUFFER else others) + _joined(chunks)
        for others, chunks in groups.values()
    ]
    if sum(map(len, reads)) > _FEW_IN_A_JOB:
        reads = [_joined(others + chunks) for others, chunks in groups.values()]
    return tuple(itertools.chain.from_iterable(reads))


def _joined(views: list[View]) -> list[View]:
    """One view in place of several of one buffer."""
    if len(views) <= 1:
        return views
    checkpoint()
    parts = [(offset, offset + size, footprint) for _, offset, size, footprint in views]
    start, end = min([part[0] for part in parts]), max([part[1] for part in parts])
    checkpoint()
    return [View(views[0].buffer, start, end - start, JoinedFootprint(parts))]
