"""A cache that all tenants share, where one that adds too much evicts only its own entries."""

import weakref
from collections import OrderedDict
from typing import Generic, NamedTuple, TypeVar

from evrun.daemon.executor.tenant import Tenant

T = TypeVar("T")


class _Owner:
    __slots__ = ("nbytes", "tenant")

    def __init__(self, tenant: Tenant) -> None:
        self.tenant = weakref.ref(tenant)
        self.nbytes = 0


class _Entry(NamedTuple, Generic[T]):
    value: T
    nbytes: int
    owner: _Owner


class FairCache(Generic[T]):
    """Evicts the least recently used entries of tenants that have left, or are over their part."""

    def __init__(self, capacity: int) -> None:
        self.nbytes = 0
        self._capacity = capacity
        self._entries = OrderedDict[bytes, _Entry[T]]()
        self._owners = weakref.WeakKeyDictionary[Tenant, _Owner]()

    def get(self, key: bytes) -> T | None:
        if not (entry := self._entries.get(key)):
            return None
        self._entries.move_to_end(key)
        return entry.value

    def add(self, key: bytes, value: T, nbytes: int, tenant: Tenant) -> None:
        """Does nothing if the key is there already, or the value would take over half the room."""
        if key in self._entries or nbytes > self._capacity // 2:
            return
        owner = self._owners.setdefault(tenant, _Owner(tenant))
        self._entries[key] = _Entry(value, nbytes, owner)
        owner.nbytes += nbytes
        self.nbytes += nbytes
        if self.nbytes > self._capacity:
            self._evict()

    def _evict(self) -> None:
        part, evicted = self._fair_part(), []
        for key, (_, nbytes, owner) in self._entries.items():
            if owner.nbytes > part or not owner.tenant():
                evicted.append(key)
                owner.nbytes -= nbytes
                self.nbytes -= nbytes
                if self.nbytes <= self._capacity:
                    break
        for key in evicted:
            del self._entries[key]

    def _fair_part(self) -> int:
        """The most that each may keep, when what the smaller ones leave is shared by the rest."""
        room, held = self._capacity, sorted([owner.nbytes for owner in self._owners.values()])
        for index, nbytes in enumerate(held):
            if nbytes > (part := room // (len(held) - index)):
                return part
            room -= nbytes
        return self._capacity
