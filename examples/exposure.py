"""Meters a camera's or a video's exposure: python examples/exposure.py [SOURCE]"""

import asyncio
import math
import sys
from pathlib import Path

import numpy as np

import evrun
from evrun import media, ops

CLIP = Path(__file__).with_name("coffee.mp4")
MIDDLE_GRAY = 0.18
GAMMA = 2.2


async def meter(client: evrun.Client, frame: media.Frame) -> str:
    luma = frame.planes[0]  # Y, straight from the decoder: no colour is converted
    if luma.shape[-1] == 3:  # a source that had to become RGB, whose green is close to its luma
        luma = luma[..., 1:2]
    (counts,) = await client.run(ops.Histogram(), luma)
    shares = np.asarray(counts) / luma.size

    black, white = (16, 235) if frame.color_matrix.endswith("limited") else (0, 255)
    levels = np.clip((np.arange(256) - black) / (white - black), 0, 1)
    light = max(shares @ levels**GAMMA, 1e-4)
    crushed, blown = shares[levels < 0.02].sum(), shares[levels > 0.98].sum()
    stops = math.log2(light / MIDDLE_GRAY)
    return f"{stops:+.1f} stops from middle gray, {crushed:.1%} black, {blown:.1%} white"


async def main(source: str | Path) -> None:
    async with (
        evrun.local() as client,
        media.process([source], lambda frame: meter(client, frame), max_age=0.5) as results,
    ):
        async for frame, reading in results:
            print(f"frame {frame.id}: {reading}")


if __name__ == "__main__":
    try:
        asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else CLIP))
    except evrun.Error as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass
