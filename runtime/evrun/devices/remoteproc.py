"""Stops and starts the EV74, which ends the jobs of all its users."""

import contextlib
import os

from evrun.errors import Unavailable

_FOLDER = "/sys/class/remoteproc"
_NAME = b"ev74"  # its number varies, and the other one is the MLA


class Remoteproc:
    def __init__(self) -> None:
        """Finds out now, and not in the middle of a fault, whether a reset can work."""
        self._state = f"{_find()}/state"
        try:
            os.close(os.open(self._state, os.O_WRONLY))
        except OSError as error:
            raise Unavailable(
                f"--cvu-allow-reset: {self._state} cannot be written ({error.strerror}); let this "
                "user write it, or leave the flag out"
            ) from None

    def command(self, word: bytes) -> None:
        """`stop` or `start`. It blocks until that is done."""
        fd = os.open(self._state, os.O_WRONLY)
        try:
            os.write(fd, word)
        finally:
            os.close(fd)


def _find() -> str:
    with contextlib.suppress(FileNotFoundError):
        for entry in sorted(os.listdir(_FOLDER)):
            with open(os.open(f"{_FOLDER}/{entry}/name", os.O_RDONLY), "rb") as name:
                if name.read().strip() == _NAME:
                    return f"{_FOLDER}/{entry}"
    raise Unavailable(
        f"--cvu-allow-reset: nothing in {_FOLDER} is named {_NAME.decode()}; leave the flag out"
    )
