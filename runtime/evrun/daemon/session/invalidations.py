"""Marks the outputs of a job or a write as invalid, when it ends without being accepted.

Otherwise the commands that are already on their way would take the old bytes for its result.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sized
from functools import partial
from operator import itemgetter

from evkernels.pacing import checkpoint
from evkernels.ports import MAX_INPUTS
from evrun.daemon.executor.executor import Executor
from evrun.daemon.executor.timeline import Work
from evrun.daemon.memory.buffer import Buffer, View
from evrun.daemon.memory.validity import MAX_SPANS
from evrun.daemon.session.buffers import SessionBuffers
from evrun.daemon.session.transfers import strided_in
from evrun.daemon.slices import run_in_slices
from evrun.daemon.turns import Share
from evrun.errors import Error, InvalidRequest, ResourceExhausted
from evrun.v1 import session_pb2 as pb
from evrun.wire.errors import wire_text

_MOST_QUICK_VIEWS = 128  # finding the lost bytes of more takes over a millisecond
_MOST_MARKED_SPANS = 512  # unless it has more buffers; a mark is accepted in one step

_Span = tuple[int, int]  # its start and its end


class Invalidations:
    """A mark is work that writes nothing but fails, so it takes its place in the order.

    Each method returns its mark, if it made one. Its command may be answered at once.
    """

    def __init__(self, executor: Executor, buffers: SessionBuffers, share: Share) -> None:
        self._executor = executor
        self._buffers = buffers
        self._share = share

    async def invalidate(self, message: pb.Invalidate) -> Work[None] | None:
        """The Invalidate command."""
        find = partial(self._lost_by_unsent, message)
        return await self._mark(find, [message.outputs, message.inputs], wire_text(message.reason))

    async def after_refusal(self, command: pb.Command, reason: str) -> Work[None] | None:
        """Marks what a Submit, Write or Invalidate names, as far as that makes sense."""
        job, write, unsent = command.submit, command.write, command.invalidate
        outputs = itertools.chain([write.view], (port.view for port in job.outputs), unsent.outputs)
        inputs = itertools.chain((port.view for port in job.inputs), unsent.inputs)
        find = partial(
            self._lost,
            itertools.islice(outputs, 1 + MAX_INPUTS),
            itertools.islice(inputs, MAX_INPUTS),
            unsent if command.HasField("invalidate") else write,
        )
        lists: list[Sized] = [job.outputs, job.inputs, unsent.outputs, unsent.inputs]
        return await self._mark(find, lists, reason)

    async def _mark(
        self, find: Callable[[], list[View]], lists: Iterable[Sized], reason: str
    ) -> Work[None] | None:
        """The session's next command waits, so no buffer is freed or mapped meanwhile."""
        if sum(map(len, lists)) <= _MOST_QUICK_VIEWS:
            lost = find()
        else:
            try:
                lost = await run_in_slices(find, self._share)
            except ResourceExhausted:  # there is no thread for it, and a mark cannot be refused
                lost = find()
            await self._share.turn()
        return self._executor.invalidate(lost, Error(reason)) if lost else None

    def _lost_by_unsent(self, message: pb.Invalidate) -> list[View]:
        for field, views in (("outputs", message.outputs), ("inputs", message.inputs)):
            if len(views) > MAX_INPUTS:
                raise InvalidRequest(
                    field, f"may have at most {MAX_INPUTS} entries, got {len(views)}"
                )
            for index, view in enumerate(views):
                checkpoint()
                if view.buffer in self._buffers.handles:  # others may have been freed since
                    self._buffers.span(view, f"{field}[{index}]")
        if message.HasField("strided"):
            if (count := len(message.outputs)) != 1:
                raise InvalidRequest("strided", f"needs exactly one output, got {count}")
            if message.outputs[0].buffer in self._buffers.handles:
                strided_in(self._buffers.span(message.outputs[0], "outputs[0]"), message)
        return self._lost(message.outputs, message.inputs, message)

    def _lost(
        self,
        outputs: Iterable[pb.View],
        inputs: Iterable[pb.View],
        strides: pb.Write | pb.Invalidate,
    ) -> list[View]:
        written = {b: spans for b, spans in self._known(outputs).items() if b.block.writable}
        read = self._known(inputs) if written else {}
        parts = {}
        for buffer, spans in written.items():
            checkpoint()
            # The command's own inputs, and what the client is writing in a map, stay valid.
            maps = [(view.offset, view.end) for view in self._buffers.mapped_in(buffer)]
            parts[buffer] = list(_without(_union(spans), _union(read.get(buffer, []) + maps)))
        most = MAX_SPANS
        while most > 1 and sum([min(len(p), most) for p in parts.values()]) > _MOST_MARKED_SPANS:
            most //= 2
        elements = None
        if sum(map(len, written.values())) == 1:  # a strided write's holes may be another tensor
            ((buffer, [(start, end)]),) = written.items()
            with contextlib.suppress(Error):
                elements = strided_in(View(buffer, start, end - start), strides)[0].footprint
        return [
            View(buffer, start, end - start, elements)
            for buffer, spans in parts.items()
            for start, end in _joined(spans, most)
        ]

    def _known(self, messages: Iterable[pb.View]) -> dict[Buffer, list[_Span]]:
        """Leaves out those that do not lie in one of the session's buffers."""
        spans: dict[Buffer, list[_Span]] = {}
        for message in messages:
            checkpoint()
            start, end = message.offset, message.offset + message.size
            if (buffer := self._buffers.handles.get(message.buffer)) and end <= buffer.size:
                spans.setdefault(buffer, []).append((start, end))
        return spans


def _union(spans: list[_Span]) -> list[_Span]:
    """The same bytes, as sorted spans that do not overlap."""
    union: list[_Span] = []
    for start, end in sorted(spans, key=itemgetter(0)):
        checkpoint()
        if union and start < union[-1][1]:
            union[-1] = union[-1][0], max(end, union[-1][1])
        elif start < end:
            union.append((start, end))
    return union


def _without(spans: list[_Span], spared: list[_Span]) -> Iterator[_Span]:
    """Each list is sorted, and has no overlaps."""
    at = 0
    for start, end in spans:
        position = start
        while position < end:
            checkpoint()
            stop, resume = spared[at] if at < len(spared) else (end, end)
            if position < stop:
                yield position, min(stop, end)
            position = max(position, resume)
            at += resume <= end


def _joined(spans: list[_Span], most: int) -> list[_Span]:
    """Joins the closest of the sorted spans, until there are no more than `most`."""
    checkpoint()
    if len(spans) <= most:
        return spans
    gaps = [later[0] - span[1] for span, later in itertools.pairwise(spans)]
    checkpoint()
    widest = sorted(range(len(gaps)), key=gaps.__getitem__, reverse=True)[: most - 1]
    lasts = [-1, *sorted(widest), len(gaps)]
    return [(spans[before + 1][0], spans[last][1]) for before, last in itertools.pairwise(lasts)]
