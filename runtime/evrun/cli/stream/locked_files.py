"""A run locks its outputs, so that it neither replaces another run's nor mixes with them."""

import contextlib
import fcntl
import io
import os
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL import Image

from evrun.cli.common.files import OutputPath
from evrun.cli.stream.flags import STDOUT
from evrun.client.tensor import Tensor

if TYPE_CHECKING:
    from evrun.media.video.encoding import VideoWriter

_FRAME_FILE = re.compile(r"\d{8,}(\..+)?\.(npy|bin|jpg)", re.DOTALL)
_ADVICE = "add --overwrite to replace them, or choose another name"


class FrameFolder(OutputPath):
    """The folder for one source's tensors and previews."""

    @contextlib.contextmanager
    def locked(self, overwrite: bool) -> Iterator[Self]:
        self._cleared: set[bool] = set()  # whether previews or tensors
        with contextlib.ExitStack() as cleanup:
            with self.refusing_os_errors():
                missing = [path for path in (self.path, *self.path.parents) if not path.exists()]
                self.path.mkdir(parents=True, exist_ok=True)
                cleanup.callback(os.close, descriptor := os.open(self.path, os.O_RDONLY))
                _lock(descriptor, self)
                cleanup.callback(_remove_if_empty, missing)
                if not overwrite and self._frames():
                    raise self.refusal(f"holds an earlier run's frames; {_ADVICE}")
            yield self

    def path_of(self, stem: str, extension: str) -> Path:
        """The first tensor removes all earlier tensors, and the first preview all previews."""
        if (is_preview := extension == "jpg") not in self._cleared:
            self._cleared.add(is_preview)
            with self.refusing_os_errors():
                for earlier in self._frames():
                    if (earlier.suffix == ".jpg") == is_preview:
                        earlier.unlink()
        return self.path / f"{stem}.{extension}"

    def _frames(self) -> list[Path]:
        return [path for path in self.path.iterdir() if _FRAME_FILE.fullmatch(path.name)]


class _LockedFile(OutputPath):
    """Only a regular file is locked, because pipes and devices keep nothing."""

    _file: io.FileIO | None = None
    _has_data = False
    _CONTENT: str

    @contextlib.contextmanager
    def locked(self, overwrite: bool) -> Iterator[Self]:
        try:
            with self.refusing_os_errors():
                is_new = self.path != STDOUT and not self.path.exists()
                if is_new or (self.path != STDOUT and self.path.is_file()):
                    self._file = io.FileIO(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o666), "w")
                    _lock(self._file.fileno(), self)
                    if not overwrite and self.path.stat().st_size:
                        raise self.refusal(f"already holds {self._CONTENT}; {_ADVICE}")
            try:
                yield self
            finally:
                if is_new and not self._has_data:
                    with contextlib.suppress(OSError):
                        self.path.resolve().unlink()
        finally:
            if self._file:
                self._file.close()

    def _opened(self) -> io.FileIO:
        """Unbuffered: a reader gets each write at once, and no lock is held at exit."""
        if not self._file:  # not sooner, because opening a pipe waits for its reader
            is_stdout = self.path == STDOUT
            self._file = io.FileIO(os.dup(sys.stdout.fileno()) if is_stdout else self.path, "w")
        elif not self._has_data:
            self._file.truncate(0)
        self._has_data = True
        return self._file


class LineFile(_LockedFile):
    _CONTENT = "lines"

    def write(self, line: str) -> None:
        with contextlib.nullcontext() if self.path == STDOUT else self.refusing_os_errors():
            file, rest = self._opened(), f"{line}\n".encode()
            while rest:
                rest = rest[file.write(rest) or 0 :]


class VideoFile(_LockedFile):
    _CONTENT = "frames"

    @contextlib.contextmanager
    def locked(self, overwrite: bool) -> Iterator[Self]:
        self._writer: VideoWriter | None = None
        self._writing = threading.Lock()  # a stopped run may not have waited for its last frame
        if self.path.exists() and not self.path.is_file():
            raise self.refusal("is not a regular file; choose another name")
        with super().locked(overwrite):
            try:
                yield self
            finally:
                with self._writing, self.refusing_os_errors():
                    if self._writer:
                        self._writer.close()

    def write(self, preview: Tensor | bytes, seconds: float) -> None:
        from evrun.media.video.encoding import VideoWriter

        picture: Image.Image
        if isinstance(preview, bytes):
            picture = Image.open(io.BytesIO(preview))
        else:
            picture = Image.fromarray(np.asarray(preview))
        with self._writing, self.refusing_os_errors():
            self._writer = self._writer or VideoWriter(self._opened(), picture.size)
            self._writer.add(picture, seconds)


def _lock(descriptor: int, output: OutputPath) -> None:
    """Only the lock shows a run that has not written yet. It ends with its process."""
    with contextlib.suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed it since it was opened.
        if os.path.samestat(os.fstat(descriptor), output.path.stat()):
            return
    raise output.refusal("is in use by another run; choose another name")


def _remove_if_empty(folders: list[Path]) -> None:
    with contextlib.suppress(OSError):
        for folder in folders:
            folder.rmdir()
