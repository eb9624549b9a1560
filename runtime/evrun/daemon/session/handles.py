"""A session's table of buffers or plans."""

import secrets
from typing import Generic, TypeVar

from evrun.errors import InvalidRequest, ResourceExhausted

T = TypeVar("T")


class Handles(Generic[T]):
    """Handles are random, so one from another session or an earlier daemon matches nothing."""

    def __init__(self, kind: str, limit: int) -> None:
        self.items: dict[int, T] = {}
        self._kind = kind
        self._limit = limit

    def require_room(self) -> None:
        if len(self.items) >= self._limit:
            raise ResourceExhausted(
                f"session_{self._kind}s: this session already has {self._limit}; free some"
            )

    def add(self, item: T) -> int:
        handle = secrets.randbits(64) | 1
        self.items[handle] = item
        return handle

    def get(self, handle: int, field: str) -> T:
        if handle not in self.items:
            raise InvalidRequest(
                field, f"this session has no {self._kind} {handle:#x}; it may have been freed"
            )
        return self.items[handle]
