"""What `evrun stream` computes for a frame, and the files that it goes to."""

import asyncio
import contextlib
import dataclasses
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evkernels.layouts import MlaTiled
from evrun import ops
from evrun.cli.model_flags import ModelFlags
from evrun.cli.output_file import output_refusal
from evrun.cli.stream.claims import FrameFolder, LineFile
from evrun.cli.stream.flags import OutputFlags
from evrun.cli.tensor_files import write_tensor
from evrun.client.client import Client
from evrun.media import Frame, Geometry, Ready, Source

_BAND_ROWS = 256


class Products(NamedTuple):
    ready: Ready[Geometry]
    preview: Ready[Geometry] | None
    counts: NDArray[np.int32] | None


class Outputs:
    def __init__(self, flags: OutputFlags, model: ModelFlags, sources: Sequence[Source]) -> None:
        self._flags = flags
        self._model = model.model()
        self._picture = model.picture()
        self._sources = sources
        self._folders: dict[tuple[str, str], FrameFolder] = {}  # by flag and source
        self._lines: LineFile | None = None

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Refuses outputs that are not this run's to write. What stays empty is removed again."""
        flags, by_path = self._flags, dict[str, FrameFolder]()
        inputs = {os.path.dirname(os.path.realpath(source.location)) for source in self._sources}
        with contextlib.ExitStack() as claims:
            for flag, root in (("--tensors", flags.tensors), ("--previews", flags.previews)):
                if not root:
                    continue
                for place, source in enumerate(self._sources):
                    path = root / _folder_name(place, source.name)
                    if (real := os.path.realpath(path)) in inputs:
                        raise output_refusal(path, "holds a source; choose another folder", flag)
                    if real not in by_path:  # the two flags may name one folder
                        folder = FrameFolder(path, flag, flags.overwrite)
                        by_path[real] = claims.enter_context(folder.claimed())
                    self._folders[flag, source.name] = by_path[real]
            if flags.histograms:
                lines = LineFile(flags.histograms, "--histograms", flags.overwrite)
                self._lines = claims.enter_context(lines.claimed())
            yield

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
        """It blocks. An earlier run's output stays until there is a frame to replace it."""
        if self._flags.tensors and self._is_saved(frame):
            extension = "bin" if isinstance(self._model.layout, MlaTiled) else "npy"
            path = self._folders["--tensors", frame.source].path_of(frame.id, extension)
            write_tensor(path, products.ready.tensor, "--tensors")
        if products.preview:
            path = self._folders["--previews", frame.source].path_of(frame.id, "jpg")
            write_tensor(path, products.preview.tensor, "--previews")
        if self._lines and products.counts is not None:
            self._lines.write(_report(frame, products.ready.geometry, products.counts))

    def _is_saved(self, frame: Frame) -> bool:
        return frame.id % self._flags.every == 0


def _luma_of(frame: Frame) -> NDArray[np.uint8]:
    """BT.601's. It goes in bands, because Pillow copies what it is given."""
    (pixels,) = frame.planes
    rgb = pixels[..., ::-1] if frame.format == "bgr" else pixels
    bands = (Image.fromarray(rgb[top : top + _BAND_ROWS]) for top in range(0, len(rgb), _BAND_ROWS))
    return np.concatenate([band.convert("L") for band in bands])[..., None]


def _folder_name(place: int, source: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+", Path(source.partition("?")[0]).stem)
    return "-".join([str(place), *words])[:60]


def _report(frame: Frame, geometry: Geometry, counts: NDArray[np.int32]) -> str:
    fields = ("source", "id", "pts", "size", "format", "color_matrix", "discontinuity")
    report = {name: getattr(frame, name) for name in fields}
    destination = dataclasses.asdict(geometry.destination)
    return json.dumps({**report, "destination": destination, "counts": counts.tolist()})
