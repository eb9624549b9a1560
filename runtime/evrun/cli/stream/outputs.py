"""What `evrun stream` computes for a frame, and the files that it goes to.

A run locks its outputs, so that it neither replaces another run's nor mixes with them.
"""

import asyncio
import contextlib
import dataclasses
import fcntl
import io
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evkernels.layouts import MlaTiled
from evrun import ops
from evrun.cli.common.files import OutputPath
from evrun.cli.common.model_flags import ModelFlags
from evrun.cli.stream.flags import STDOUT, OutputFlags
from evrun.client.client import Client
from evrun.media import Frame, Geometry, Ready, Source

_BAND_ROWS = 256
_FRAME_FILE = re.compile(r"\d{8,}\.(npy|bin|jpg)")
_ADVICE = "add --overwrite to replace them, or choose another name"


class ProcessedFrame(NamedTuple):
    ready: Ready[Geometry]
    preview: Ready[Geometry] | None
    counts: NDArray[np.int32] | None


class StreamOutputs:
    def __init__(self, flags: OutputFlags, model: ModelFlags, sources: Sequence[Source]) -> None:
        self._flags, self._sources = flags, sources
        self._model, self._picture = model.model(), model.picture()
        self._folders: dict[tuple[str, str], _FrameFolder] = {}  # by flag and source
        self._lines: _LineFile | None = None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Refuses outputs that this run may not write. Those that stay empty are removed again."""
        flags, by_path = self._flags, dict[str, _FrameFolder]()
        inputs = {os.path.dirname(os.path.realpath(source.location)) for source in self._sources}
        with contextlib.ExitStack() as locks:
            for flag, root in flags.folders().items():
                for place, source in enumerate(self._sources):
                    folder = _FrameFolder(root / _folder_name(place, source.name), flag)
                    if (real := os.path.realpath(folder.path)) in inputs:
                        raise folder.refusal("holds a source; choose another folder")
                    if real not in by_path:  # the two flags may name one folder
                        by_path[real] = locks.enter_context(folder.locked(flags.overwrite))
                    self._folders[flag, source.name] = by_path[real]
            if flags.histograms:
                lines = _LineFile(flags.histograms, "--histograms")
                self._lines = locks.enter_context(lines.locked(flags.overwrite))
            yield

    async def compute(self, client: Client, frame: Frame) -> ProcessedFrame:
        ready, preview, counts = await self._model.preprocess(client, frame), None, None
        if self._flags.previews and frame.id % self._flags.every == 0:
            preview = await self._picture.preprocess(client, frame)
        if self._flags.histograms:
            is_colour = frame.planes[0].shape[-1] == 3
            gray = await asyncio.to_thread(_luma_of, frame) if is_colour else frame.planes[0]
            counts = np.asarray((await client.run(ops.Histogram(), gray))["counts"])
        return ProcessedFrame(ready, preview, counts)

    def write(self, frame: Frame, processed: ProcessedFrame) -> None:
        """It blocks. An earlier run's output stays until there is a frame to replace it."""
        ready, preview, counts = processed
        if self._flags.tensors and frame.id % self._flags.every == 0:
            extension = "bin" if isinstance(self._model.layout, MlaTiled) else "npy"
            path = self._folders["--tensors", frame.source].path_of(frame.id, extension)
            OutputPath(path, "--tensors").write_tensor(ready.tensor)
        if preview:
            path = self._folders["--previews", frame.source].path_of(frame.id, "jpg")
            OutputPath(path, "--previews").write_tensor(preview.tensor)
        if self._lines and counts is not None:
            self._lines.write(_histogram_line(frame, ready.geometry, counts))


class _FrameFolder(OutputPath):
    """The folder for one source's tensors and previews."""

    @contextlib.contextmanager
    def locked(self, overwrite: bool) -> Iterator[Self]:
        self._cleared: set[str] = set()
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

    def path_of(self, frame_id: int, extension: str) -> Path:
        """The first tensor removes all earlier tensors, and the first preview all previews."""
        if extension not in self._cleared:
            self._cleared.add(extension)
            with self.refusing_os_errors():
                for earlier in self._frames():
                    if (earlier.suffix == ".jpg") == (extension == "jpg"):
                        earlier.unlink()
        return self.path / f"{frame_id:08}.{extension}"

    def _frames(self) -> list[Path]:
        return [path for path in self.path.iterdir() if _FRAME_FILE.fullmatch(path.name)]


class _LineFile(OutputPath):
    """Only a regular file is locked, because pipes and devices keep nothing."""

    _file: io.FileIO | None = None
    _has_lines = False

    @contextlib.contextmanager
    def locked(self, overwrite: bool) -> Iterator[Self]:
        try:
            with self.refusing_os_errors():
                is_new = self.path != STDOUT and not self.path.exists()
                if is_new or (self.path != STDOUT and self.path.is_file()):
                    self._file = io.FileIO(self.path, "a")
                    _lock(self._file.fileno(), self)
                    if not overwrite and self.path.stat().st_size:
                        raise self.refusal(f"already holds lines; {_ADVICE}")
            try:
                yield self
            finally:
                if is_new and not self._has_lines:
                    with contextlib.suppress(OSError):
                        self.path.resolve().unlink()
        finally:
            if self._file:
                self._file.close()

    def write(self, line: str) -> None:
        """It blocks. Unbuffered: a reader gets each line at once, and no lock is held at exit."""
        is_stdout = self.path == STDOUT
        with contextlib.nullcontext() if is_stdout else self.refusing_os_errors():
            if not self._file:  # not sooner, because opening a pipe waits for its reader
                self._file = io.FileIO(os.dup(sys.stdout.fileno()) if is_stdout else self.path, "w")
            elif not self._has_lines:
                self._file.truncate(0)
            self._has_lines = True
            rest = f"{line}\n".encode()
            while rest:
                rest = rest[self._file.write(rest) or 0 :]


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


def _luma_of(frame: Frame) -> NDArray[np.uint8]:
    """BT.601 luma, made in bands of rows because Pillow copies what it is given."""
    (pixels,) = frame.planes
    rgb = pixels[..., ::-1] if frame.format == "bgr" else pixels
    bands = (Image.fromarray(rgb[top : top + _BAND_ROWS]) for top in range(0, len(rgb), _BAND_ROWS))
    return np.concatenate([band.convert("L") for band in bands])[..., None]


def _folder_name(place: int, source: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+", Path(source.partition("?")[0]).stem)
    return "-".join([str(place), *words])[:60]


def _histogram_line(frame: Frame, geometry: Geometry, counts: NDArray[np.int32]) -> str:
    fields = ("source", "id", "pts", "size", "format", "color_matrix", "discontinuity")
    report = {name: getattr(frame, name) for name in fields}
    destination = dataclasses.asdict(geometry.destination)
    return json.dumps({**report, "destination": destination, "counts": counts.tolist()})
