"""What BoxDecode admits, and how it names what it does not."""

import re
from dataclasses import replace

import pytest

from evkernels.admission import Request, admit
from evkernels.plan import Target
from evrun import InvalidRequest, Planar, TensorSpec, Unsupported, ops
from evrun.daemon.settings import Settings
from tests.ops.box_decode.heads import box_op, head_shapes


def floats(*shapes):
    return tuple(TensorSpec(shape, "float32") for shape in shapes)


def fitting(op, *grids):
    return floats(*(shape for _, _, shape in head_shapes(op, *grids)))


def decode(profile="yolo_dfl_v1", inputs=None, outputs=(), **given):
    usual = box_op(profile if profile != "ssd_v1" else "ssd300")
    op = replace(usual, **given)
    return Request(op, fitting(usual) if inputs is None else inputs, outputs)


def quantized(profile, boxes, scores, zero_point=-128, **given):
    heads = [ops.Head("boxes", 0, boxes), ops.Head("scores", 0, scores, zero_point)]
    inputs = tuple(TensorSpec(spec.shape, "int8") for spec in decode(profile).inputs[:2])
    return decode(profile, inputs, heads=heads, **given)


HEADS = decode().inputs
NAMED = [ops.Head(role, level) for level in range(3) for role in ("boxes", "scores")]
CHW = floats(*((1, spec.shape[2], *spec.shape[:2]) for spec in HEADS))


