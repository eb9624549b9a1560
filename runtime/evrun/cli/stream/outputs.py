"""What `evrun stream` writes for each frame, and under which names."""

import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from evkernels.layouts import MlaTiled
from evrun.cli.common.files import OutputPath
from evrun.cli.stream.flags import OutputFlags
from evrun.cli.stream.inputs import Inputs, Photograph
from evrun.cli.stream.locked_files import FrameFolder, LineFile, VideoFile
from evrun.cli.stream.recipes import Products
from evrun.client.jobs import Result
from evrun.client.tensor import Tensor
from evrun.media import Geometry
from evrun.ops import ColorMatrix, InputFormat
from evrun.pipelines.observation import Observation

_MOST_STEM_BYTES = 150  # a file's name has 255, for the id and a stage's name too
# A daemon calls a photograph gray if it has no colour, and gives it no time.
_OF_PHOTOGRAPH = {"pts": 0.0, "format": InputFormat.RGB, "color_matrix": ColorMatrix.BT601_FULL}


class StreamOutputs:
    def __init__(self, flags: OutputFlags, inputs: Inputs) -> None:
        self._flags, self._inputs = flags, inputs
        self._folders: dict[tuple[str, str], FrameFolder] = {}  # by flag and source
        self._lines: dict[str, LineFile] = {}  # by flag
        self._video = VideoFile(flags.video, "--video") if flags.video else None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Refuses outputs that this run may not write. Those that stay empty are removed again."""
        flags, by_path = self._flags, dict[str, FrameFolder]()
        paths = self._inputs.paths if flags.folders() else []
        inputs = {os.path.dirname(os.path.realpath(path)) for path in paths}
        with contextlib.ExitStack() as locks:
            for flag, root in flags.folders().items():
                for place, source in enumerate(self._inputs.names):
                    folder = FrameFolder(root / _folder_name(place, source), flag)
                    if (real := os.path.realpath(folder.path)) in inputs:
                        raise folder.refusal("holds a source; choose another folder")
                    if real not in by_path:  # the two flags may name one folder
                        by_path[real] = locks.enter_context(folder.locked(flags.overwrite))
                    self._folders[flag, source] = by_path[real]
            for flag, path in flags.line_files().items():
                lines = LineFile(path, flag)
                self._lines[flag] = locks.enter_context(lines.locked(flags.overwrite))
            if self._video:
                locks.enter_context(self._video.locked(flags.overwrite))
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
                if preview is not None:
                    _write_preview(file_of("--previews", stage, "jpg"), preview)
        if self._video and (first := next(iter(products.previews.values()))) is not None:
            self._video.write(first, _seconds(seen, photograph, self._inputs.is_live))
        if products.histogram:
            line = _histogram_line(seen, photograph, *products.histogram)
            self._lines["--histograms"].write(line)
        if flags.events:
            self._lines["--events"].write(json.dumps(seen.to_dict()))


def _seconds(seen: Observation, photograph: Photograph | None, is_live: bool) -> float:
    """A camera's own clock may be wrong. Each photograph is shown for a second."""
    if photograph:
        return photograph.id
    return seen.arrived if is_live or seen.pts is None else seen.pts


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
