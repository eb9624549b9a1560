"""Lets whoever runs a long admission pause it, or give it up, part of the way through."""

import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


class _Pacer(threading.local):
    on_checkpoint: Callable[[], None] | None = None


pacer = _Pacer()


def checkpoint() -> None:
    """Call this between the parts of a long computation. It may raise.

    Hold no lock here. On Python 3.11, a `cached_property` holds one that all instances share.
    """
    if on_checkpoint := pacer.on_checkpoint:
        on_checkpoint()


def paced(items: Iterable[T]) -> Iterable[T]:
    """For a loop whose length a request decides: there is a checkpoint before each item."""
    on_checkpoint = pacer.on_checkpoint
    return _with_checkpoints(items, on_checkpoint) if on_checkpoint else items


def _with_checkpoints(items: Iterable[T], on_checkpoint: Callable[[], None]) -> Iterator[T]:
    for item in items:
        on_checkpoint()
        yield item
