"""Reads a command's FILE."""

import contextlib
import os
from collections.abc import Iterator

from evrun.errors import InvalidRequest

_STDERR = 2


@contextlib.contextmanager
def reading_file() -> Iterator[None]:
    """Keeps a refusal to one line, which starts with the file's name."""
    try:
        with _decoders_silenced():
            yield
    except InvalidRequest as error:
        raise InvalidRequest("", error.reason) from None


@contextlib.contextmanager
def _decoders_silenced() -> Iterator[None]:
    """They write their own complaints straight to the descriptor."""
    with open(os.devnull, "wb") as nowhere:
        stderr = os.dup(_STDERR)
        try:
            os.dup2(nowhere.fileno(), _STDERR)
            yield
        finally:
            os.dup2(stderr, _STDERR)
            os.close(stderr)
