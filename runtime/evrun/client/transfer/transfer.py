"""The bytes that one command sends and gets back: through staging, or inline in the stream."""

import numpy as np

from evkernels.layouts import Contiguous
from evkernels.packing import Bytes
from evkernels.spec import TensorSpec, has_holes
from evkernels.tiles import round_up
from evrun.client.tensor import HostData, Tensor, storage_of
from evrun.client.transfer.staging import ALIGNMENT, Arena, Staging
from evrun.errors import Unavailable
from evrun.v1 import session_pb2 as pb
from evrun.wire.session_stream import Payload, gather, scatter


class Transfer:
    """Each `view` is the command's field for where a tensor lies in staging. Inline, it is unset.

    Nothing is copied until the command is sent, so one that waits or is refused costs no memory.
    """

    def __init__(self) -> None:
        self.nbytes = 0
        self.staged_bytes = 0  # the room that it needs in staging, with padding
        self.received: list[Tensor] = []
        self.arena: Arena | None = None  # while it has room in staging
        self._next_offset = 0
        self._outgoing: list[tuple[pb.View, TensorSpec, HostData]] = []
        self._incoming: list[tuple[pb.View, TensorSpec]] = []
        self._staged_incoming: list[Bytes] = []

    @property
    def is_empty(self) -> bool:
        return not (self._outgoing or self._incoming)

    def send(self, view: pb.View, spec: TensorSpec, data: HostData) -> None:
        self._outgoing.append((view, spec, data))
        self._count(spec.nbytes)

    def receive(self, view: pb.View, spec: TensorSpec) -> None:
        self._incoming.append((view, spec))
        self._count(spec.nbytes)

    def reserve(self, staging: Staging) -> bool:
        """Whether it got room in staging. Without any, it goes inline."""
        self.arena, self._next_offset = staging.take(self.staged_bytes) or (None, 0)
        return self.arena is not None

    def release(self, staging: Staging) -> None:
        """A job that the caller keeps must not keep the arena mapped."""
        if arena := self.arena:
            self.arena, self._staged_incoming = None, []
            staging.give_back(arena)

    def copy_out(self) -> Payload:
        """Copies the outgoing data, so that the caller may change it from here on."""
        outgoing, self._outgoing = self._outgoing, []
        if not (arena := self.arena):
            return gather(storage_of(data, spec) for _, spec, data in outgoing)
        with arena.access(writes=True):
            for view, spec, data in outgoing:
                room = self._place(arena, view, spec.nbytes)
                if isinstance(data, np.ndarray) and isinstance(spec.layout, Contiguous):
                    np.ndarray(data.shape, data.dtype, room)[...] = data  # one copy, any strides
                else:
                    room[:] = storage_of(data, spec)
            for view, spec in self._incoming:
                self._staged_incoming.append(room := self._place(arena, view, spec.nbytes))
                if has_holes(spec):  # a job would leave an earlier job's bytes in them
                    room.fill(0)
        return []

    def copy_in(self, payload: Payload) -> None:
        """Fills `received`, from staging or from the reply's payload."""
        if self.arena:
            with self.arena.access(writes=False):
                received = [room.copy() for room in self._staged_incoming]
                if received and not self.arena.is_intact:
                    raise Unavailable("the session ended before the result could be read")
        else:
            received = [np.empty(spec.nbytes, np.uint8) for _, spec in self._incoming]
            scatter(payload, received)
            payload.clear()
        self.received = list(map(Tensor, [spec for _, spec in self._incoming], received))

    def _count(self, size: int) -> None:
        self.nbytes += size
        self.staged_bytes += round_up(size, ALIGNMENT)

    def _place(self, arena: Arena, view: pb.View, size: int) -> Bytes:
        start = self._next_offset
        self._next_offset += round_up(size, ALIGNMENT)
        view.buffer, view.offset, view.size = arena.handle, start, size
        return arena.memory[start : start + size]
