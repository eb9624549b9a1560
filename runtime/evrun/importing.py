"""Makes the slow imports of a start-up quicker, and safe to interrupt."""

import contextlib
import ctypes
import gc
import os
import signal
import sys
from collections.abc import Callable, Iterator

from evrun.sigaction import ACTION_BYTES, sigaction


@contextlib.contextmanager
def interrupts_held() -> Iterator[None]:
    """Puts off the `KeyboardInterrupt` of a first Ctrl-C until the block ends.

    In an import, it can be lost, become another error, or leave NumPy unable to load again.
    """

    def let_the_next_through(*_: object) -> None:
        _handle_ctrl_c(signal.default_int_handler)

    is_held = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    try:
        if is_held:
            _handle_ctrl_c(let_the_next_through)
    except ValueError:  # not the main thread, which `threading` may be wrong about
        is_held = False
    try:
        yield
    finally:
        if is_held and _handle_ctrl_c(signal.default_int_handler) is not let_the_next_through:
            raise KeyboardInterrupt from None


def _handle_ctrl_c(handler: Callable[..., object]) -> object:
    """Changes only the Python handler, and returns the earlier one."""
    sigaction(signal.SIGINT, None, action := ctypes.create_string_buffer(ACTION_BYTES))
    earlier = signal.signal(signal.SIGINT, handler)
    sigaction(signal.SIGINT, action, None)
    return earlier


@contextlib.contextmanager
def own_process_imports() -> Iterator[None]:
    """For a command or a daemon. The SDK must not change its program's BLAS or collector."""
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the others would spin as NumPy loads
    gc.disable()  # imports make many objects, and little garbage
    try:
        with interrupts_held():
            yield
    finally:
        gc.enable()


@contextlib.contextmanager
def without_rich() -> Iterator[None]:
    """Keeps structlog from loading Rich and Pygments, for tracebacks that no daemon prints."""
    hides = "rich" not in sys.modules
    if hides:
        sys.modules["rich"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if hides:
            del sys.modules["rich"]
