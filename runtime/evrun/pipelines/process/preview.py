"""Makes the JPEG of a `Preview` stage."""

import asyncio
import functools
import io
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evkernels.ops.preproc.descriptor import MAX_SIDE
from evrun.client.client import Client
from evrun.client.jobs import Result
from evrun.media.geometry import Geometry, Size
from evrun.media.preprocessing.image_input import image_input
from evrun.media.preprocessing.model_input import ModelInput, Ready
from evrun.stages import Preview

_COLOURS = ((0, 255, 0), (255, 0, 255), (0, 200, 255), (255, 220, 0))  # one for each stage
_CROSS = np.array([(step, 0) for step in range(-3, 4)] + [(0, step) for step in range(-3, 4)])


async def preview_of(
    client: Client, picture: Any, preview: Preview, drawn: Sequence[Result]
) -> bytes:
    source = image_input(picture)
    ready = await _resizer(source.size, source.pixel_aspect, preview.width).preprocess(
        client, picture
    )
    return await asyncio.to_thread(_jpeg, ready, drawn, preview.quality)


@functools.lru_cache(maxsize=64)
def _resizer(size: Size, pixel_aspect: Fraction, width: int | None) -> ModelInput:
    shown = size[0] * pixel_aspect, Fraction(size[1])
    scale = min((width or size[0]) / shown[0], MAX_SIDE / max(shown))
    width, height = (max(round(side * scale), 1) for side in shown)
    return ModelInput((width, height), "stretch", dtype="uint8", interpolation="bilinear_antialias")


def _jpeg(ready: Ready[Geometry], drawn: Sequence[Result], quality: int) -> bytes:
    pixels, file = ready.array, io.BytesIO()
    for place, result in enumerate(drawn):
        centres = ready.geometry.to_canvas(_corners(result) + 0.5).astype(int)
        points = (centres.reshape(-1, 1, 2) + _CROSS).reshape(-1, 2)
        x, y = points.clip(0, np.subtract(ready.geometry.canvas_size, 1)).T
        pixels[y, x] = _COLOURS[place % len(_COLOURS)]
    Image.fromarray(pixels).save(file, "JPEG", quality=quality)
    return file.getvalue()


def _corners(result: Result) -> NDArray[np.int32]:
    if "features" in result._ports:
        packed = np.asarray(result["features"])
        return packed[1:].reshape(-1, 3)[: packed[0], :2]
    return np.asarray(result["points"])[: np.asarray(result["count"])[0]]
