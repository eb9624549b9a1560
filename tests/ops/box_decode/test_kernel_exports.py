"""What only the exports and RT-DETR have: labels, several classes for a query, and planar bases."""

from dataclasses import replace

import numpy as np
import pytest

from tests.ops.box_decode.heads import LABELLED, box_op
from tests.ops.box_decode.test_kernel import (
    SPECIALS,
    assert_damage_is_refused,
    blocked,
    check,
    count_of,
    dense,
    noisy,
    padded,
    tiled,
)
from tests.ops.box_decode.test_kernel_checks import assert_refused

WIDE = {"model_input_size": (320, 160), "original_image_size": (640, 240)}  # 20 rows of padding
BOX = [100, 60, 200, 120]  # in the image
ROWS = {
    "end_to_end_v1": [50, 50, 150, 110],
    "rt_detr_export_v1": [100 / 320, 0.5, 100 / 320, 0.375],
}


def found(outputs, port):
    return outputs[port][: count_of(outputs)].tolist()


def labelled(profile, *scores_and_labels):
    return [np.float32([[[*ROWS[profile], *pair] for pair in scores_and_labels]])]


@pytest.mark.parametrize("profile", LABELLED)
def test_rows_keep_their_classes_and_duplicates_and_are_sorted(rig, profile):
    op = box_op(profile, num_classes=8192, **WIDE)
    rows = labelled(profile, (0.5, 600), (0.9, 8191), (0.1, 2), (0.5, -0.0), (0.4, 600))
    outputs = check(rig, op, rows)
    assert found(outputs, "boxes") == [BOX] * 4
    assert found(outputs, "classes") == [8191, 600, 0, 600]
    assert found(check(rig, replace(op, nms_iou_threshold=0.5), rows), "classes") == [8191, 600, 0]


@pytest.mark.parametrize("label", [5, -1, 0.5, 4.5, 1e-40, 2.0**32, 3e38, -3e38])
def test_a_label_that_names_no_class_is_refused_only_if_its_row_passes(rig, label):
    op = box_op("end_to_end_v1", **WIDE)
    rows = labelled(op.profile, *[(0.9, 4)] * 20, (0.3, label))
    assert "num_classes" in str(assert_refused(rig, op, rows, "whole number"))
    assert count_of(check(rig, replace(op, detection_threshold=0.4), rows)) == 20


@pytest.mark.parametrize("profile", LABELLED)
def test_a_label_that_is_not_finite_gives_no_detection(rig, profile):
    rows = labelled(profile, *((0.9, label) for label in SPECIALS[:4]), (0.8, 3))
    assert found(check(rig, box_op(profile, **WIDE), rows), "classes") == [3]


def test_rows_of_padding_and_a_lone_inverted_box_are_dropped(rig):
    rows = np.zeros((1, 300, 6), np.float32)
    rows[0, 0] = 150, 50, 50, 110, 0.9, 1
    for threshold in (0, 0.25):
        op = box_op("end_to_end_v1", detection_threshold=threshold, **WIDE)
        assert not count_of(check(rig, op, [rows]))


def test_the_two_kinds_of_rows_are_told_apart(rig):
    pixels, fractions = (labelled(profile, (0.9, 1)) for profile in LABELLED)
    assert_refused(rig, box_op("end_to_end_v1", **WIDE), fractions, "rt_detr_export_v1")
    assert_refused(rig, box_op("rt_detr_export_v1", **WIDE), pixels, "0..1")
    centres = [np.float32([[[100, 80, 30, 20, 0.9, 1]] * 3])]
    assert_refused(rig, box_op("end_to_end_v1", **WIDE), centres, "corners in the order")


def test_rt_detr_keeps_as_many_pairs_of_a_query_and_a_class_as_it_has_queries(rig):
    boxes = np.float32([[ROWS["rt_detr_export_v1"], [0.5, 0.5, 0.1, 0.1], [0.2, 0.5, 0.1, 0.1]]])
    logits = np.float32([[[3, -9, 2, -np.inf], [-9, 2, -9, 2], [np.nan, 9, 9, 9]]])
    outputs = check(rig, box_op("rt_detr_v1", num_classes=4, **WIDE), [boxes, logits])
    assert found(outputs, "classes") == [0, 2, 1]
    assert found(outputs, "boxes") == [BOX, BOX, [288, 104, 64, 32]]


