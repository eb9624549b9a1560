"""Buffers, their leases and views of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from evkernels.packing import Bytes
from evrun.memory.block import Block
from evrun.memory.validity import Validity


@dataclass(slots=True)
class Usage:
    allocated_bytes: int = 0
    leased_bytes: int = 0
    pooled_bytes: int = 0


class Buffer:
    """A block with an owner. It returns once it is freed and its last lease has ended."""

    __slots__ = ("_freed", "_give_back", "_leases", "_usage", "block", "size", "validity")

    def __init__(self, block: Block, size: int, usage: Usage, give_back: Callable[[], None]):
        self.block = block
        self.size = size
        self.validity = Validity()
        self._usage = usage
        self._give_back = give_back
        self._leases = 0
        self._freed = False

    def free(self) -> None:
        if not self._freed:
            self._freed = True
            if not self._leases:
                self._give_back()

    def _lease(self) -> None:
        self._leases += 1
        if self._leases == 1:
            self._usage.leased_bytes += self.block.size

    def _end_lease(self) -> None:
        self._leases -= 1
        if not self._leases:
            self._usage.leased_bytes -= self.block.size
            if self._freed:
                self._give_back()


class Leases:
    """Keeps buffers from being reused, whatever their owner does."""

    __slots__ = ("_buffers",)

    def __init__(self, buffers: Iterable[Buffer] = ()) -> None:
        self._buffers: list[Buffer] = []
        for buffer in buffers:
            self.add(buffer)

    def add(self, buffer: Buffer) -> None:
        buffer._lease()
        self._buffers.append(buffer)

    def release(self) -> None:
        while self._buffers:
            self._buffers.pop()._end_lease()


class View(NamedTuple):
    """A span that lies inside its buffer."""

    buffer: Buffer
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size

    def overlaps(self, other: "View") -> bool:
        return self.buffer is other.buffer and (
            max(self.offset, other.offset) < min(self.end, other.end)
        )

    def without(self, other: "View") -> list["View"]:
        if not self.overlaps(other):
            return [self]
        ends = ((self.offset, other.offset), (other.end, self.end))
        return [View(self.buffer, start, end - start) for start, end in ends if start < end]

    def cpu_bytes(self) -> Bytes:
        return self.buffer.block.cpu_bytes(self.offset, self.size)
