"""Keeps one run of `evrun stream` from replacing another's output, or mixing with it."""

import contextlib
import fcntl
import io
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from evrun.cli.output_file import os_errors_refused, output_refusal
from evrun.cli.stream.flags import STDOUT

_FRAME_FILE = re.compile(r"\d{8,}\.(npy|bin|jpg)")
_EARLIER = "add --overwrite to replace them, or choose another name"


class FrameFolder:
    """One source's folder, which is this run's alone until it is closed."""

    def __init__(self, path: Path, flag: str, overwrite: bool) -> None:
        self._path, self._flag, self._overwrite = path, flag, overwrite
        self._cleared: set[str] = set()

    @contextlib.contextmanager
    def claimed(self) -> Iterator[Self]:
        path, flag = self._path, self._flag
        with contextlib.ExitStack() as cleanup:
            with os_errors_refused(path, flag):
                missing = [folder for folder in (path, *path.parents) if not folder.exists()]
                path.mkdir(parents=True, exist_ok=True)
                cleanup.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
                _lock(descriptor, path, flag)
                cleanup.callback(_remove_if_empty, missing)
                if not self._overwrite and any(self._frames()):
                    raise output_refusal(path, f"holds an earlier run's frames; {_EARLIER}", flag)
            yield self

    def path_of(self, frame_id: int, extension: str) -> Path:
        """The first tensor removes all earlier tensors, and the first preview all previews."""
        if extension not in self._cleared:
            self._cleared.add(extension)
            with os_errors_refused(self._path, self._flag):
                for earlier in list(self._frames()):
                    if (earlier.suffix == ".jpg") == (extension == "jpg"):
                        earlier.unlink()
        return self._path / f"{frame_id:08}.{extension}"

    def _frames(self) -> Iterator[Path]:
        return (path for path in self._path.iterdir() if _FRAME_FILE.fullmatch(path.name))


class LineFile:
    """A regular file is this run's alone until it is closed. Pipes and devices keep nothing."""

    def __init__(self, path: Path, flag: str, overwrite: bool) -> None:
        self._path, self._flag, self._overwrite = path, flag, overwrite
        self._file: io.FileIO | None = None
        self._has_lines = False

    @contextlib.contextmanager
    def claimed(self) -> Iterator[Self]:
        path, flag = self._path, self._flag
        try:
            with os_errors_refused(path, flag):
                is_new = path != STDOUT and not path.exists()
                if is_new or (path != STDOUT and path.is_file()):
                    self._file = io.FileIO(path, "a")
                    _lock(self._file.fileno(), path, flag)
                    if not self._overwrite and path.stat().st_size:
                        raise output_refusal(path, f"already holds lines; {_EARLIER}", flag)
            try:
                yield self
            finally:
                if is_new and not self._has_lines:
                    with contextlib.suppress(OSError):
                        path.resolve().unlink()
        finally:
            if self._file:
                self._file.close()

    def write(self, line: str) -> None:
        """It blocks. Unbuffered: a reader gets each line at once, and no lock is held at exit."""
        is_stdout = self._path == STDOUT
        with contextlib.nullcontext() if is_stdout else os_errors_refused(self._path, self._flag):
            if not self._file:  # not sooner, because opening a pipe waits for its reader
                self._file = io.FileIO(
                    os.dup(sys.stdout.fileno()) if is_stdout else self._path, "w"
                )
            elif not self._has_lines:
                self._file.truncate(0)
            self._has_lines = True
            rest = f"{line}\n".encode()
            while rest:
                rest = rest[self._file.write(rest) or 0 :]


def _lock(descriptor: int, path: Path, flag: str) -> None:
    """A run that has yet to write leaves nothing else to see. The lock ends with its process."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed it since it was opened.
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            return
    except (BlockingIOError, FileNotFoundError):
        pass
    raise output_refusal(path, "is in use by another run; choose another name", flag)


def _remove_if_empty(folders: list[Path]) -> None:
    with contextlib.suppress(OSError):
        for folder in folders:
            folder.rmdir()
