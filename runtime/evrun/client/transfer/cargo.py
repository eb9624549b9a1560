"""The host bytes that one command sends and gets back, whichever way they travel."""

import numpy as np

from evkernels.layouts import Contiguous
from evkernels.packing import Bytes
from evkernels.spec import TensorSpec, has_holes
from evkernels.tiles import round_up
from evrun.client.tensor import HostData, Tensor, storage_of
from evrun.client.transfer.staging import ALIGNMENT, Span
from evrun.errors import Unavailable
from evrun.v1 import session_pb2 as pb
from evrun.wire.session_stream import Payload, gather, scatter


class Cargo:
    """Each `view` is the command's field for where a staged part lies. Inline, it is unset."""

    __slots__ = ("_incoming", "_outgoing", "_staged", "nbytes", "received", "staged_bytes")

    def __init__(self) -> None:
        self.nbytes = 0
        self.staged_bytes = 0
        self.received: list[Tensor] = []
        self._outgoing: list[tuple[pb.View, TensorSpec, HostData]] = []
        self._incoming: list[tuple[pb.View, TensorSpec]] = []
        self._staged: list[Bytes] = []

    @property
    def is_empty(self) -> bool:
        return not (self._outgoing or self._incoming)

    def send(self, view: pb.View, spec: TensorSpec, data: HostData) -> None:
        self._outgoing.append((view, spec, data))
        self._count(spec)

    def receive(self, view: pb.View, spec: TensorSpec) -> None:
        self._incoming.append((view, spec))
        self._count(spec)

    def load(self, span: Span | None) -> Payload:
        """Copies the outgoing data, so that the caller may change it from here on."""
        outgoing, self._outgoing = self._outgoing, []
        if not span:
            return gather(storage_of(data, spec) for _, spec, data in outgoing)
        arena, offset = span

        def place(view: pb.View, size: int) -> Bytes:
            nonlocal offset
            view.buffer, view.offset, view.size = arena.handle, offset, size
            start, offset = offset, offset + round_up(size, ALIGNMENT)
            return arena.memory[start : start + size]

        with arena.access(writes=True):
            for view, spec, data in outgoing:
                room = place(view, spec.nbytes)
                if isinstance(data, np.ndarray) and isinstance(spec.layout, Contiguous):
                    np.ndarray(data.shape, data.dtype, room)[...] = data  # one copy, any strides
                else:
                    room[:] = storage_of(data, spec)
            self._staged = [place(view, spec.nbytes) for view, spec in self._incoming]
            for room, (_, spec) in zip(self._staged, self._incoming, strict=True):
                if has_holes(spec):  # a job leaves them as the span's last use did
                    room.fill(0)
        return []

    def unload(self, span: Span | None, payload: Payload) -> None:
        if span:
            with span.arena.access(writes=False):
                storages = [room.copy() for room in self._staged]
                if storages and not span.arena.is_intact:
                    raise Unavailable("the session ended before the result could be read")
        else:
            storages = [np.empty(spec.nbytes, np.uint8) for _, spec in self._incoming]
            scatter(payload, storages)
            payload.clear()
        specs = (spec for _, spec in self._incoming)
        self.received = list(map(Tensor, specs, storages))

    def leave_staging(self) -> None:
        """A job that the caller keeps must not keep the arena mapped."""
        self._staged = []

    def _count(self, spec: TensorSpec) -> None:
        self.nbytes += spec.nbytes
        self.staged_bytes += round_up(spec.nbytes, ALIGNMENT)
