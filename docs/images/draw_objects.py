"""Makes objects.jpg with a real detector: python docs/images/draw_objects.py build/models"""

import sys
from pathlib import Path

import evrun
from evrun import stages

IMAGES = Path(__file__).resolve().parent
PIPELINE = evrun.Pipeline(
    objects=stages.Detect("detr", threshold=0.9, track=True),
    preview=stages.Preview(draw="objects", quality=90),
)

with evrun.sync.local(models=sys.argv[1]) as client:
    seen = client.apply(PIPELINE, IMAGES.parents[1] / "examples/coffee.jpg")
(IMAGES / "objects.jpg").write_bytes(seen["preview"])
