"""A forked child inherits gRPC's state and our event loop, but none of their threads."""

import functools
import os

from evrun.errors import Unavailable


@functools.cache
def _first_user() -> int:
    return os.getpid()


def require_not_forked() -> None:
    if _first_user() != os.getpid():
        raise Unavailable(
            "this process was forked from one that had used evrun, and would hang; start it with "
            'multiprocessing.get_context("spawn")'
        )
