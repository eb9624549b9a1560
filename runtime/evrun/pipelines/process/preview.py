"""Makes the JPEG of a `Preview` stage."""

import asyncio
import functools
import io
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from evkernels.ops.preproc.descriptor import MAX_SIDE
from evrun.client.client import Client
from evrun.media.geometry import Geometry, Size
from evrun.media.preprocessing.image_input import image_input
from evrun.media.preprocessing.model_input import ModelInput, Ready
from evrun.pipelines.process.drawing import Drawn, draw
from evrun.stages import Preview


async def preview_of(
    client: Client, picture: Any, preview: Preview, drawn: Sequence[Drawn]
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


def _jpeg(ready: Ready[Geometry], drawn: Sequence[Drawn], quality: int) -> bytes:
    file = io.BytesIO()
    draw(ready.array, ready.geometry, drawn).save(file, "JPEG", quality=quality)
    return file.getvalue()
