"""The files that `evrun stream` writes.

A run locks its outputs, so that it neither replaces another run's nor mixes with them.
"""

import contextlib
import dataclasses
import fcntl
import io
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from evkernels.layouts import MlaTiled
from evrun.cli.common.files import OutputPath
from evrun.cli.stream.flags import STDOUT, OutputFlags
from evrun.cli.stream.inputs import Inputs, Photograph
from evrun.cli.stream.recipes import Products
from evrun.client.jobs import Result
from evrun.client.tensor import Tensor
from evrun.media import Geometry
from evrun.ops import ColorMatrix, InputFormat
from evrun.pipelines.observation import Observation

_FRAME_FILE = re.compile(r"\d{8,}(\..+)?\.(npy|bin|jpg)", re.DOTALL)
_MOST_STEM_BYTES = 150  # a file's name has 255, for the id and a stage's name too
_ADVICE = "add --overwrite to replace them, or choose another name"
# A daemon calls a photograph gray if it has no colour, and gives it no time.
_OF_PHOTOGRAPH = {"pts": 0.0, "format": InputFormat.RGB, "color_matrix": ColorMatrix.BT601_FULL}


class StreamOutputs:
    def __init__(self, flags: OutputFlags, inputs: Inputs) -> None:
        self._flags, self._inputs = flags, inputs
        self._folders: dict[tuple[str, str], _FrameFolder] = {}  # by flag and source
        self._lines: dict[str, _LineFile] = {}  # by flag

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Refuses outputs that this run may not write. Those that stay empty are removed again."""
        flags, by_path = self._flags, dict[str, _FrameFolder]()
        paths = self._inputs.paths if flags.folders() else []
        inputs = {os.path.dirname(os.path.realpath(path)) for path in paths}
        with contextlib.ExitStack() as locks:
            for flag, root in flags.folders().items():
                for place, source in enumerate(self._inputs.names):
                    folder = _FrameFolder(root / _folder_name(place, source), flag)
                    if (real := os.path.realpath(folder.path)) in inputs:
                        raise folder.refusal("holds a source; choose another folder")
                    if real not in by_path:  # the two flags may name one folder
                        by_path[real] = locks.enter_context(folder.locked(flags.overwrite))
                    self._folders[flag, source] = by_path[real]
            for flag, path in flags.line_files().items():
                lines = _LineFile(path, flag)
                self._lines[flag] = locks.enter_context(lines.locked(flags.overwrite))
            yield

    def write(self, products: Products, photograph: Photograph | None) -> None:
        """It blocks. An earlier run's output stays until there is a frame to replace it."""
        flags, seen = self._flags, products.event
        source, stem = photograph.source if photograph else seen.camera, f"{seen.id:08}"
        if photograph and photograph.is_in_folder:
            name = os.fsencode(Path(photograph.path).stem)[:_MOST_STEM_BYTES]
            stem += f".{name.decode(errors='ignore')}"

        def file_of(flag: str, stage: str, extension: str) -> OutputPath:
            name = f"{stem}.{stage}" if stage else stem
            return OutputPath(self._folders[flag, source].path_of(name, extension), flag)

        if flags.tensors and flags.keeps(seen.id):
            for stage, tensor in products.tensors.items():
                extension = "bin" if isinstance(tensor.spec.layout, MlaTiled) else "npy"
                file_of("--tensors", stage, extension).write_tensor(tensor)
        if flags.previews and flags.keeps(seen.id):
            for stage, preview in products.previews.items():
                _write_preview(file_of("--previews", stage, "jpg"), preview)
        if products.histogram:
            line = _histogram_line(seen, photograph, *products.histogram)
            self._lines["--histograms"].write(line)
        if flags.events:
            self._lines["--events"].write(json.dumps(seen.to_dict()))


class _FrameFolder(OutputPath):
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


def _write_preview(file: OutputPath, preview: Tensor | bytes) -> None:
    if isinstance(preview, Tensor):
        file.write_tensor(preview)
        return
    draft = file.path.with_name(".evrun-preview.tmp")  # the folder is locked
    with file.refusing_os_errors():
        try:
            draft.write_bytes(preview)
            draft.replace(file.path)
        finally:
            draft.unlink(missing_ok=True)


def _folder_name(place: int, source: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+", Path(source.partition("?")[0]).stem)
    return "-".join([str(place), *words])[:60]


def _histogram_line(
    seen: Observation, photograph: Photograph | None, geometry: Geometry, result: Result
) -> str:
    fields = ("id", "pts", "size", "format", "color_matrix", "discontinuity")
    report = {"source": seen.camera} | {name: getattr(seen, name) for name in fields}
    if photograph:
        report |= _OF_PHOTOGRAPH
    destination, counts = dataclasses.asdict(geometry.destination), np.asarray(result["counts"])
    return json.dumps({**report, "destination": destination, "counts": counts.tolist()})