def test_yolov5s_objectness_and_score_multiply_and_must_each_pass(rig):
    factors = (0.75, 0.5), (0.5, 0.25), (1.04, 0.245), (0.245, 1.04), (0.25, 1)
    rows = np.float32([[[100, 80, 100, 60, objectness, 0, score] for objectness, score in factors]])
    op = box_op("yolov5_export_v1", num_classes=2, nms_iou_threshold=0, **WIDE)
    outputs = check(rig, op, [rows])
    assert found(outputs, "scores") == [0.375, 0.25]
    assert (found(outputs, "boxes"), found(outputs, "classes")) == ([BOX] * 2, [1, 1])


@pytest.mark.parametrize("profile", ["yolo_export_v1", "yolov5_export_v1", "rt_detr_v1"])
@pytest.mark.parametrize("classes", [1, 601, 8192])
def test_the_last_class_is_found(rig, profile, classes):
    op, arrays = noisy(box_op(profile, num_classes=classes, nms_iou_threshold=0), grids=[(1, 9)])
    rows = arrays[-1][0].T if profile == "yolo_export_v1" else arrays[-1][0]
    if profile == "rt_detr_v1":
        arrays[0][0, 4], rows[4, -1] = 0.5, 9
    else:
        rows[4, :5], rows[4, -1] = (40, 30, 20, 20, 1), 1.04
    assert found(check(rig, op, arrays), "classes")[0] == classes - 1


@pytest.mark.parametrize("profile", ["yolo_export_v1", "end_to_end_v1"])
def test_keypoints_are_mapped_back_and_keep_their_visibility(rig, profile):
    head = [100, 80, 100, 60, 0.9] if profile == "yolo_export_v1" else [*ROWS[profile], 0.9, 0]
    points = [[10, 30, 0.75], [-5, 150, 0.25], [np.inf, 30, 1], [10, 30, np.nan]] + [
        [0, 20, 0]
    ] * 13
    row = np.float32([[[*head, *np.ravel(points)]]])
    row = row.swapaxes(1, 2).copy() if profile == "yolo_export_v1" else row
    op = box_op(profile, task="pose", num_classes=1, **WIDE)
    assert found(check(rig, op, [row]), "extra") == [
        [[20, 20, 0.75], [0, 240, 0.25]] + [[0] * 3] * 15
    ]
    assert count_of(check(rig, *noisy(box_op(profile, task="pose")), (dense, padded))) > 3


@pytest.mark.parametrize(
    ("profile", "basis", "dtype", "layout"),
    [
        ("yolo_export_v1", (160, 160), "float32", dense),
        ("yolo_export_v1", (96, 160), "bfloat16", blocked),
        ("yolov5_export_v1", (160, 80), "int8", tiled),
        ("yolov5_export_v1", (1, 1), "float32", dense),
        ("end_to_end_v1", (321, 33), "float32", padded),
        ("end_to_end_v1", (2, 700), "int8", dense),
    ],
)
def test_masks_from_a_basis_of_any_size(rig, profile, basis, dtype, layout):
    op = box_op(profile, task="segmentation", max_detections=4)
    op, arrays = noisy(op, ["float32", dtype], basis=basis)
    if dtype != "int8" and basis != (1, 1):
        arrays[1][7, ::3, ::5] = np.resize(SPECIALS, arrays[1][7, ::3, ::5].shape)
        arrays[1][:, 1::3] *= arrays[1].dtype.type(2.0**-41)
    assert check(rig, op, arrays, [layout])["extra"].any()


def test_a_mask_covers_the_whole_of_a_wide_input_and_ends_at_its_box(rig):
    """The first plane changes sign half way across, and at a quarter of the way down."""
    basis = np.zeros((32, 40, 80), np.float32)
    basis[0] = -1
    basis[0, 10:, :40] = 1
    row = np.float32([[[64, 0, 320, 120, 0.9, 0, 1, *[0] * 31]]])
    op = box_op("end_to_end_v1", task="segmentation", max_detections=1, **WIDE)
    rows, columns = check(rig, op, [row, basis])["extra"][0].nonzero()
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (40, 119, 32, 79)


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("label_count = 8193", "label_count"),
        ("label_count = 6", "span.size"),
        ("is_multi_label = 1", "is_multi_label"),
        ("levels[0].label.first = 38", "must lie in a head"),
        ("is_basis_planar = 0", "basis"),
        ("basis = 0", "basis"),
        ("heads[1].channels = 8193", "basis"),
        ("label_count, desc.heads[0].width = 8192, 2**19", "too many anchors"),
    ],
)
def test_a_damaged_field_is_refused_by_name(rig, damage, named):
    op = box_op("end_to_end_v1", task="segmentation", max_detections=1)
    assert_damage_is_refused(rig, *noisy(op), damage, named)
