"""Runs your own Ultralytics detector: python examples/ultralytics_onnx.py MODEL.onnx [SOURCE]

It needs `pip install 'onnxruntime<1.29'`, and a model from `yolo export format=onnx`.
"""

import ast
import asyncio
import sys
from pathlib import Path

import numpy as np
import onnxruntime

import evrun
from evrun import media, ops

sys.path.insert(0, str(Path(__file__).parents[1]))
from examples import sources


class Export:
    def __init__(self, path: str) -> None:
        if not Path(path).is_file():
            sys.exit(f"{path}: no such file")
        onnxruntime.disable_telemetry_events()
        self.session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        facts = self.session.get_modelmeta().custom_metadata_map
        if (task := facts.get("task")) != "detect":
            sys.exit(f"{path}: the task in its metadata must be detect, got {task}")
        if facts.get("end2end") == "True" or "'nms': True" in facts.get("args", ""):
            sys.exit(f"{path} selects its own boxes: export it without nms or end2end")
        if (kind := self.session.get_inputs()[0].type) != "tensor(float)":
            sys.exit(f"{path}: its input must be float32, got {kind}")
        self.names = ast.literal_eval(facts["names"])
        height, width = ast.literal_eval(facts["imgsz"])
        self.input = media.ModelInput.ultralytics((width, height))

    async def describe(self, client: evrun.Client, picture: sources.Picture) -> str:
        ready = await self.input.preprocess(client, picture)
        feed = {self.session.get_inputs()[0].name: ready.array[None]}
        predictions, *_ = await asyncio.to_thread(self.session.run, None, feed)
        op = ops.BoxDecode(
            profile="yolo_export_v1",
            num_classes=len(self.names),
            model_input_size=ready.geometry.canvas_size,
            original_image_size=ready.geometry.source_size,
            destination=ready.geometry.destination,
            nms_iou_threshold=0.7,  # as Ultralytics' own predictions have
        )
        boxes, scores, classes, count = map(np.asarray, await client.run(op, predictions))
        found = [
            f"{self.names[classes[n]]} {scores[n]:.0%} {evrun.Rect(*boxes[n].tolist())}"
            for n in range(count[0])
        ]
        return "; ".join(found) or "nothing"


async def main(model: str, source: str = str(sources.PHOTO)) -> None:
    await sources.describe_each(sources.photo_or_stream(source), Export(model).describe)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sources.run(main(*sys.argv[1:3]))
