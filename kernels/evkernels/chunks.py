"""The table of chunks that follows a descriptor. Mirrors firmware/common/column/descriptor.h.

Chunks of one buffer share a relocation, so the table is complete only once their places are known.
"""

import ctypes
import struct
from collections.abc import Hashable, Sequence
from ctypes import c_uint32
from typing import Generic, NamedTuple, TypeVar

from evkernels.descriptor import MAX_RELOCATIONS, MAX_SPAN, Span, Struct
from evkernels.errors import Unsupported
from evkernels.pacing import paced
from evkernels.plan import Step
from evkernels.spec import TensorSpec, byte_strides

BufferT = TypeVar("BufferT", bound=Hashable)


class Columns(Struct):
    _fields_ = (
        ("type", c_uint32),
        ("rows", c_uint32),
        ("value_chunks", c_uint32),
        ("mask_chunks", c_uint32),
        ("buffers", Span * MAX_RELOCATIONS),
    )


class Chunk(Struct):
    _fields_ = (
        ("buffer", c_uint32),
        ("offset", c_uint32),
        ("rows", c_uint32),
        ("stride", c_uint32),
    )


_PLACE = struct.Struct("<II")  # a Chunk's buffer and offset


class Cover(NamedTuple, Generic[BufferT]):
    """The span of a buffer from its first chunk to its last, and the slot for its address."""

    slot: int
    buffer: BufferT
    offset: int
    size: int


def unplaced_entry(spec: TensorSpec) -> bytes:
    """A chunk's entry in the table, with its buffer and offset left for `place_chunks`."""
    (rows,), (stride,) = spec.shape, byte_strides(spec)
    return bytes(Chunk(rows=rows, stride=stride if rows > 1 else spec.dtype.itemsize))


def place_chunks(
    step: Step, places: Sequence[tuple[BufferT, int]]
) -> tuple[bytes, list[Cover[BufferT]]]:
    """Completes the descriptor, given the buffer and offset of each of the step's inputs."""
    if step.buffers_slot is None:
        return step.descriptor, []
    by_buffer: dict[BufferT, list[tuple[int, int, int]]] = {}
    for need, (buffer, offset) in zip(paced(step.inputs), places, strict=True):
        if need.is_chunk and need.size:
            by_buffer.setdefault(buffer, []).append((offset, offset + need.size, need.slot))
    _require_relocations(step, len(by_buffer))

    descriptor, covers = bytearray(step.descriptor), []
    for index, (buffer, chunks) in enumerate(by_buffer.items()):
        start = min(chunks)[0]
        size = max(end for _, end, _ in paced(chunks)) - start
        if size > MAX_SPAN:
            raise Unsupported(
                "inputs", f"one buffer's chunks span {size} bytes; a device reaches {MAX_SPAN}"
            )
        slot = step.buffers_slot + index * ctypes.sizeof(Span)
        Span.from_buffer(descriptor, slot).size = size
        covers.append(Cover(slot, buffer, start, size))
        for offset, _, entry in paced(chunks):
            _PLACE.pack_into(descriptor, entry, index, offset - start)
    return bytes(descriptor), covers


def _require_relocations(step: Step, buffers: int) -> None:
    needs = paced((*step.inputs, *step.outputs, step.workspace))
    room = MAX_RELOCATIONS - sum(1 for need in needs if need and need.size and not need.is_chunk)
    if buffers > room:
        raise Unsupported(
            "inputs",
            f"the chunks lie in {buffers} buffers, and this job's {MAX_RELOCATIONS} relocations "
            f"leave room for {room}; put several chunks in one buffer with buffer.tensor()",
        )
