"""Percentiles of a million made-up latencies, without sorting: python examples/latency.py [PNG]"""

import contextlib
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

import evrun
from evrun import TensorSpec, ops

DECADES = ("10 us", "100 us", "1 ms", "10 ms", "100 ms", "1 s", "10 s")
BINS_A_DECADE = 40
EDGES = np.geomspace(1e-5, 10, (len(DECADES) - 1) * BINS_A_DECADE + 1)
PERCENTILES = (50, 90, 99, 99.9)


def made_up_seconds() -> NDArray[np.float32]:
    """Most requests take half a millisecond, and one in twenty misses a cache."""
    rng, count = np.random.default_rng(0), 1_000_000
    typical = np.where(rng.random(count) < 0.05, 0.04, 0.0005)
    return (typical * rng.lognormal(0, 0.7, count)).astype(np.float32)


def main(picture: Path) -> None:
    seconds = made_up_seconds()
    graph = evrun.Graph()
    column = graph.input("seconds", TensorSpec(seconds.shape, "float32"))
    (counts,) = graph.add(ops.ValueHistogram(edges=EDGES.tolist()), column)
    (cumulative,) = graph.add(ops.Scan(inclusive=True), counts)
    graph.output(counts=counts, cumulative=cumulative)
    print(graph)

    with evrun.sync.local() as client:
        result = client.run(graph, seconds=seconds)
    totals = np.asarray(result["cumulative"])
    # Each percentile is given as the upper edge of the bin that holds it.
    edge_of = {p: int(np.searchsorted(totals, totals[-1] * p / 100)) + 1 for p in PERCENTILES}
    for percentile, edge in edge_of.items():
        print(f"p{percentile} <= {EDGES[edge] * 1e3:.3g} ms")
    picture.parent.mkdir(parents=True, exist_ok=True)
    chart(np.asarray(result["counts"]), edge_of).save(picture)
    print(f"Wrote {picture}")


def chart(counts: NDArray[np.uint32], edge_of: dict[float, int]) -> Image.Image:
    bar, margin, floor = 4, 40, 360
    image = Image.new("RGB", (len(counts) * bar + 2 * margin, floor + margin), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    draw.text((margin, 10), "Requests by latency (log scales)", "black", font)
    heights = np.log1p(counts) / np.log1p(counts.max()) * (floor - 2 * margin)
    for index in np.flatnonzero(counts).tolist():
        left = margin + index * bar
        draw.rectangle((left, floor - heights[index], left + bar - 2, floor), "steelblue")
    draw.line((margin, floor, image.width - margin, floor), "black")
    for decade, label in enumerate(DECADES):
        draw.text((margin + decade * BINS_A_DECADE * bar, floor + 8), label, "black", font, "mt")
    for percentile, edge in edge_of.items():
        x = margin + edge * bar
        draw.line((x, 60, x, floor), "darkorange", 2)
        draw.text((x, 56), f"p{percentile}", "black", font, "mb")
    return image


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/latency.png"))
