"""Copies between buffers and the pieces of messages. Each yields often, for `InPieces`."""

from collections.abc import Iterable

import numpy as np

from evkernels.packing import Bytes
from evrun.daemon.memory.buffer import View
from evrun.daemon.memory.bulk import Pieces, slices

_PIECE_BYTES = 1 << 20  # it fits in a message
_SMALL_BYTES = 64 << 10


def reading(views: Iterable[View]) -> Pieces[list[bytes]]:
    """The views' bytes, back to back. Small ones share a piece, as each piece costs a frame."""
    pieces, small, room = list[bytes](), list[memoryview](), _PIECE_BYTES
    for view in views:
        if small and view.size > min(room, _SMALL_BYTES):
            pieces.append(b"".join(small))
            small, room = [], _PIECE_BYTES
            yield
        if view.size > _SMALL_BYTES:
            for offset, size in slices(view.size, _PIECE_BYTES):
                pieces.append(view.buffer.block.copy_out(view.offset + offset, size))
                yield
        elif view.size:
            small.append(view.cpu_bytes().data)
            room -= view.size
    return [*pieces, b"".join(small)] if small else pieces


def writing(
    sources: Iterable[bytes | memoryview | Bytes], destinations: Iterable[Bytes]
) -> Pieces[None]:
    """Fills the destinations in turn. Together they are as long as the sources."""
    remaining, room, unpaced = iter(destinations), None, 0
    for source in sources:
        data = np.frombuffer(source, np.uint8)
        while len(data):
            while room is None or not len(room):
                room = next(remaining)
            count = min(len(data), len(room), _PIECE_BYTES)
            room[:count] = data[:count]
            room, data = room[count:], data[count:]
            if (unpaced := unpaced + count) >= _PIECE_BYTES:
                unpaced = 0
                yield
