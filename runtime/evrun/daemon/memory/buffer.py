"""Buffers, their leases and views of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from evkernels.packing import Bytes
from evkernels.spec import TensorSpec, has_holes
from evrun.daemon.memory.accesses import Accesses
from evrun.daemon.memory.block import Block
from evrun.daemon.memory.budget import Account, Charge
from evrun.daemon.memory.validity import Footprint, StridedFootprint, Validity


@dataclass(slots=True)
class Usage:
    owned_bytes: int = 0  # by anyone, staging included
    staging_bytes: int = 0
    leased_bytes: int = 0
    quarantined_bytes: int = 0


class Buffer:
    """A block in use. It goes back to the allocator once it has no owner and no lease."""

    __slots__ = (
        "_give_back",
        "_leases",
        "_owners",
        "_usage",
        "account",
        "block",
        "is_staging",
        "reads",
        "size",
        "validity",
        "writes",
    )

    def __init__(
        self,
        block: Block,
        size: int,
        account: Account,
        usage: Usage,
        give_back: Callable[[], None],
        record: Charge | None = None,
    ) -> None:
        """A client's own buffer has a `record`, which pays for what it takes on the heap."""
        self.account = account
        self.block = block
        self.size = size
        self._usage = usage
        self.validity = Validity(record)
        self.reads, self.writes = Accesses(), Accesses()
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


def lease(buffers: Iterable[Buffer]) -> None:
    """Keeps buffers from being reused, whatever their owner does, until `end_leases`."""
    for buffer in buffers:
        if not buffer._leases:
            buffer._usage.leased_bytes += buffer.block.size
        buffer._leases += 1


def end_leases(buffers: Iterable[Buffer]) -> None:
    for buffer in buffers:
        buffer._leases -= 1
        if not buffer._leases:
            buffer._usage.leased_bytes -= buffer.block.size
            if not buffer._owners:
                buffer._give_back()


class Leases:
    """A lease of each of these buffers."""

    __slots__ = ("buffers",)

    def __init__(self, buffers: Iterable[Buffer]) -> None:
        self.buffers = list(buffers)
        lease(self.buffers)

    def release_one(self) -> None:
        end_leases([self.buffers.pop()])

    def release(self) -> None:
        buffers, self.buffers = self.buffers, []
        end_leases(buffers)


class View(NamedTuple):
    """A span of bytes inside a buffer."""

    buffer: Buffer
    offset: int
    size: int
    footprint: Footprint = None

    @property
    def end(self) -> int:
        return self.offset + self.size

    def holding(self, spec: TensorSpec) -> "View":
        """The tensor that starts where this does. It must fit."""
        footprint = StridedFootprint(self.offset, spec) if has_holes(spec) else None
        return View(self.buffer, self.offset, spec.nbytes, footprint)

    def overlaps(self, other: "View") -> bool:
        buffer, offset, size, _ = other
        return self.buffer is buffer and (
            max(self.offset, offset) < min(self.offset + self.size, offset + size)
        )

    def cpu_bytes(self) -> Bytes:
        return self.buffer.block.cpu_bytes(self.offset, self.size)
