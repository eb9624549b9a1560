"""A payload is a list of pieces, each small enough for one message."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from evkernels.packing import Bytes

PIECE_BYTES = 1 << 20
MAX_SESSION_MESSAGE = 2 * PIECE_BYTES

Payload = list[bytes]


def gather(sources: Iterable[Bytes]) -> Payload:
    """Copies the sources, back to back. Small ones share a piece, as each piece costs a frame."""
    pieces: list[list[Any]] = []
    room = 0
    for source in sources:
        for start in range(0, len(source), PIECE_BYTES):
            part = source[start : start + PIECE_BYTES]
            if len(part) > room:
                pieces.append([])
                room = PIECE_BYTES
            pieces[-1].append(part)
            room -= len(part)
    return [b"".join(parts) for parts in pieces]


def scatter(payload: Iterable[bytes | memoryview | Bytes], destinations: Sequence[Bytes]) -> None:
    """Fills the destinations in turn. Together they are as long as the payload."""
    remaining = iter(destinations)
    room = np.empty(0, np.uint8)
    for piece in payload:
        data = np.frombuffer(piece, np.uint8)
        while len(data):
            while not len(room):
                room = next(remaining)
            count = min(len(data), len(room))
            room[:count] = data[:count]
            room, data = room[count:], data[count:]
