"""Finds objects in a photo, a video or a camera: python examples/detect.py [SOURCE [FOLDER]]

FOLDER gets boxes.jpg, which shows the latest frame. examples/README.md says how to get the model.
"""

import sys
from pathlib import Path

import evrun
from evrun import stages

sys.path.insert(0, str(Path(__file__).parents[1]))
from examples import sources

PIPELINE = evrun.Pipeline(
    objects=stages.Detect("detr", threshold=0.9, track=True),
    picture=stages.Preview(draw="objects"),
)


def main(source: str = sources.PHOTO, folder: str = "build/detect") -> None:
    for seen in sources.observe(PIPELINE, source, sources.MODELS):
        found = zip(seen["objects"].track_ids, seen["objects"].labels, strict=True)
        print(f"frame {seen.id}:", ", ".join(f"#{n} {label}" for n, label in found) or "nothing")
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, "boxes.jpg").write_bytes(seen["picture"])


if __name__ == "__main__":
    main(*sys.argv[1:3])
