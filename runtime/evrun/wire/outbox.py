"""Batches one end's commands or replies into messages, for the stream's only writer."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, Protocol, TypeVar

from evrun.v1.session_pb2 import Command, Reply
from evrun.wire.payload import PIECE_BYTES

FrameT = TypeVar("FrameT", Command, Reply)

_LINGER_SECONDS = 0.0005  # the event loop rounds it up to one millisecond


class Frames(Protocol[FrameT]):
    """A message's repeated field."""

    def add(self) -> FrameT: ...

    def append(self, frame: FrameT, /) -> None: ...

    def __getitem__(self, index: int, /) -> FrameT: ...


class Outbox(Generic[FrameT]):
    def __init__(self) -> None:
        # A frame (None continues the last one's payload), its piece, and what to call once taken.
        self._entries: deque[tuple[FrameT | None, bytes, Callable[[], None] | None]] = deque()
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
        """A frame that `may_linger` waits up to a millisecond for others to share its message."""
        if self._discarding:
            return
        if payload:
            frame.payload_size = sum(map(len, payload))
        pieces = payload or (b"",)
        for index, piece in enumerate(pieces, 1):
            self._entries.append(
                (frame if index == 1 else None, piece, taken if index == len(pieces) else None)
            )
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
        """Drops what is here and whatever comes, once there is no stream to take it."""
        self._discarding = True
        self._entries.clear()

    async def wait(self) -> bool:
        """Whether there is something to take."""
        await self._wakeup.wait()
        return bool(self._entries)

    def take(self, frames: Frames[FrameT]) -> None:
        """Moves whatever is ready, up to one message's worth, into `frames`."""
        size = 0
        while self._entries:
            frame, piece, taken = self._entries[0]
            cost = len(piece) + (frame.ByteSize() if frame is not None else 0)
            if size and size + cost > PIECE_BYTES:
                return
            size += cost
            self._entries.popleft()
            if frame is None:
                frames.add().payload = piece
            else:
                frames.append(frame)
                if piece:
                    frames[-1].payload = piece
            if taken:
                taken()
        if not self._closed:
            self._wakeup.clear()
        if self._lingering:
            self._lingering.cancel()
            self._lingering = None
