"""The bytes that one command sends and gets back: through staging, or inline in the stream."""

from collections.abc import Sequence

import numpy as np

from evkernels.layouts import Contiguous, Strided
from evkernels.packing import Bytes, unpack
from evkernels.spec import TensorSpec, has_holes
from evrun.client.tensor import HostData, Tensor, storage_of, wrap_storage
from evrun.client.transfer.arena import ALIGNMENT, Arena
from evrun.client.transfer.parts import LEAST_INPUT_BYTES, PlanReads, copy_parts
from evrun.client.transfer.planes import Plane, is_constant, plane_of
from evrun.client.transfer.results import LEAST_RESULT_BYTES, ResultBlock
from evrun.client.transfer.staging import Staging
from evrun.errors import DeviceFault, Unavailable
from evrun.v1 import session_pb2 as pb
from evrun.wire.errors import decode_error
from evrun.wire.session_stream import Payload, gather, scatter

# With a job's input come its plan's reads, and its place among the inputs.
_Outgoing = tuple[pb.View, TensorSpec, HostData, PlanReads | None, int]
_Kept = dict[int, tuple[Arena, int]]  # by those places, where planes already are on the device


class Transfer:
    """Each `view` is the command's field for where a tensor lies. Inline, it is unset.

    Nothing is copied until the command is sent, so one that waits or is refused costs no memory.
    The queue calls `reserve` and `copy_out`, then `copy_in` or `fail`, and at last `release`.
    """

    # Most transfers have none of these, and are spared making them.
    planes: dict[int, Plane] | None = None  # the inputs that are planes of frames, by their places
    received: Sequence[Tensor] = ()
    may_upload = True
    may_stage = True
    staged_bytes = 0  # the room that `reserve` last looked for
    _has_large_output = False
    _arena: Arena | None = None
    _first_output = 0  # its offset there
    _kept: _Kept | None = None
    _blocks: dict[int, ResultBlock] | None = None  # by the places of their outputs

    def __init__(self) -> None:
        self.nbytes = 0
        self._padded_bytes = 0
        self._outgoing: list[_Outgoing] = []
        self._incoming: list[tuple[pb.View, TensorSpec]] = []

    def send(
        self,
        view: pb.View,
        spec: TensorSpec,
        data: HostData,
        reads: PlanReads | None = None,
        place: int = 0,
    ) -> None:
        """For an input of a job, give its plan's `reads` and its `place` among the inputs."""
        self._outgoing.append((view, spec, data, reads, place))
        self.nbytes += (size := spec.nbytes)
        self._padded_bytes += size + -size % ALIGNMENT
        if reads and (plane := plane_of(data)) is not None and type(spec.layout) is Contiguous:
            self.planes = self.planes or {}
            self.planes[place] = plane

    def receive(self, view: pb.View, spec: TensorSpec) -> None:
        self._incoming.append((view, spec))
        self.nbytes += (size := spec.nbytes)
        self._padded_bytes += size + -size % ALIGNMENT
        if size >= LEAST_RESULT_BYTES:
            self._has_large_output = True

    def reserve(self, staging: Staging) -> bool:
        """False if it lacks an arena with `staged_bytes`. It then holds nothing, and is inline."""
        size = self._padded_bytes
        if self.planes:
            size -= self._hold_kept_planes(self.planes, staging)
        if not (staging.is_shared and self.may_stage):
            return True
        if self._has_large_output:
            size -= self._take_blocks(staging)
        if not size:
            return True
        self.staged_bytes = size
        self._arena = staging.take(size)
        if not self._arena:
            self.release(staging)
        return self._arena is not None

    def release(self, staging: Staging) -> None:
        """A job that the caller keeps must not keep the arena mapped."""
        if arena := self._arena:
            self._arena, arena.is_reserved = None, False
            staging.give_back(arena)
        if kept := self._kept:
            self._kept = None
            for arena, _ in kept.values():
                staging.give_back(arena)
        if blocks := self._blocks:
            self._blocks = None
            for block in blocks.values():
                staging.results.give_back(block)

    def copy_out(self, staging: Staging) -> Payload:
        """Copies the outgoing data to staging. Inline, the payload may be views of it."""
        outgoing, self._outgoing = self._outgoing, []
        if self._kept:
            outgoing = _point_at_kept(outgoing, self._kept)
        if self._blocks:
            self._point_at_blocks(self._blocks)
        payload: Payload = []
        if not (arena := self._arena):
            if outgoing:
                payload = gather(storage_of(data, spec) for _, spec, data, _, _ in outgoing)
        elif arena.needs_sync:
            with arena.access(True):
                self._stage(arena, outgoing, staging)
        else:
            self._stage(arena, outgoing, staging)
        self.planes = None  # a job must not keep its frame
        return payload

    def copy_in(self, payload: Payload) -> None:
        """Fills `received`, from staging or from the reply's payload."""
        if (arena := self._arena) and arena.needs_sync:
            with arena.access(False):
                self._receive(arena, payload)
        else:
            self._receive(arena, payload)

    def fail(self, reply: pb.Reply) -> pb.Reply:
        """Takes the daemon's error, and returns the one for the caller."""
        if not isinstance(decode_error(reply.error), DeviceFault):
            return reply
        for room in (self._arena, *(self._blocks or {}).values()):
            if room:
                room.is_retired = True  # the daemon may have quarantined those bytes
        for arena, _ in (self._kept or {}).values():
            if arena.failure:  # which is why an input was invalid
                return pb.Reply(id=reply.id, error=arena.failure)
        return reply

    def _hold_kept_planes(self, planes: dict[int, Plane], staging: Staging) -> int:
        """Returns the room that it saves."""
        self._kept, saved = {}, 0
        for place, plane in planes.items():
            if kept := staging.planes.find(plane):
                kept.arena.users += 1
                self._kept[place] = kept.arena, kept.offset
                saved += plane.nbytes + -plane.nbytes % ALIGNMENT
        return saved

    def _take_blocks(self, staging: Staging) -> int:
        """Returns the room that it saves."""
        self._blocks, saved = {}, 0
        for place, (_, spec) in enumerate(self._incoming):
            if (size := spec.nbytes) >= LEAST_RESULT_BYTES and (
                block := staging.results.take(size)
            ):
                self._blocks[place] = block
                saved += size + -size % ALIGNMENT
        return saved

    def _point_at_blocks(self, blocks: dict[int, ResultBlock]) -> None:
        for place, block in blocks.items():
            view, spec = self._incoming[place]
            view.buffer, view.size = block.handle, spec.nbytes
            if has_holes(spec):
                block.memory.fill(0)

    def _stage(self, arena: Arena, outgoing: list[_Outgoing], staging: Staging) -> None:
        memory, start = arena.memory, arena.used - self.staged_bytes
        for view, spec, data, reads, place in outgoing:
            size = spec.nbytes
            view.buffer, view.offset, view.size = arena.handle, start, size
            plane = self.planes.get(place) if self.planes else None
            if plane is not None and is_constant(plane):
                np.ndarray(plane.shape, plane.dtype, memory, start)[...] = plane
                staging.planes.add(plane, arena, start)
            elif size >= LEAST_INPUT_BYTES and reads and (parts := reads.parts[place]) is not None:
                copy_parts(parts, np.asarray(data), unpack(spec, memory[start : start + size]))
            elif type(data) is np.ndarray and type(spec.layout) is Contiguous:
                np.ndarray(data.shape, data.dtype, memory, start)[...] = data  # with any strides
            else:
                memory[start : start + size] = storage_of(data, spec)
            start += size + -size % ALIGNMENT
        self._first_output = start
        for place, (view, spec) in enumerate(self._incoming):
            if not (self._blocks and place in self._blocks):
                size = spec.nbytes
                view.buffer, view.offset, view.size = arena.handle, start, size
                if type(spec.layout) is Strided and has_holes(spec):
                    memory[start : start + size] = 0  # or they would hold an earlier job's bytes
                start += size + -size % ALIGNMENT

    def _receive(self, arena: Arena | None, payload: Payload) -> None:
        received, blocks = [], self._blocks
        inline: list[Bytes] = []
        start = first = self._first_output
        for place, (_, spec) in enumerate(self._incoming):
            size = spec.nbytes
            if blocks and place in blocks:
                storage = blocks[place].lend(size)
            elif arena:
                storage = arena.memory[start : start + size].copy()
                start += size + -size % ALIGNMENT
            else:
                inline.append(storage := np.empty(size, np.uint8))
            received.append(wrap_storage(spec, storage))
        if inline:
            scatter(payload, inline)
            payload.clear()
        elif arena and start != first and not arena.is_intact:
            raise Unavailable("the session ended before the result could be read")
        self.received = received


def _point_at_kept(outgoing: list[_Outgoing], kept: _Kept) -> list[_Outgoing]:
    """Returns the inputs that are still to be sent."""
    rest = []
    for each in outgoing:
        view, spec, _, _, place = each
        if place in kept:
            arena, view.offset = kept[place]
            view.buffer, view.size = arena.handle, spec.nbytes
        else:
            rest.append(each)
    return rest
