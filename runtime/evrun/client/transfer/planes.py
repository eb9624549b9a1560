"""Keeps the planes of frames on the device, so that each is sent once however many jobs read it.

A plane is an ordinary array, which is known by its identity. Each session has its own copies, so a
new session sends them again.
"""

import weakref
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evrun.client.transfer.arena import Arena
from evrun.wire.session_stream import Payload

Plane = NDArray[Any]

_MOST_ARENAS = 64

_planes: dict[int, weakref.ref[Plane]] = {}  # by id


class _Constant:
    """The base of an array that NumPy refuses to make writable."""

    __slots__ = ("__array_interface__", "_pixels")

    def __init__(self, pixels: Plane) -> None:
        interface = pixels.__array_interface__
        self.__array_interface__ = {**interface, "data": (interface["data"][0], True)}
        self._pixels = pixels


def as_constant(pixels: Plane) -> Plane:
    """A view that cannot be changed. The caller promises that nothing else changes `pixels`."""
    return np.asarray(_Constant(pixels))


def is_constant(plane: Plane) -> bool:
    return isinstance(plane.base, _Constant)


def register_plane(plane: object) -> None:
    """Says that several jobs may read this array. Any thread may call it."""
    if type(plane) is np.ndarray and plane.dtype == np.uint8 and (key := id(plane)) not in _planes:
        forget = _planes.pop  # which outlasts this module's names at exit
        _planes[key] = weakref.ref(plane, lambda _: forget(key, None))


def plane_of(data: object) -> Plane | None:
    """The registered plane that `data` is, or is a view of the whole of."""
    if not _planes or type(data) is not np.ndarray:
        return None
    if id(data) in _planes:
        return data
    base = data.base
    if base is not None and id(base) in _planes and _geometry(base) == _geometry(data):
        return base
    return None


def _geometry(array: Plane) -> object:
    return array.shape, array.strides, array.dtype


class KeptPlane(weakref.ref[Plane]):
    """Where a plane's copy is."""

    __slots__ = ("arena", "key", "offset", "sent")

    arena: Arena
    key: int
    offset: int
    sent: Payload | None  # its bytes, if they may have changed since


class KeptPlanes:
    """A session's copies. Each is a user of its arena, until its plane goes or it is evicted."""

    def __init__(self, most_bytes: int, give_back: Callable[[Arena], None]) -> None:
        self.most_bytes = most_bytes
        self._give_back = give_back
        self._kept: dict[int, KeptPlane] = {}  # least recently used first
        self._arenas = Counter[Arena]()
        self._nbytes = 0  # of those arenas
        self.collected = deque[KeptPlane]()  # a plane may go on any thread, and at any moment

    def find(self, plane: Plane) -> KeptPlane | None:
        kept = self._kept.get(key := id(plane))
        if kept is None or kept() is not plane or kept.arena.is_retired or kept.arena.is_reserved:
            return None
        self._kept[key] = self._kept.pop(key)
        return kept

    def add(self, plane: Plane, arena: Arena, offset: int, sent: Payload | None = None) -> None:
        self.forget(plane)
        if arena.size > self.most_bytes:
            return
        kept = KeptPlane(plane, self.collected.append)
        kept.key, kept.arena, kept.offset, kept.sent = id(plane), arena, offset, sent
        if arena not in self._arenas:
            self._nbytes += arena.size
        self._arenas[arena] += 1
        arena.users += 1
        self._kept[kept.key] = kept
        while self._nbytes > self.most_bytes or len(self._arenas) > _MOST_ARENAS:
            self._drop(next(iter(self._kept)))

    def forget(self, plane: Plane) -> None:
        if id(plane) in self._kept:
            self._drop(id(plane))

    def drop_collected(self) -> None:
        while self.collected:
            kept = self.collected.popleft()
            if self._kept.get(kept.key) is kept:
                self._drop(kept.key)

    def clear(self) -> bool:
        """Returns whether there were any."""
        keys = list(self._kept)
        for key in keys:
            self._drop(key)
        self.collected.clear()
        return bool(keys)

    def _drop(self, key: int) -> None:
        arena = self._kept.pop(key).arena
        self._arenas[arena] -= 1
        if not self._arenas[arena]:
            del self._arenas[arena]
            self._nbytes -= arena.size
        self._give_back(arena)