@pytest.mark.parametrize(
    ("call", "field", "said"),
    [
        (decode(inputs=()), "inputs", "heads, 0, does not fit...given are none"),
        (decode(inputs=HEADS[:3]), "inputs", "boxes [H, W, 64], scores [H, W, 5]...[4, 5, 64]"),
        (decode(inputs=HEADS * 700), "inputs", "heads, 4200,...1 to 6 levels...[7, 9, 5], ..."),
        (decode(num_classes=80), "inputs[1].shape", "must be [7, 9, 80], got [7, 9, 5]"),
        (decode(inputs=CHW), "inputs[0].shape", "transpose(0, 2, 3, 1)...[1, 64, 7, 9]"),
        (decode(inputs=HEADS[0::3]), "inputs[1].shape", "must be [7, 9, 5], got [4, 5, 5]"),
        (decode(inputs=HEADS[2:4] + HEADS[:2]), "inputs[2].shape", "finest first...5x4; got 9x7"),
        (decode(model_input_size=(8, 8)), "inputs[0].shape", "the model's input, 8x8; got 9x7"),
        (decode(inputs=floats((2, 7, 9, 64), (2, 7, 9, 5))), "inputs[0].shape", "one image's"),
        (decode("detr_v1", floats((9, 4), (9, 6))), "inputs[0].shape", "[9, 4]...boxes [1, N, 4]"),
        (decode("yolov5_v1", floats((1, 3, 7, 9, 10)) * 3), "inputs[0].shape", "[H, W, 30]"),
        (decode("yolo_export_v1", floats((1, 300, 6))), "inputs[0].shape", "already decoded"),
        (decode("yolo_export_v1", floats((1, 99, 10))), "inputs[0].shape", "YOLOv5's"),
        (
            decode("yolo_export_v1", floats((1, 300, 6)), num_classes=2),
            "inputs[0].shape",
            "already decoded...; or like...transpose(0, 2, 1)",
        ),
        (
            decode(inputs=floats((48, 80, 64), (48, 80, 5)), model_input_size=(384, 640)),
            "model_input_size",
            "(width, height)...80 cells wide and 48 high...got (384, 640)",
        ),
        (decode("yolov5_export_v1", floats((1, 9, 99))), "inputs[0].shape", "for yolo_export_v1"),
        (decode("yolov5_export_v1", floats((2, 99, 10))), "inputs[0].shape", "be [1, 99, 10]"),
        (decode("yolov5_export_v1", task="pose"), "task", "got yolov5_export_v1"),
        (
            decode("yolo_export_v1", task="pose"),
            "inputs[0].shape",
            "be [1, 60, 92], got [1, 9, 92]",
        ),
        (decode("end_to_end_v1", task="pose"), "inputs[0].shape", "be [1, 92, 57], got [1, 92, 6]"),
        (decode("end_to_end_v1", task="segmentation"), "inputs", "38], then mask_basis [32, H, W]"),
        *(
            (
                decode("end_to_end_v1", floats((1, 9, 38), basis), task="segmentation"),
                "inputs[1].shape",
                "must be [32, H, W], with sides up to 8192",
            )
            for basis in ((160, 160, 32), (1, 32, 1, 8193))
        ),
        (decode("end_to_end_v1", floats((1, 0, 6))), "inputs[0].shape", "none empty"),
        (
            decode("end_to_end_v1", (TensorSpec((1, 9, 6), "bfloat16"),)),
            "inputs[0].dtype",
            "be float32",
        ),
        (decode("end_to_end_v1", score_activation="sigmoid"), "score_activation", "be identity"),
        (
            decode("rt_detr_export_v1", floats((1, 300, 9))),
            "inputs[0].shape",
            "export the model again",
        ),
        (
            decode("rt_detr_v1", floats((1, 9, 5), (1, 9, 4))),
            "inputs[0].shape",
            "boxes [1, N, 4], scores",
        ),
        (decode(task="pose"), "inputs[2].shape", "pose head of level 0 must be [7, 9, 51]"),
        (decode(task="segmentation"), "inputs", "then mask_basis [160, 160, 32]"),
        (
            decode(inputs=HEADS[:2] + floats((7, 9, 32), (1, 32, 160, 160)), task="segmentation"),
            "inputs[3].shape",
            "transpose(0, 2, 3, 1)...mask_basis [160, 160, 32]",
        ),
        (decode("yolov5_v1", floats((7, 9, 30))), "inputs", "3 levels (other numbers need anchors"),
        (decode("ssd300", decode("mobilenet300").inputs), "inputs[0].shape", "be [38, 38, 16]"),
        (decode("decoded_v1", floats((1, 9, 8), (1, 9, 11))), "inputs[1].shape", "be [1, 9, 10]"),
        (decode("decoded_v1", floats((1, 9, 68), (1, 9, 85))), "inputs[0].shape", "A up to 16"),
        (decode("detr_v1", floats((1, 9, 4), (1, 9, 5))), "inputs[1].shape", "be [1, 9, 6]"),
        (decode("detr_v1", floats((2, 9, 4), (2, 9, 6))), "inputs[0].shape", "be [1, 9, 4]"),
        (decode("yolo_export_v1", floats((1, 99, 9))), "inputs[0].shape", "transpose(0, 2, 1)"),
        (decode(inputs=(TensorSpec((7, 9, 64), "float16"), HEADS[1])), "inputs[0].dtype", "int8"),
        (decode(inputs=(HEADS[0], TensorSpec((7, 9, 5), "int8"))), "heads[1].scale", "needs one"),
        (
            decode(inputs=(TensorSpec((7, 9, 64), "float32", Planar()), HEADS[1])),
            "inputs[0].layout",
            "got Planar",
        ),
        (decode(heads=NAMED[:2]), "heads", "each of the 6 inputs, got 2"),
        (decode(heads=NAMED[:5] + NAMED[:1]), "heads[5]", "again...lacks scores of level 2"),
        (decode(heads=[ops.Head("size"), *NAMED[1:]]), "heads[0]", "lacks boxes of level 0"),
        (decode(heads=[ops.Head("boxes", scale=2), *NAMED[1:]]), "heads[0].scale", "only int8"),
        (quantized("yolo_center_v1", 2.5, 255), "heads[1].scale", "dq_scale...0.00392157"),
        (quantized("yolo_dfl_v1", 0.1, 8, 40), "heads[1].scale", "got 8.0...reciprocal, 0.125"),
        (quantized("yolo_dfl_v1", 10, 0.1), "heads[0].scale", "dq_scale"),
        (quantized("yolo_center_v1", 2.5, 1.25), "heads[1].scale", "at most 1.05...got 1.25"),
        (
            quantized("yolo26_v1", 0.1, 1 / 256, score_activation="sigmoid"),
            "score_activation",
            "must be identity, since heads[1] holds probabilities",
        ),
        (decode("yolo_center_v1", task="pose"), "task", "got yolo_center_v1"),
        (
            decode("yolo_center_v1", floats((48, 80, 4), (48, 80, 5)), model_input_size=(384, 640)),
            "model_input_size",
            "(width, height)",
        ),
        (
            decode("yolox_v1", task="pose"),
            "task",
            "yolo_dfl_v1, yolo26_v1...end_to_end_v1, got yolox_v1",
        ),
        (decode("detr_v1", task="segmentation"), "task", "got detr_v1"),
        (decode(score_activation="softmax"), "score_activation", "sigmoid or identity"),
        (decode("ssd300", score_activation="sigmoid"), "score_activation", "identity for ssd_v1"),
        (decode(anchors=[1, 2]), "anchors", "yolo_dfl_v1 has none"),
        (decode("yolov5_v1", anchors=[1, 2]), "anchors", "need 18 values...got 2"),
        (decode("yolov5_v1", anchors=range(18)), "anchors[0]", "positive"),
        (decode(ssd_recipe="ssd300"), "ssd_recipe", "for ssd_v1 only"),
        (decode("ssd_v1", ssd_recipe=None), "ssd_recipe", "mobilenet300"),
        (decode("ssd300", model_input_size=(320, 320)), "model_input_size", "(300, 300)"),
        (decode("ssd300", resize="letterbox"), "resize", "stretched"),
        (decode("ssd300", destination=(0, 1, 300, 298)), "destination", "stretched"),
        (decode("ssd300", num_classes=1), "num_classes", "2 to 8192"),
        (decode("rcnn_proposals_v1", num_classes=3), "num_classes", "be 1 for"),
        (decode(num_classes=8193), "num_classes", "got 8193"),
        (decode(max_detections=0), "max_detections", "1..65536, got 0"),
        (decode(detection_threshold=float("nan")), "detection_threshold", "got nan"),
        (decode(nms_iou_threshold=45), "nms_iou_threshold", "0..1, got 45"),
        (decode(nms_iou_threshold=1e-50), "nms_iou_threshold", "rounds to 0"),
        (decode(original_image_size=(9, 32769)), "original_image_size[1]", "got 32769"),
        (decode(model_input_size=(0, 9)), "model_input_size[0]", "got 0"),
        (decode(resize=None), "resize", 'resize="letterbox"...ready.geometry.destination'),
        (decode(destination=(0, 0, 9, 9)), "resize", "not both"),
        (decode(resize=None, destination=(75, 0, 9, 9)), "destination", "cover some"),
        (decode(resize=None, destination=(0, 0, 2**25, 9)), "destination", "beyond"),
        (decode(source_roi=(5, 5, 0, 9)), "source_roi", "got 0x9 at (5, 5)"),
        (decode(outputs=floats((5, 4))), "outputs", "boxes, scores, classes, count"),
        (
            decode(outputs=admit(decode(max_detections=9)).output_specs),
            "outputs[0].shape",
            "max_detections=300...got int32 [9, 4]",
        ),
        (replace(decode(), input_ports=("boxes",) * 6), "input_ports", "heads for each input"),
    ],
)
def test_refusals(call, field, said):
    pattern = ".*".join(map(re.escape, re.split(r"(?<! )\.\.\.", said)))
    with pytest.raises(InvalidRequest, match=pattern) as refusal:
        admit(call)
    assert refusal.value.field == field


