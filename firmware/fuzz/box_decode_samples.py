"""Valid requests for BoxDecode."""

from collections.abc import Iterator
from dataclasses import replace

from evkernels.admission import Request
from evkernels.ops.box_decode.parameters import BoxDecode
from evkernels.spec import TensorSpec
from evrun.qualify.cases.box_decode import cases


def box_decodes() -> Iterator[Request]:
    for case in cases():
        if not case.is_timed:
            yield from (Request(step.op, step.inputs) for step in case.steps)
    large = BoxDecode(
        profile="yolo26_v1", num_classes=80, model_input_size=(64, 64), original_image_size=(99, 99)
    )
    heads = (TensorSpec((31, 33, 4), "float32"), TensorSpec((31, 33, 80), "float32"))
    yield Request(large, heads)
    yield Request(replace(large, profile="yolo_center_v1", score_activation="sigmoid"), heads)
    yield Request(replace(large, profile="yolo_export_v1"), (TensorSpec((1, 84, 999), "float32"),))
