"""Orders in which tenants wait. Each change takes logarithmic time."""

import heapq
import itertools
from typing import Generic, TypeVar

T = TypeVar("T")

Rank = tuple[float, int]  # the second part keeps equals in the order that they came

_tickets = itertools.count()


def new_rank(key: float) -> Rank:
    return key, next(_tickets)


class Line(Generic[T]):
    """A heap from which any member can leave."""

    def __init__(self) -> None:
        self.members: dict[T, tuple[Rank, T]] = {}
        self._heap: list[tuple[Rank, T]] = []  # it also has the entries of some who have left

    def join(self, member: T, rank: Rank) -> None:
        """No two members may have the same rank."""
        if len(self._heap) > 2 * len(self.members) + 16:
            self._heap = sorted(self.members.values())
        entry = self.members[member] = rank, member
        heapq.heappush(self._heap, entry)

    def leave(self, member: T) -> None:
        self.members.pop(member, None)

    def first(self) -> T | None:
        heap = self._heap
        while heap:
            if self.members.get(member := heap[0][1]) is heap[0]:
                return member
            heapq.heappop(heap)
        return None


class Seat:
    """One member's account with one rota."""

    __slots__ = ("rank", "seconds")

    def __init__(self) -> None:
        self.seconds = 0.0  # in virtual time
        self.rank = new_rank(0)


class Rota(Line[T]):
    """Start-time fair queueing: the first has had the least time, and absence earns nothing."""

    def __init__(self, turn_seconds: float = 0) -> None:
        """A member keeps its rank until it has had `turn_seconds`."""
        super().__init__()
        self._turn_seconds = turn_seconds
        self._now = 0.0  # the virtual time of a member with an equal share, and of a new one

    def catch_up(self, seat: Seat) -> None:
        """Call it when a member returns after an absence."""
        seat.seconds = max(seat.seconds, self._now)
        seat.rank = new_rank(seat.seconds)

    def charge(self, seat: Seat, seconds: float) -> None:
        """For a member that is being served, and so is not in the line."""
        seat.seconds += seconds
        if seat.seconds >= seat.rank[0] + self._turn_seconds:
            seat.rank = new_rank(seat.seconds)
        least = seat.seconds
        if self.members and (first := self.first()):
            least = min(least, self.members[first][0][0])
        # It always moves, or a stream of new members would hold time still and starve an old one.
        self._now = max(least, self._now + seconds / (len(self.members) + 1))
