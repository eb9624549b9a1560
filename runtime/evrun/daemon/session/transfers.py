"""The commands that give a client a buffer's bytes, or take them: Write, Read and Map."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evkernels.layouts import Strided
from evkernels.packing import Bytes, unpack
from evkernels.spec import TensorSpec, require_distinct_elements
from evrun.daemon.executor.executor import Executor
from evrun.daemon.executor.timeline import Work
from evrun.daemon.memory.block import LARGE
from evrun.daemon.memory.buffer import View
from evrun.daemon.memory.bulk import InPieces, Pieces
from evrun.daemon.memory.copies import reading, writing
from evrun.daemon.session.buffers import SessionBuffers
from evrun.daemon.session.commands import DeferredReply, Reserve, require_payload
from evrun.errors import Cancelled, Error, InvalidRequest
from evrun.v1 import session_pb2 as pb
from evrun.wire.convert import decode
from evrun.wire.session_stream import Payload

_BYTES_PER_ELEMENT = 16  # a plain copy moves this many in the time that a strided one stores one


class Transfers:
    def __init__(self, executor: Executor, buffers: SessionBuffers) -> None:
        self._executor = executor
        self._buffers = buffers

    async def write(self, command: pb.Command, payload: Payload, reserve: Reserve) -> DeferredReply:
        message = command.write
        if message.HasField("unmap"):
            self._buffers.end_map(message.unmap.command)
        view, spec = strided_in(self._buffers.view(message.view, "view", written=True), message)
        if spec:
            require_distinct_elements(spec, "strided")
        size = math.prod(spec.shape) * spec.dtype.itemsize if spec else view.size
        sources = []
        if message.HasField("source"):
            sources.append(self._staging_view(message.source, "source", view, size))
            reserve.credits(size)  # credits bound the copying that one session can queue
        require_payload(command, 0 if sources else size)
        if spec:
            await reserve.memory(size)  # its values are gathered first

        data: list[bytes | Bytes] = [*payload, *map(View.cpu_bytes, sources)]
        if spec and size:
            cost = max(view.size, _BYTES_PER_ELEMENT * math.prod(spec.shape))
            store = InPieces(_writing_values(view, spec, data), cost)
        else:
            store = InPieces(writing(data, [view.cpu_bytes()]), size)
        return _reply_after(self._executor.copy(sources, [view], store))

    async def read(self, message: pb.Read, reserve: Reserve) -> DeferredReply:
        view, _ = strided_in(self._buffers.view(message.view, "view"), message)
        reserve.credits(view.size)
        if not message.HasField("destination"):
            await reserve.memory(view.size)
            return _reply_after(
                self._executor.copy([view], (), InPieces(reading([view]), view.size))
            )
        to = self._staging_view(message.destination, "destination", view, view.size)
        copy = InPieces(writing([view.cpu_bytes()], [to.cpu_bytes()]), view.size)
        return _reply_after(self._executor.copy([view], [to], copy))

    async def map(self, command: pb.Command, reserve: Reserve) -> DeferredReply:
        message, buffers = command.map, self._buffers
        view, _ = strided_in(self._buffers.view(message.view, "view"), message)
        # Plain values, so that the waiting map does not keep its whole message alive.
        command_id = command.id
        send_bytes, send_descriptor = message.send_bytes, message.send_descriptor
        if send_bytes:
            reserve.credits(view.size)
            await reserve.memory(view.size)
        mapped = buffers.begin_map(command_id, view)
        # It reads, so invalid bytes fail it; and it waits for earlier readers, as a write does.
        sent = view if send_bytes else view._replace(size=0)
        turn = self._executor.copy([view], [view], InPieces(reading([sent]), sent.size))

        def make_reply() -> tuple[pb.Reply, Payload]:
            if not buffers.is_mapped(command_id, mapped):  # so the buffer may be someone else's
                raise Cancelled("the map was ended before it began")
            try:
                payload = turn.result()
                if send_descriptor:
                    buffers.share(command_id, view.buffer)
            except Error:
                buffers.end_map(command_id)
                raise
            return pb.Reply(mapped=pb.Mapped(writable=view.buffer.block.writable)), payload

        return DeferredReply(turn, make_reply)

    def _staging_view(self, message: pb.View, field: str, view: View, size: int) -> View:
        other = self._buffers.view(message, field)
        if not other.buffer.is_staging or other.buffer is view.buffer:
            raise InvalidRequest(field, "must be in a staging buffer, and not in the view's own")
        if other.size != size:
            raise InvalidRequest(f"{field}.size", f"must be {size}, got {other.size}")
        return other


def strided_in(
    view: View, message: pb.Write | pb.Read | pb.Map | pb.Invalidate
) -> tuple[View, TensorSpec | None]:
    """The command's view, and its strided spec if it has one."""
    if not message.HasField("strided"):
        return view, None
    spec = decode(TensorSpec, message.strided, "strided")
    if not isinstance(spec.layout, Strided) or spec.nbytes != view.size:
        raise InvalidRequest("strided", f"must be Strided and span {view.size} bytes, got {spec}")
    return view.holding(spec), spec


def _reply_after(copy: Work[Any]) -> DeferredReply:
    return DeferredReply(copy, lambda: (pb.Reply(), copy.result() or []))


def _writing_values(view: View, spec: TensorSpec, sources: list[bytes | Bytes]) -> Pieces[None]:
    # Only an element's size matters, and BF16 would load a slow library.
    bits = TensorSpec(spec.shape, f"uint{8 * spec.dtype.itemsize}", spec.layout)
    values = np.empty(spec.shape, bits.dtype.numpy)
    yield from writing(sources, [values.reshape(-1).view(np.uint8)])
    yield from _assigning(unpack(bits, view.cpu_bytes()), values)


def _assigning(elements: NDArray[Any], values: NDArray[Any]) -> Pieces[None]:
    """Halves the axis with the longest stride, until a piece has few elements and few pages."""
    axes = [axis for axis, extent in enumerate(elements.shape) if extent > 1]
    widest = max(axes, key=lambda axis: elements.strides[axis], default=None)
    span = 0 if widest is None else (elements.shape[widest] - 1) * elements.strides[widest]
    if widest is None or max(span, _BYTES_PER_ELEMENT * elements.size) <= LARGE:
        elements[...] = values
        yield
        return
    halves = (np.array_split(array, 2, widest) for array in (elements, values))
    for half in zip(*halves, strict=True):
        yield from _assigning(*half)
