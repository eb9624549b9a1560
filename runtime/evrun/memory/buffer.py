"""Buffers, their leases and views of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from evkernels.packing import Bytes
from evrun.memory.block import Block
from evrun.memory.validity import Validity


@dataclass(slots=True)
class Usage:
    owned_bytes: int = 0  # by anyone, staging included
    staging_bytes: int = 0
    leased_bytes: int = 0
    quarantined_bytes: int = 0


class Buffer:
    """A block with owners. It returns once they have freed it and its last lease has ended."""

    __slots__ = (
        "_give_back",
        "_leases",
        "_owners",
        "_usage",
        "block",
        "is_staging",
        "size",
        "validity",
    )

    def __init__(self, block: Block, size: int, usage: Usage, give_back: Callable[[], None]):
        self.block = block
        self.size = size
        self._usage = usage
        self.validity = Validity()
        self.is_staging = False  # if so, its client keeps the order and knows what is valid
        self._give_back = give_back
        self._leases = 0
        self._owners = 1

    def retain(self) -> None:
        """Adds an owner to a buffer that has not yet returned."""
        self._owners += 1

    def free(self) -> None:
        self._owners -= 1
        if not self._owners and not self._leases:
            self._give_back()


class Leases:
    """Keeps buffers from being reused, whatever their owner does."""

    __slots__ = ("buffers",)

    def __init__(self, buffers: Iterable[Buffer] = ()) -> None:
        self.buffers: list[Buffer] = []
        for buffer in buffers:
            self.add(buffer)

    def add(self, buffer: Buffer) -> None:
        if not buffer._leases:
            buffer._usage.leased_bytes += buffer.block.size
        buffer._leases += 1
        self.buffers.append(buffer)

    def release(self) -> None:
        buffers, self.buffers = self.buffers, []
        for buffer in buffers:
            buffer._leases -= 1
            if not buffer._leases:
                buffer._usage.leased_bytes -= buffer.block.size
                if not buffer._owners:
                    buffer._give_back()


class View(NamedTuple):
    """A span that lies inside its buffer."""

    buffer: Buffer
    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size

    def overlaps(self, other: "View") -> bool:
        buffer, offset, size = other
        return self.buffer is buffer and (
            max(self.offset, offset) < min(self.offset + self.size, offset + size)
        )

    def without(self, other: "View") -> list["View"]:
        if not self.overlaps(other):
            return [self]
        ends = ((self.offset, other.offset), (other.end, self.end))
        return [View(self.buffer, start, end - start) for start, end in ends if start < end]

    def cpu_bytes(self) -> Bytes:
        return self.buffer.block.cpu_bytes(self.offset, self.size)
