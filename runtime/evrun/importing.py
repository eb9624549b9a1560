"""Makes the slow imports of a start-up quicker, and safe to interrupt."""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def interrupts_held() -> Iterator[None]:
    """Puts off the `KeyboardInterrupt` of a first Ctrl-C until the block ends.

    In an import, it can be lost, become another error, or leave NumPy unable to load again.
    """
    if (
        threading.current_thread() is not threading.main_thread()
        or signal.getsignal(signal.SIGINT) is not signal.default_int_handler
    ):
        yield
        return

    def let_the_next_through(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, let_the_next_through)
    try:
        yield
    finally:
        if signal.signal(signal.SIGINT, signal.default_int_handler) is not let_the_next_through:
            raise KeyboardInterrupt from None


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
