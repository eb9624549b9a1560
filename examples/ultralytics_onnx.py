"""Runs your own Ultralytics detector: python examples/ultralytics_onnx.py MODEL.onnx [SOURCE]

It needs the `models` and `camera` extras, and a model from `yolo export format=onnx`.
"""

import sys
from pathlib import Path

import evrun
from evrun import stages

sys.path.insert(0, str(Path(__file__).parents[1]))
from examples import sources


def main(model: str, source: str = sources.PHOTO) -> None:
    pipeline = evrun.Pipeline(objects=stages.Detect(Path(model).stem))
    for seen in sources.observe(pipeline, source, Path(model).parent):
        found = [f"{o['label']} {o['score']:.0%} {o['xyxy']}" for o in seen["objects"].to_list()]
        print(f"frame {seen.id}:", "; ".join(found) or "nothing")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:3])
