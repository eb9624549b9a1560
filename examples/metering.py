"""Meters the middle of each frame with one graph: python examples/metering.py [SOURCE]

The window and its histogram stay on the device. Only 256 cumulative counts come back.
"""

import asyncio
import functools
import sys
from pathlib import Path

import numpy as np

import evrun
from evrun import Rect, TensorSpec, media, ops

CLIP = Path(__file__).with_name("coffee.mp4")


@functools.cache
def metering_graph(width: int, height: int) -> evrun.Graph:
    window = Rect(width // 4, height // 4, width // 2, height // 2)
    crop = ops.Preproc(
        input_format="gray",
        output_format="gray",
        source_roi=window,
        destination=Rect(0, 0, window.width, window.height),
        interpolation="identity",
    )
    graph = evrun.Graph()
    luma = graph.input("luma", TensorSpec((height, width, 1), "uint8"))
    (cropped,) = graph.add(
        crop, luma, outputs=[TensorSpec((window.height, window.width, 1), "uint8")]
    )
    (counts,) = graph.add(ops.Histogram(), cropped)
    (cumulative,) = graph.add(ops.Scan(inclusive=True), counts)
    graph.output(cumulative=cumulative)
    return graph


async def meter(client: evrun.Client, frame: media.Frame) -> str:
    luma = frame.planes[0]
    if luma.shape[-1] == 3:  # a source that had to become RGB, whose green is close to its luma
        luma = luma[..., 1:2]
    (cumulative,) = await client.run(metering_graph(*frame.size), luma=luma)
    totals = np.asarray(cumulative)
    dark, median, bright = np.searchsorted(totals, totals[-1] * np.array([0.05, 0.5, 0.95]))
    return f"levels {dark} to {bright}, median {median}"


async def main(source: str | Path) -> None:
    async with (
        evrun.local() as client,
        media.process([source], functools.partial(meter, client), max_age=0.5) as results,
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
