"""Lets whoever runs a long admission pause it, or give it up, part of the way through."""

import threading
from collections.abc import Callable


class _Pacer(threading.local):
    on_checkpoint: Callable[[], None] | None = None


pacer = _Pacer()


def checkpoint() -> None:
    """Call this in each loop whose length a request decides. It may raise."""
    if on_checkpoint := pacer.on_checkpoint:
        on_checkpoint()
