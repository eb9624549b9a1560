"""The rules of a session's stream, which both ends follow whatever the transport.

Credits bound what is in flight. A payload travels as pieces that each fit in one message, and an
outbox batches frames (commands or replies) and their pieces into messages.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from evkernels.packing import Bytes
from evrun.errors import ResourceExhausted
from evrun.v1.session_pb2 import Command, Reply

PIECE_BYTES = 1 << 20
MAX_SESSION_MESSAGE = 2 * PIECE_BYTES

Payload = list[bytes]
OnReply = Callable[[Reply, Payload], None]
FrameT = TypeVar("FrameT", Command, Reply)

_LINGER_SECONDS = 0.0005  # the event loop rounds it up to one millisecond
_FRAMING_BYTES = 8  # the tags and lengths around a frame and its piece
_LARGEST_FRAME = MAX_SESSION_MESSAGE - _FRAMING_BYTES


@dataclass(slots=True)
class Credits:
    """How many commands, and how many bytes of payload, a session may have unanswered."""

    commands: int
    nbytes: int
    largest_command: int
    commands_held: int = 0
    bytes_held: int = 0

    def allow(self, nbytes: int) -> bool:
        """Whether a command may go now. Raises if it never could."""
        if nbytes > self.largest_command:
            raise ResourceExhausted(
                f"session_memory_bytes: one command moves {nbytes} bytes; the limit is "
                f"{self.largest_command}"
            )
        fits = not nbytes or not self.bytes_held or self.bytes_held + nbytes <= self.nbytes
        return fits and self.commands_held < self.commands

    def take(self, nbytes: int) -> None:
        self.commands_held += 1
        self.bytes_held += nbytes

    def give_back(self, nbytes: int) -> None:
        self.commands_held -= 1
        self.bytes_held -= nbytes


def gather(sources: Iterable[Bytes]) -> Payload:
    """The sources, back to back. Small ones share a piece, as each piece costs a frame.

    Any other piece is a view of its source.
    """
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
    return [b"".join(parts) if len(parts) > 1 else parts[0].data for parts in pieces]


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


class Outbox(Generic[FrameT]):
    """Holds one end's frames until the stream's only writer takes them."""

    def __init__(self) -> None:
        # A frame (None continues the last one's payload), its piece, the size of both, and what to
        # call once they are taken.
        self._entries: deque[tuple[FrameT | None, bytes, int, Callable[[], None] | None]] = deque()
        self._wakeup = asyncio.Event()
        self._closed = False
        self._discarding = False
        self._lingering: asyncio.TimerHandle | None = None

    def __len__(self) -> int:
        return len(self._entries)

    def put(
        self,
        frame: FrameT,
        payload: Sequence[bytes] = (),
        taken: Callable[[], None] | None = None,
        may_linger: bool = False,
    ) -> None:
        """A frame that `may_linger` waits up to a millisecond for others to share its message.

        One that no message could hold is refused here, as sending it would end the session.
        """
        if self._discarding:
            if taken:
                taken()
            return
        if payload:
            frame.payload_size = sum(map(len, payload))
        if (size := frame.ByteSize()) > _LARGEST_FRAME:
            raise ResourceExhausted(
                f"message size: without its tensors' bytes, this request takes {size} bytes, and "
                f"the limit is {MAX_SESSION_MESSAGE >> 20} MiB; split the graph, or shorten its "
                "lists"
            )
        if not payload:
            self._entries.append((frame, b"", size, taken))
        elif size + len(payload[0]) > _LARGEST_FRAME:
            payload = (b"", *payload)
        head: FrameT | None = frame
        for index, piece in enumerate(payload, 1):
            is_last = index == len(payload)
            self._entries.append((head, piece, size + len(piece), taken if is_last else None))
            head, size = None, 0
        if not may_linger:
            self._wakeup.set()
        elif not self._lingering:
            loop = asyncio.get_running_loop()
            self._lingering = loop.call_later(_LINGER_SECONDS, self._wakeup.set)

    def close(self) -> None:
        """Ends `wait` once everything has been taken."""
        self._closed = True
        self._wakeup.set()

    def discard(self) -> None:
        """Drops what is here and whatever comes, as if taken, once there is no stream for it."""
        self._discarding = True
        while self._entries:
            if taken := self._entries.popleft()[-1]:
                taken()

    async def wait(self) -> bool:
        """Whether there is something to take."""
        await self._wakeup.wait()
        return bool(self._entries)

    def take_entries(self) -> Iterator[tuple[FrameT | None, bytes]]:
        """Up to one message's worth of frames, and their pieces. None continues a payload."""
        size = 0
        while self._entries:
            frame, piece, cost, taken = self._entries[0]
            if size and size + cost > PIECE_BYTES:
                return
            size += cost + _FRAMING_BYTES
            self._entries.popleft()
            yield frame, piece
            if taken:
                taken()
        if not self._closed:
            self._wakeup.clear()
        if self._lingering:
            self._lingering.cancel()
            self._lingering = None
