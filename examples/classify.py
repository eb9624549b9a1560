"""Classifies a photo, a video or a camera: python examples/classify.py [SOURCE]

examples/README.md says how to get the model.
"""

import sys
from pathlib import Path

import evrun
from evrun import stages

sys.path.insert(0, str(Path(__file__).parents[1]))
from examples import sources

PIPELINE = evrun.Pipeline(kind=stages.Classify("resnet18"))


def main(source: str = sources.PHOTO) -> None:
    for seen in sources.observe(PIPELINE, source, sources.MODELS):
        print(f"frame {seen.id}: {seen['kind'].labels[0][0]} ({seen['kind'].scores[0, 0]:.0%})")


if __name__ == "__main__":
    main(*sys.argv[1:2])
