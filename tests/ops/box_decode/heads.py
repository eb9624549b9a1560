"""Heads for BoxDecode: noise in each profile's shapes."""

from dataclasses import replace

import ml_dtypes
import numpy as np

from evkernels.ops.box_decode.cases import SSD_RECIPES
from evrun import ops
from tests.support.tensors import stored

SMALL_GRIDS = ((7, 9), (4, 5), (2, 3), (1, 2), (1, 1))
LABELLED = ("end_to_end_v1", "rt_detr_export_v1")
EXPORTS = ("yolo_export_v1", "yolov5_export_v1", *LABELLED)
PROBABLE = ("decoded_v1", "yolo_center_v1", *EXPORTS)  # their scores are probabilities


def box_op(profile, **given):
    """`profile` may be one of SSD's recipes."""
    fields = {"num_classes": 5, "model_input_size": (75, 56), "original_image_size": (333, 201)}
    if profile in SSD_RECIPES:
        fields |= {"ssd_recipe": profile, "model_input_size": SSD_RECIPES[profile][:1] * 2}
        profile = "ssd_v1"
    elif "destination" not in given:
        fields["resize"] = "letterbox"
    if profile == "rcnn_proposals_v1":
        fields["num_classes"] = 1
    return ops.BoxDecode(profile=profile, **fields | given)


def head_shapes(op, grids=SMALL_GRIDS, objectness=False, basis=(14, 19)):
    """(role, level, shape) of each input, in the default order. `basis` is an export's."""
    n, listed = op.num_classes, sum(rows * columns for rows, columns in grids)
    if op.profile in EXPORTS:
        row = {"yolo_export_v1": 4 + n, "yolov5_export_v1": 5 + n}.get(op.profile, 6)
        row += {"pose": 51, "segmentation": 32}.get(op.task, 0)
        shape = (1, row, listed) if op.profile == "yolo_export_v1" else (1, listed, row)
        masks = [("mask_basis", 0, (32, *basis))] * (op.task == "segmentation")
        return [("predictions", 0, shape), *masks]
    anchors, channels = {
        "yolo_dfl_v1": ((1,) * 3, {"boxes": 64, "scores": n}),
        "yolo26_v1": ((1,) * 3, {"boxes": 4, "scores": n}),
        "yolov6_v1": ((1,) * 4, {"boxes": 4, "scores": n}),
        "yolov5_v1": ((3,) * (len(op.anchors or ()) // 6 or 3), {"predictions": n + 5}),
        "yolov7_v1": ((3,) * 3, {"predictions": n + 5}),
        "yolox_v1": ((1,) * 3, {"boxes": 4, "objectness": 1, "scores": n}),
        "decoded_v1": ((2, 3), {"boxes": 4, "scores": n + objectness}),
        "ssd_v1": ((), {"boxes": 4, "scores": n}),
        "efficientdet_v1": ((9,) * 5, {"boxes": 4, "scores": n}),
        "detr_v1": ((1,), {"boxes": 4, "scores": n + 1}),
        "rt_detr_v1": ((1,), {"boxes": 4, "scores": n}),
        "yolo_center_v1": ((1,) * 3, {"boxes": 4, "scores": n}),
        "centernet_v1": ((1,), {"scores": n, "size": 2, "offset": 2}),
        "rcnn_proposals_v1": ((3,) * 5, {"boxes": 4, "scores": 1}),
    }[op.profile]
    if op.ssd_recipe:
        _, sides, anchors = SSD_RECIPES[op.ssd_recipe]
        grids = [(side, side) for side in sides]
    if op.profile in ("detr_v1", "rt_detr_v1"):
        grids = [(1, listed)]
    channels |= {"pose": {"pose": 51}, "segmentation": {"mask_coefficients": 32}}.get(op.task, {})
    heads = [
        (role, level, (*grids[level], count * each))
        for level, count in enumerate(anchors)
        for role, each in channels.items()
    ]
    return heads + [("mask_basis", 0, (160, 160, 32))] * (op.task == "segmentation")


def noise_heads(op, shapes, seed=0):
    """Sixteenths, so that many tie. The boxes overlap, and few scores are high."""
    rng, heads = np.random.default_rng(seed), []
    activation = op.score_activation or op.profile
    is_probability = activation in ("identity", *PROBABLE)
    for role, _, shape in shapes:
        values = rng.normal(0, 1.5, shape)
        if role in ("scores", "objectness", "predictions"):
            values = (values / 4).clip(-1, 1) if is_probability else values - (role == "scores") * 2
        if op.profile in EXPORTS and role == "predictions":
            _fill_export(op, values[0].T if op.profile == "yolo_export_v1" else values[0], rng)
        elif role == "boxes" and op.profile == "yolo_center_v1":
            values = rng.uniform(0, 60, shape)
        elif role == "predictions" and is_probability:
            values = abs(values)
        elif role in ("boxes", "size") and op.profile in ("yolo26_v1", "yolov6_v1", "centernet_v1"):
            values += 2
        elif role == "boxes" and op.profile == "decoded_v1":
            values = values * 8 + np.resize([20, 15, 50, 40], shape)
        elif role == "boxes" and op.profile in ("detr_v1", "rt_detr_v1"):
            values = rng.random(shape)
        elif role == "offset":
            values /= 4
        heads.append(np.float32(np.rint(values * 16) / 16))
    return heads


def _fill_export(op, rows, rng):
    """Gives the rows boxes, and any objectness, classes and keypoints."""
    rows[:, :4] = rng.uniform(0, 1 if op.profile == "rt_detr_export_v1" else 60, (len(rows), 4))
    if op.profile == "end_to_end_v1":
        rows[:, 2:4] += rows[:, :2]
    if op.profile != "yolo_export_v1":
        rows[:, 4] = rng.random(len(rows))
    if op.profile in LABELLED:
        rows[:, 5] = rng.integers(op.num_classes, size=len(rows))
    if op.task == "pose":
        rows[:, -51:] = rng.uniform(-0.1, 1, (len(rows), 51)) * np.resize([80, 60, 1], 51)


def converted(op, shapes, heads, dtypes):
    """The heads in `dtypes`, which take turns, and the operation that says so."""
    arrays, named = [], []
    for index, ((role, level, _), values) in enumerate(zip(shapes, heads, strict=True)):
        dtype, quantization = dtypes[index % len(dtypes)], {}
        if dtype == "int8":
            scale, zero_point = float(np.abs(values).max() + 1) / 120, index % 7 - 3
            quantization = {"scale": scale, "zero_point": zero_point}
            values = np.rint(values / scale) + zero_point
        arrays.append(values.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype))
        named.append(ops.Head(role, level, **quantization))
    return replace(op, heads=named), arrays


def stored_head(array, layout=None):
    return stored(array.view(np.uint16) if array.itemsize == 2 else array, layout)
