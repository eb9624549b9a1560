"""What `evrun stream` computes for a frame, and the files that it goes to."""

import asyncio
import contextlib
import dataclasses
import io
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evkernels.layouts import MlaTiled
from evrun import ops
from evrun.cli.input_file import luma
from evrun.cli.model_flags import ModelFlags
from evrun.cli.output_file import os_errors_refused
from evrun.cli.stream_flags import STDOUT, OutputFlags
from evrun.cli.tensor_files import write_tensor
from evrun.client.client import Client
from evrun.media import Frame, Geometry, Ready


class Products(NamedTuple):
    ready: Ready[Geometry]
    preview: Ready[Geometry] | None
    counts: NDArray[np.int32] | None


class Outputs:
    def __init__(self, flags: OutputFlags, model: ModelFlags, names: Sequence[str]) -> None:
        self._flags = flags
        self._model = model.model()
        self._picture = model.picture()
        self._folders = {name: _folder_name(place, name) for place, name in enumerate(names)}
        self._lines: io.FileIO | None = None

    async def compute(self, client: Client, frame: Frame) -> Products:
        ready, preview, counts = await self._model.preprocess(client, frame), None, None
        if self._flags.previews and self._is_saved(frame):
            preview = await self._picture.preprocess(client, frame)
        if self._flags.histograms:
            is_colour = frame.planes[0].shape[-1] == 3
            gray = await asyncio.to_thread(_luma_of, frame) if is_colour else frame.planes[0]
            counts = np.asarray((await client.run(ops.Histogram(), gray))["counts"])
        return Products(ready, preview, counts)

    def write(self, frame: Frame, products: Products) -> None:
        """It blocks. Nothing is created until there is a frame to put in it."""
        if self._flags.tensors and self._is_saved(frame):
            extension = "bin" if isinstance(self._model.layout, MlaTiled) else "npy"
            self._save(self._flags.tensors, "--tensors", frame, extension, products.ready)
        if self._flags.previews and products.preview:
            self._save(self._flags.previews, "--previews", frame, "jpg", products.preview)
        if products.counts is not None:
            self._write_line(_report(frame, products.ready.geometry, products.counts))

    def close(self) -> None:
        if self._lines:
            self._lines.close()

    def _is_saved(self, frame: Frame) -> bool:
        return frame.id % self._flags.every == 0

    def _save(
        self, root: Path, flag: str, frame: Frame, extension: str, ready: Ready[Geometry]
    ) -> None:
        folder = root / self._folders[frame.source]
        with os_errors_refused(folder, flag):
            folder.mkdir(parents=True, exist_ok=True)
        write_tensor(folder / f"{frame.id:08}.{extension}", ready.tensor, flag)

    def _write_line(self, line: str) -> None:
        path = self._flags.histograms
        assert path
        is_stdout = path == STDOUT
        with contextlib.nullcontext() if is_stdout else os_errors_refused(path, "--histograms"):
            if not self._lines:
                # Unbuffered: a reader gets each line at once, and no lock is held at exit.
                self._lines = io.FileIO(os.dup(sys.stdout.fileno()) if is_stdout else path, "w")
            rest = f"{line}\n".encode()
            while rest:
                rest = rest[self._lines.write(rest) or 0 :]


def _luma_of(frame: Frame) -> NDArray[np.uint8]:
    (pixels,) = frame.planes
    return luma(pixels[..., ::-1] if frame.format == "bgr" else pixels)


def _folder_name(place: int, source: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+", Path(source.partition("?")[0]).stem)
    return "-".join([str(place), *words])[:60]


def _report(frame: Frame, geometry: Geometry, counts: NDArray[np.int32]) -> str:
    fields = ("source", "id", "pts", "size", "format", "color_matrix", "discontinuity")
    report = {name: getattr(frame, name) for name in fields}
    destination = dataclasses.asdict(geometry.destination)
    return json.dumps({**report, "destination": destination, "counts": counts.tolist()})
