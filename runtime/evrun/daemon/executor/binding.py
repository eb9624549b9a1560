"""Checks that a job's views suit its plan."""

from collections.abc import Sequence
from typing import NamedTuple

from evkernels.chunks import place_chunks
from evkernels.graph import AnyPlan
from evkernels.plan import Plan, PortNeed
from evkernels.ports import list_ports
from evkernels.spec import TensorSpec
from evrun.daemon.devices.device import Relocation
from evrun.daemon.memory.buffer import Buffer, View, subtract
from evrun.daemon.memory.validity import JoinedFootprint
from evrun.errors import InvalidRequest

_FEW_VIEWS = 8  # comparing each of these with every other view is cheap


class Bound(NamedTuple):
    """A plan with its spans, each cut to what its port needs. Any number of jobs may share it."""

    plan: Plan
    reads: tuple[View, ...]  # one for all the chunks in a buffer
    writes: tuple[View, ...]
    relocations: tuple[Relocation, ...]
    descriptor: bytes  # the plan's, with its table of chunks completed


def checked_view(buffer: Buffer, offset: int, size: int, field: str) -> View:
    if offset + size > buffer.size:
        raise InvalidRequest(
            field, f"{size} bytes at offset {offset} do not fit in a buffer of {buffer.size} bytes"
        )
    return View(buffer, offset, size)


def require_port_count(field: str, needs: Sequence[PortNeed], given: int) -> None:
    if given != len(needs):
        names = list_ports(need.name for need in needs)
        raise InvalidRequest(field, f"the plan takes {len(needs)} ({names}), got {given}")


def fit_ports(
    plan: AnyPlan, inputs: Sequence[View], outputs: Sequence[View]
) -> tuple[list[View], list[View]]:
    reads = _fit("inputs", plan.inputs, plan.input_specs, inputs)
    writes = _fit("outputs", plan.outputs, plan.output_specs, outputs)
    unread = _unread(writes, reads) if len(writes) > _FEW_VIEWS else ()
    for index, output in enumerate(writes):
        suspects = () if not output.size or output[:3] in unread else reads
        for field, others in (("inputs", suspects), ("outputs", writes[:index])):
            for other_index, other in enumerate(others):
                if output.overlaps(other):
                    holes = (
                        ", and a span includes its holes"
                        if output.footprint or other.footprint
                        else ""
                    )
                    raise InvalidRequest(
                        f"outputs[{index}]",
                        f"bytes {output.offset}..{output.end} overlap {field}[{other_index}] at "
                        f"{other.offset}..{other.end}; an output needs bytes of its own{holes}",
                    )
    return reads, writes


def covering(reads: Sequence[View]) -> list[View]:
    """One read for each buffer that has many, so that ordering them costs nothing for each."""
    by_buffer: dict[Buffer, list[View]] = {}
    for view in reads:
        by_buffer.setdefault(view.buffer, []).append(view)
    covers = []
    for views in by_buffer.values():
        covers += views if len(views) <= _FEW_VIEWS else [_cover(views)]
    return covers


def bind(plan: Plan, inputs: Sequence[View], outputs: Sequence[View]) -> Bound:
    reads, writes = fit_ports(plan, inputs, outputs)
    ports = zip((*plan.inputs, *plan.outputs), (*reads, *writes), strict=True)
    relocations = [
        Relocation(need.slot, view.buffer.block, view.offset)
        for need, view in ports
        if need.size and not need.is_chunk
    ]
    bound = Bound(plan, tuple(reads), tuple(writes), tuple(relocations), plan.descriptor)
    return bound if plan.buffers_slot is None else _with_chunks(bound)


def _with_chunks(bound: Bound) -> Bound:
    """Each buffer's chunks become one read, so that running a job costs nothing for each chunk."""
    descriptor, covers = place_chunks(bound.plan, [view[:2] for view in bound.reads])
    reads, relocations = [], list(bound.relocations)
    chunks: dict[Buffer, list[View]] = {cover.buffer: [] for cover in covers}
    for need, view in zip(bound.plan.inputs, bound.reads, strict=True):
        if not need.is_chunk:
            reads.append(view)
        elif need.size:
            chunks[view.buffer].append(view)
    for slot, buffer, offset, _ in covers:
        reads.append(_cover(chunks[buffer]))
        relocations.append(Relocation(slot, buffer.block, offset))
    return bound._replace(reads=tuple(reads), relocations=tuple(relocations), descriptor=descriptor)


def _cover(views: Sequence[View]) -> View:
    """The span from the first of one buffer's views to the last. Only theirs need be valid."""
    start, end = min(view.offset for view in views), max(view.end for view in views)
    parts = JoinedFootprint((view.offset, view.end, view.footprint) for view in views)
    return View(views[0].buffer, start, end - start, parts)


def _unread(writes: Sequence[View], reads: Sequence[View]) -> set[tuple[Buffer, int, int]]:
    return {part[:3] for part in subtract(writes, [view for view in reads if view.size])}


def _fit(
    field: str, needs: Sequence[PortNeed], specs: Sequence[TensorSpec], views: Sequence[View]
) -> list[View]:
    require_port_count(field, needs, len(views))
    fitted = []
    for index, (need, spec, view) in enumerate(zip(needs, specs, views, strict=True)):
        if view.size < need.size:
            raise InvalidRequest(
                f"{field}[{index}].size", f"{need.name} needs {need.size} bytes, got {view.size}"
            )
        if view.offset % need.alignment:
            raise InvalidRequest(
                f"{field}[{index}].offset",
                f"{need.name} must be aligned to {need.alignment} bytes, got offset {view.offset}",
            )
        fitted.append(view.holding(spec))
    return fitted