def test_only_a_likely_transposition_gets_the_hint():
    with pytest.raises(InvalidRequest) as refusal:
        admit(decode(num_classes=80))
    assert "transpose" not in str(refusal.value)


def test_superpoint_refuses_the_vendors_dq_scale_too():
    heads = [ops.Head("logits", scale=8), ops.Head("descriptors", scale=30)]
    inputs = tuple(TensorSpec((4, 4, channels), "int8") for channels in (65, 256))
    with pytest.raises(InvalidRequest, match=r"heads\[0\].scale.*dq_scale"):
        admit(Request(ops.SuperPoint(profile="lightglue_v1", heads=heads), inputs))


def test_what_no_target_can_run():
    with pytest.raises(Unsupported, match="a65 only"):
        admit(replace(decode(), target=Target.EV74))
    with pytest.raises(Unsupported, match="8388608 anchors in all, got 8388609"):
        admit(decode("yolo_export_v1", floats((1, 9, 2**23 + 1))))
    with pytest.raises(Unsupported, match="num_classes=8192, may hold 524224 anchors in all"):
        admit(decode("end_to_end_v1", floats((1, 524225, 6)), num_classes=8192))
    with pytest.raises(Unsupported, match="num_classes=1024, may hold 8192 anchors in all"):
        admit(decode("rt_detr_v1", floats((1, 8193, 4), (1, 8193, 1024)), num_classes=1024))


def test_an_image_that_fills_the_input_needs_no_resize():
    plans = [
        admit(decode(resize=resize, source_roi=(7, 9, 150, 112)))
        for resize in (None, *ops.BoxResize)
    ]
    assert len({plan.steps[0].descriptor for plan in plans}) == 1


def test_extensions_are_named():
    assert admit(decode("yolo_export_v1", source_roi=(0, 0, 9, 9))).extensions == (
        "float32_heads",
        "box_rectangles",
        "yolo_export",
    )
    assert admit(decode("end_to_end_v1", num_classes=336)).extensions[1:] == ("end_to_end",)
    assert admit(decode("end_to_end_v1", num_classes=337)).extensions[2:] == ("many_classes",)


@pytest.mark.parametrize(
    ("profile", "size", "strides", "given"),
    [
        ("ssd300", (300, 300), (), {"num_classes": 91}),
        ("efficientdet_v1", (512, 512), (8, 16, 32, 64, 128), {"num_classes": 90}),
        ("rcnn_proposals_v1", (1216, 800), (4, 8, 16, 32, 64), {"max_detections": 4000}),
        ("efficientdet_v1", (1280, 1280), (8, 16, 32, 64, 128), {"num_classes": 90}),
        ("yolo_dfl_v1", (640, 640), (8, 16, 32), {"num_classes": 80, "task": "segmentation"}),
        ("yolov5_v1", (1280, 1280), (8, 16, 32), {"num_classes": 80, "max_detections": 1000}),
        ("yolo_export_v1", (1280, 1280), (8, 16, 32), {"num_classes": 601, "task": "segmentation"}),
        ("yolov5_export_v1", (1280, 1280), (8, 16, 32) * 3, {"num_classes": 80}),
        ("rt_detr_v1", (640, 640), (32,), {"num_classes": 1203}),
    ],
)
def test_ordinary_requests_fit_the_default_watchdog(profile, size, strides, given):
    op = box_op(profile, model_input_size=size, detection_threshold=0, **given)
    grids = [(-(-size[1] // stride), -(-size[0] // stride)) for stride in strides]
    plan = admit(Request(op, fitting(op, grids)))
    assert plan.steps[0].worst_seconds < Settings().limits.watchdog_seconds * 0.6
