"""Stops and starts the EV74, which ends the jobs of all its users."""

import contextlib
import errno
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

    def stop(self) -> None:
        """It blocks, as `start` does. If it returns, the EV74 is known to have stopped."""
        self._write(b"stop")
        # The write also succeeds when it has only counted off one of several who started it.
        if (state := _read(self._state)) != b"offline":
            raise OSError(errno.EBUSY, f"it is still {state.decode(errors='replace')}")

    def start(self) -> None:
        self._write(b"start")

    def _write(self, word: bytes) -> None:
        fd = os.open(self._state, os.O_WRONLY)
        try:
            os.write(fd, word)
        finally:
            os.close(fd)


def _read(path: str) -> bytes:
    with open(os.open(path, os.O_RDONLY), "rb") as attribute:
        return attribute.read().strip()


def _find() -> str:
    with contextlib.suppress(FileNotFoundError):
        for entry in sorted(os.listdir(_FOLDER)):
            if _read(f"{_FOLDER}/{entry}/name") == _NAME:
                return f"{_FOLDER}/{entry}"
    raise Unavailable(
        f"--cvu-allow-reset: nothing in {_FOLDER} is named {_NAME.decode()}; leave the flag out"
    )
