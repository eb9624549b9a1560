"""Finds the earlier work that a span must wait for, at a cost that does not grow with the queue.

Waiting for more work than need be is safe. So a span that has many others near it is not compared
with each. It waits for all of the buffer's earlier readers, or writers, and that takes one edge.
"""

from bisect import bisect_left, insort
from typing import Protocol

_MOST_COMPARED = 32
_MOST_BLOCKERS = 64  # past this, a piece of work waits for whole buffers
_MOST_LISTED = 1 << 14  # a longer list would be slow to insert into


class Node(Protocol):
    """A piece of work, or a gate."""

    blockers: int  # how many nodes it waits for
    dependents: list["Node"]


class Gate:
    """Stands for all the accesses to a buffer up to some moment, and opens when they have ended."""

    __slots__ = ("blockers", "dependents")

    def __init__(self) -> None:
        self.blockers = 0
        self.dependents: list[Node] = []


# Its start and end, its work's place in the order, its work, and what it is counted in.
Access = tuple[int, int, int, Node, "Accesses", Gate]


class Accesses:
    """The reads, or the writes, of one buffer that have not retired."""

    __slots__ = ("_gate", "_listed", "_longest", "_removals", "count")

    def __init__(self) -> None:
        self.count = 0
        self._gate = Gate()
        self._listed: list[Access] | None = []  # sorted; None once there have been too many
        self._longest = 0  # none of those is longer
        self._removals = 0  # since that was exact

    def make_wait(self, work: Node, start: int, end: int, found: set[Node], is_write: bool) -> None:
        """Makes work on these bytes wait for its conflicts. It already waits for those `found`."""
        if (listed := self._listed) is None:
            wait_for(self._gate, work, found)
            return
        first = bisect_left(listed, (start - self._longest + 1,))
        stop = bisect_left(listed, (end,), first)
        if first == stop:
            return
        if stop - first > _MOST_COMPARED or len(found) > _MOST_BLOCKERS:
            wait_for(self._gate, work, found)
            return
        kept = []
        for access in listed[first:stop]:
            if access[1] > start:
                wait_for(access[3], work, found)
            # Whoever conflicts with a span that this write covers will wait for this write.
            if access[0] < start or access[1] > end:
                kept.append(access)
        if is_write:
            listed[first:stop] = kept

    def add(self, start: int, end: int, number: int, work: Node) -> Access:
        gate = self._gate
        if gate.dependents:  # which must not wait for anything that came after them
            self._gate = later = Gate()
            later.blockers = 1
            gate.dependents.append(later)
            gate = later
        gate.blockers += 1
        self.count += 1
        access = start, end, number, work, self, gate
        if (listed := self._listed) is not None:
            insort(listed, access)
            if end - start > self._longest:
                self._longest = end - start
            if len(listed) > _MOST_LISTED:
                self._listed = None
        return access

    def remove(self, access: Access) -> Gate | None:
        """Returns the gate that this opens, if anything waits for that."""
        gate = access[5]
        gate.blockers -= 1
        self.count -= 1
        if not self.count:
            self._listed, self._longest, self._removals = [], 0, 0
            if self._gate.dependents or self._gate.blockers:  # it has yet to be dealt with
                self._gate = Gate()
        elif listed := self._listed:
            at = bisect_left(listed, access)
            if at < len(listed) and listed[at] == access:
                del listed[at]
            self._removals += 1
            if self._removals > len(listed):
                self._longest = max([other[1] - other[0] for other in listed], default=0)
                self._removals = 0
        return gate if gate.dependents and not gate.blockers else None


def wait_for(blocker: Node, work: Node, found: set[Node]) -> None:
    if blocker not in found:
        found.add(blocker)
        blocker.dependents.append(work)
        work.blockers += 1
