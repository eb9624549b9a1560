"""Valid requests for BoxDecode. A mask's basis alone is more than the fuzzer maps."""

from collections.abc import Iterator
from dataclasses import replace

from evkernels.admission import Request
from evkernels.ops.box_decode.parameters import BoxDecode, BoxTask
from evkernels.spec import TensorSpec
from evrun.qualify.cases.box_decode import cases


def box_decodes() -> Iterator[Request]:
    for case in cases():
        for step in case.steps:
            assert isinstance(step.op, BoxDecode)
            if not case.is_timed and step.op.task is not BoxTask.SEGMENTATION:
                yield Request(step.op, step.inputs)
    large = BoxDecode(
        profile="yolo26_v1", num_classes=80, model_input_size=(64, 64), original_image_size=(99, 99)
    )
    heads = (TensorSpec((31, 33, 4), "float32"), TensorSpec((31, 33, 80), "float32"))
    yield Request(large, heads)
    yield Request(replace(large, profile="yolo_export_v1"), (TensorSpec((1, 84, 999), "float32"),))
