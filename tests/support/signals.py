"""Sends real signals to the main thread of the tests."""

import contextlib
import ctypes
import signal
import struct
import threading

import pytest

from tests.support.waiting import eventually_sync

libc = ctypes.CDLL(None)


@contextlib.contextmanager
def handling(number, handler):
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


@contextlib.contextmanager
def signal_when(condition, handler):
    def watch():
        eventually_sync(condition)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    with handling(signal.SIGUSR1, handler):
        (watcher := threading.Thread(target=watch)).start()
        try:
            yield
        finally:
            watcher.join()


@contextlib.contextmanager
def ctrl_c_when(condition):
    with signal_when(condition, signal.default_int_handler), pytest.raises(KeyboardInterrupt):
        yield


@contextlib.contextmanager
def kernel_timer(number):
    """Yields what sets it, in microseconds. Unlike a thread, it does not wait for the GIL."""
    timer, event = ctypes.c_void_p(), struct.pack("Pii48x", 0, number, 0)
    assert libc.timer_create(1, event, ctypes.byref(timer)) == 0

    def set_to(first, period):
        times = struct.pack("4l", 0, int(period * 1000), 0, int(first * 1000))
        assert libc.timer_settime(timer, 0, times, None) == 0

    try:
        yield set_to
    finally:
        libc.timer_delete(timer)
