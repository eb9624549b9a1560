"""Buffers without memory, and a count of the work that code does with them."""

import contextlib
import sys
from types import SimpleNamespace

from evrun.daemon.memory.buffer import Buffer, Usage


def bare_buffer(account=None, needs_sync=False):
    block = SimpleNamespace(size=1 << 30, needs_sync=needs_sync, writable=True, foreign_heap=None)
    return Buffer(block, block.size, account, Usage(), lambda: None)


def finish(steps):
    """The result of a generator that yields only to offer pauses."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return stop.value


@contextlib.contextmanager
def counting_lines():
    """Counts the lines of Python that run in the block, each turn of a comprehension included."""
    count, before = SimpleNamespace(lines=0), sys.gettrace()

    def trace(*_):
        count.lines += 1
        return trace

    sys.settrace(trace)
    try:
        yield count
    finally:
        sys.settrace(before)
