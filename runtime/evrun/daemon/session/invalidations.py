"""Marks the outputs of a job or a write as invalid, when it ends without being accepted.

Otherwise the commands that are already on their way would take the old bytes for its result.
"""

import contextlib
import itertools
from collections.abc import Iterable, Iterator

from evkernels.ports import MAX_INPUTS
from evrun.daemon.executor.executor import Executor
from evrun.daemon.executor.timeline import Work
from evrun.daemon.memory.buffer import View, subtract
from evrun.daemon.memory.validity import MAX_SPANS
from evrun.daemon.session.buffers import SessionBuffers
from evrun.daemon.session.transfers import strided_in
from evrun.errors import Error, InvalidRequest
from evrun.v1 import session_pb2 as pb
from evrun.wire.errors import wire_text


class Invalidations:
    """A mark is work that writes nothing but fails, so it takes its place in the order.

    Each method returns its mark, if it made one. Its command may be answered at once.
    """

    def __init__(self, executor: Executor, buffers: SessionBuffers) -> None:
        self._executor = executor
        self._buffers = buffers

    def invalidate(self, message: pb.Invalidate) -> Work[None] | None:
        """The Invalidate command."""
        for field, views in (("outputs", message.outputs), ("inputs", message.inputs)):
            if len(views) > MAX_INPUTS:
                raise InvalidRequest(
                    field, f"may have at most {MAX_INPUTS} entries, got {len(views)}"
                )
            for index, view in enumerate(views):
                if view.buffer in self._buffers.handles:  # others may have been freed since
                    self._buffers.span(view, f"{field}[{index}]")
        if message.HasField("strided"):
            if (count := len(message.outputs)) != 1:
                raise InvalidRequest("strided", f"needs exactly one output, got {count}")
            for output in self._buffers.known_spans(message.outputs):
                strided_in(output, message)
        return self._mark(message.outputs, message.inputs, message, wire_text(message.reason))

    def after_refusal(self, command: pb.Command, reason: str) -> Work[None] | None:
        """Marks what a Submit, Write or Invalidate names, as far as that makes sense."""
        job, write, unsent = command.submit, command.write, command.invalidate
        outputs = [write.view, *(port.view for port in job.outputs[:MAX_INPUTS])]
        inputs = [port.view for port in job.inputs[:MAX_INPUTS]]
        outputs += unsent.outputs[:MAX_INPUTS]
        inputs += unsent.inputs[:MAX_INPUTS]
        strides = unsent if command.HasField("invalidate") else write
        return self._mark(outputs, inputs, strides, reason)

    def _mark(
        self,
        outputs: Iterable[pb.View],
        inputs: Iterable[pb.View],
        strides: pb.Write | pb.Invalidate,
        reason: str,
    ) -> Work[None] | None:
        buffers = self._buffers
        writes = [view for view in buffers.known_spans(outputs) if view.buffer.block.writable]
        # The command's own inputs, and what the client is writing in a map, stay valid.
        maps = [kept for buffer in {v.buffer for v in writes} for kept in buffers.mapped_in(buffer)]
        lost = list(_joined(subtract(writes, [*buffers.known_spans(inputs), *maps])))
        if len(writes) == 1:  # the holes of a strided write may be another tensor
            with contextlib.suppress(Error):
                elements = strided_in(writes[0], strides)[0].footprint
                lost = [part._replace(footprint=elements) for part in lost]
        return self._executor.invalidate(lost, Error(reason)) if lost else None


def _joined(parts: Iterable[View]) -> Iterator[View]:
    """Joins the closest of the sorted parts, until each buffer has no more than it can keep.

    Leaving that to the buffer, which joins them one by one, would take seconds.
    """
    for buffer, group in itertools.groupby(parts, lambda part: part.buffer):
        spans = list(group)
        by_gap = sorted(range(1, len(spans)), key=lambda at: spans[at - 1].end - spans[at].offset)
        for first, stop in itertools.pairwise([0, *sorted(by_gap[: MAX_SPANS - 1]), len(spans)]):
            yield View(buffer, spans[first].offset, spans[stop - 1].end - spans[first].offset)
