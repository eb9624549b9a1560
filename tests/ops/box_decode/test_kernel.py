"""BoxDecode against its model, byte for byte."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from evkernels.admission import Request, admit
from evkernels.ops.box_decode.cases import SSD_RECIPES
from evkernels.ops.box_decode.descriptor import BoxDecodeDesc
from evrun import Contiguous, DeviceFault, MlaCBlocked, MlaTiled, Strided, TensorSpec, ops
from reference.box_decode import box_decode
from tests.ops.box_decode.heads import (
    LABELLED,
    PROBABLE,
    box_op,
    converted,
    head_shapes,
    noise_heads,
    stored_head,
)
from tests.ops.rig import Bound

PROFILES = [*(name.value for name in ops.BoxProfile if name != "ssd_v1"), *SSD_RECIPES]
SPECIALS = np.float32([np.nan, -np.nan, np.inf, -np.inf, 3e38, -3e38, 0.0, -0.0, 1e-40, 90, -90])


def dense(array):
    return Contiguous()


def padded(array):
    _, width, channels = array.shape
    pixel = (channels // 16 + 1) * 16 * array.itemsize
    return Strided(((width + 1) * pixel, pixel, array.itemsize))


def blocked(array):
    return MlaCBlocked(array.shape) if array.itemsize < 4 else padded(array)


def small_blocks(array):
    return MlaCBlocked((3, 5, 40)) if array.itemsize < 4 else Contiguous()


def tiled(array):
    return MlaTiled((4, 6, 37)) if array.itemsize < 4 else Contiguous()


STORAGES = [
    *itertools.product(("float32", "bfloat16", "int8"), (dense, padded)),
    *itertools.product(("bfloat16", "int8"), (blocked, small_blocks, tiled)),
]


def check(rig, op, arrays, layouts=(dense,)):
    """Gives the outputs, by port."""
    expected = list(box_decode(op, arrays))
    for layout in layouts:
        inputs = [stored_head(array, layout(array)) for array in arrays]
        rig.check(op, inputs, [], b"".join(output.tobytes() for output in expected))
    return dict(zip(("boxes", "scores", "classes", "count", "extra"), expected, strict=False))


def noisy(op, dtypes=("float32",), **shaping):
    shapes = head_shapes(op, **shaping)
    return converted(op, shapes, noise_heads(op, shapes), dtypes)


def count_of(outputs):
    return outputs["count"].item()


@pytest.mark.parametrize("profile", PROFILES)
def test_each_profile_in_each_dtype_and_layout(rig, profile):
    threshold = 0.85 if profile in SSD_RECIPES else 0.4
    op = box_op(profile, detection_threshold=threshold, max_detections=40)
    for dtype, layouts in (
        ("float32", (dense,)),
        ("bfloat16", (padded, blocked)),
        ("int8", (dense, small_blocks)),
    ):
        if dtype == "float32" or profile not in LABELLED:
            assert count_of(check(rig, *noisy(op, [dtype]), layouts)) >= 3


@pytest.mark.parametrize(("dtype", "layout"), STORAGES)
def test_the_screen_misses_no_lone_score(rig, dtype, layout):
    """Each anchor has one score on the threshold, just under it, or far under.
    The classes and the rows are longer and shorter than a vector."""
    rng = np.random.default_rng(0)
    for classes, width in ((1, 150), (3, 45), (8, 21), (16, 11), (33, 9), (80, 6), (0, 150)):
        scores = np.full((3 * width, classes or 19), -0.5, np.float32)
        chosen = np.arange(len(scores)), rng.integers(scores.shape[1], size=len(scores))
        scores[chosen] = rng.choice([0.25, 15 / 64, -0.5, -0.5, -0.5], len(scores))
        boxes = np.broadcast_to(np.float32([0.5, 0.5, 1.5, 1.5]), (len(scores), 4))
        arrays, roles = [boxes.reshape(3, width, 4), scores.reshape(3, width, -1)], "boxes scores"
        if not classes:
            arrays, roles = [np.hstack([boxes, scores]).T[None]], "predictions"
        scale = 1 / 64 if dtype == "int8" else None
        op = box_op(
            "decoded_v1" if classes else "yolo_export_v1",
            num_classes=scores.shape[1],
            resize="stretch",
            nms_iou_threshold=0,
            heads=[ops.Head(role, scale=scale) for role in roles.split()],
        )
        arrays = [np.ascontiguousarray(array / (scale or 1)).astype(dtype) for array in arrays]
        assert count_of(check(rig, op, arrays, [layout])) == (scores == 0.25).sum()


@pytest.mark.parametrize(
    ("profile", "activation", "objectness"),
    [
        *itertools.product(["decoded_v1"], ops.ScoreActivation, (False, True)),
        *itertools.product(
            ("yolo_dfl_v1", "yolox_v1", "efficientdet_v1", "centernet_v1", "rcnn_proposals_v1"),
            ["identity"],
            [False],
        ),
        ("yolo_export_v1", "sigmoid", False),
    ],
)
def test_other_activations(rig, profile, activation, objectness):
    op = box_op(profile, score_activation=activation, detection_threshold=0.2)
    assert count_of(check(rig, *noisy(op, ["int8", "float32"], objectness=objectness))) >= 3


@pytest.mark.parametrize("profile", ["yolo_dfl_v1", "yolo26_v1"])
def test_pose(rig, profile):
    op, arrays = noisy(box_op(profile, task="pose", num_classes=1), ["int8", "bfloat16"])
    arrays[5][..., ::7] = np.resize(SPECIALS, arrays[5][..., ::7].shape)
    assert check(rig, op, arrays, (dense, blocked))["extra"].any()


@pytest.mark.parametrize(
    ("profile", "dtype", "layout"),
    [
        ("yolo_dfl_v1", "float32", dense),
        ("yolo26_v1", "int8", blocked),
        ("yolov5_v1", "bfloat16", blocked),
        ("yolov7_v1", "int8", dense),
        ("decoded_v1", "bfloat16", dense),
        ("yolo_center_v1", "int8", blocked),
    ],
)
def test_segmentation(rig, profile, dtype, layout):
    op, arrays = noisy(box_op(profile, task="segmentation", max_detections=3), [dtype])
    if dtype != "int8":
        arrays[-1][::3, ::5, 7] = np.resize(SPECIALS, (54, 32))
        arrays[-1][1::3] *= arrays[-1].dtype.type(2.0**-41)
    assert check(rig, op, arrays, [layout])["extra"].any()


def test_masks_past_the_count_are_zero(rig):
    op = box_op("yolo26_v1", task="segmentation", max_detections=4, detection_threshold=0.85)
    assert 0 < count_of(check(rig, *noisy(op, ["int8"]))) < 4


@pytest.mark.parametrize("profile", PROFILES[:-3])
def test_values_that_are_not_finite(rig, profile):
    rng = np.random.default_rng(1)
    op, arrays = noisy(box_op(profile, detection_threshold=0), ["float32", "bfloat16", "float32"])
    for array in arrays:
        spoiled = rng.random(array.shape) < (0.01 if array.shape[-1] == 64 else 0.08)
        if profile in LABELLED:  # a fraction there is refused
            spoiled[..., 5] = False
        is_probable = profile in (*PROBABLE, "rt_detr_v1")
        specials = SPECIALS[~np.isfinite(SPECIALS) | (abs(SPECIALS) < 1) | (not is_probable)]
        array[spoiled] = rng.choice(specials, spoiled.sum())
    for threshold in (0, 0.3):
        outputs = check(rig, replace(op, detection_threshold=threshold), arrays)
        assert count_of(outputs)
        assert np.isfinite(outputs["scores"]).all()
    for value in (np.nan, np.inf, -np.inf):
        assert not count_of(check(rig, op, [np.full_like(array, value) for array in arrays]))


@pytest.mark.parametrize(("profile", "background"), [("detr_v1", 2), ("torchvision_lite320", 0)])
def test_a_score_that_is_not_finite_puts_nothing_in_an_empty_scene(rig, profile, background):
    op = box_op(profile, num_classes=2 + (profile != "detr_v1"))
    arrays = [np.full(shape, 0.5, np.float32) for _, _, shape in head_shapes(op)]
    assert count_of(check(rig, op, arrays))
    for scores in arrays[1::2]:
        scores.reshape(-1, 3)[:, background] = 9
    for anchor, (channel, value) in enumerate(itertools.product(range(3), SPECIALS[:4])):
        arrays[1].reshape(-1, 3)[anchor, channel] = value
    assert not count_of(check(rig, op, arrays))


def one_anchor(rig, corners, scores, *rest, **given):
    op = box_op("decoded_v1", **{"num_classes": 1, "resize": "stretch"} | given)
    return check(rig, op, [np.float32([[corners]]), np.float32([[scores]]), *rest])


def test_two_negative_factors_are_no_detection(rig):
    assert count_of(one_anchor(rig, [1, 1, 9, 9], [0.9, 0.9])) == 1
    assert count_of(one_anchor(rig, [1, 1, 9, 9], [-0.9, -0.9])) == 0


@pytest.mark.parametrize(("coefficient", "is_drawn"), [(1, True), (np.inf, False), (np.nan, False)])
def test_a_coefficient_that_is_not_finite_draws_nothing(rig, coefficient, is_drawn):
    heads = np.full((1, 1, 32), coefficient, np.float32), np.ones((160, 160, 32), np.float32)
    outputs = one_anchor(rig, [1, 1, 9, 9], [0.9], *heads, task="segmentation", max_detections=1)
    assert outputs["extra"].any() == is_drawn


def test_an_exact_half_pixel_rounds_up(rig):
    """360 of 640 is 58.5 of 104, which a scale in float32 makes 58.499996."""
    sizes = {"model_input_size": (640, 640), "original_image_size": (104, 640)}
    assert one_anchor(rig, [0, 0, 360, 9], [0.9], **sizes)["boxes"][0, 2] == 59


@pytest.mark.parametrize("profile", ["yolo_dfl_v1", "centernet_v1", "rcnn_proposals_v1"])
def test_equal_scores_keep_their_order_and_overflow_the_capacity(rig, profile):
    op, arrays = noisy(box_op(profile, detection_threshold=0, nms_iou_threshold=0))
    for head, array in zip(op.heads, arrays, strict=True):
        if head.role == "scores":
            array[...] = np.resize(np.float32([0.0, -0.0]), array.shape)
    for capacity in (1, 7):
        assert count_of(check(rig, replace(op, max_detections=capacity), arrays)) <= capacity
    assert 30 < count_of(check(rig, op, arrays)) < 300


@pytest.mark.parametrize("profile", ["yolov6_v1", "rcnn_proposals_v1"])
def test_a_lower_iou_threshold_suppresses_more(rig, profile):
    op, arrays = noisy(box_op(profile, num_classes=1, detection_threshold=0))
    counts = [
        count_of(check(rig, replace(op, nms_iou_threshold=iou), arrays))
        for iou in (0.01, 0.5, 1, 0)
    ]
    assert counts[0] < counts[1] < counts[2] == counts[3]


def pair(rig, boxes, **given):
    """What is left of two boxes, each as x, y, width and height in the model's pixels."""
    x, y, width, height = np.float32(boxes).T
    head = np.float32([[x + width / 2, y + height / 2, width, height, [0.9, 0.8]]])
    sizes = {"model_input_size": (640, 640), "original_image_size": (640, 640)}
    outputs = check(rig, box_op("yolo_export_v1", num_classes=1, **sizes | given), [head])
    return outputs["boxes"][: count_of(outputs)].tolist()


def test_nms_sees_boxes_before_they_are_clipped_or_rounded(rig):
    assert pair(rig, [[-150, 0, 200, 9], [0, 0, 60, 9]]) == [[0, 0, 50, 9], [0, 0, 60, 9]]
    assert pair(rig, [[-190, 0, 200, 9], [-160, 0, 200, 9]]) == [[0, 0, 10, 9]]
    assert pair(rig, [[8.6, 9, 2, 2], [9.4, 9, 2, 2]]) == [[9, 9, 2, 2]] * 2


def test_a_box_in_the_padding_suppresses_and_takes_a_place(rig):
    wide = {"original_image_size": (640, 360)}  # it starts at row 140
    assert pair(rig, [[0, 40, 9, 100], [0, 50, 9, 100]], **wide) == []
    apart = [[0, 40, 9, 100], [0, 200, 9, 100]]
    assert pair(rig, apart, max_detections=2, **wide) == [[0, 60, 9, 100]]
    assert pair(rig, apart, max_detections=1, **wide) == []


@pytest.mark.parametrize("profile", PROFILES)
def test_nms_is_off_by_default_only_for_the_families_trained_without_it(profile):
    iou = (
        0 if profile in ("detr_v1", "yolo26_v1", "centernet_v1", "rt_detr_v1", *LABELLED) else 0.45
    )
    op = box_op(profile)
    specs = tuple(TensorSpec(shape, "float32") for _, _, shape in head_shapes(op))
    default, same, other = (
        admit(Request(replace(op, nms_iou_threshold=given), specs)).steps[0].descriptor
        for given in (None, iou, 0 if iou else 0.45)
    )
    assert default == same != other


def test_a_saturated_sigmoid_reaches_a_threshold_of_one(rig):
    op, arrays = noisy(box_op("yolo26_v1", detection_threshold=1, nms_iou_threshold=0))
    arrays[1][3, :, 2] = np.linspace(15, 19, 9)
    assert 0 < count_of(check(rig, op, arrays)) < 9


@pytest.mark.parametrize(
    "given",
    [
        {"resize": "stretch", "original_image_size": (32768, 32768)},
        {"source_roi": (100, 20, 90, 170)},
        {"destination": (-9, -4, 100, 64), "source_roi": (-20, 50, 301, 177)},
        {"anchors": range(5, 29)},
        {"num_classes": 601},
    ],
    ids=str,
)
def test_other_parameters(rig, given):
    assert count_of(check(rig, *noisy(box_op("yolov5_v1", **given), ["int8"]))) >= 3


def test_heads_in_any_order_with_outer_axes(rig):
    op, arrays = noisy(box_op("yolox_v1"), ["int8", "bfloat16"])
    in_order = check(rig, op, arrays)
    arrays = [array.reshape((1,) * (at % 4) + array.shape) for at, array in enumerate(arrays)]
    backwards = check(rig, replace(op, heads=op.heads[::-1]), arrays[::-1])
    assert np.array_equal(backwards["boxes"], in_order["boxes"])


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("head_count = 20", "head_count"),
        ("head_count = 5", "must lie in a head"),
        ("level_count = 4", "levels.anchors"),
        ("coding = 9", "unknown"),
        ("score_count = 8193", "score_count"),
        ("label_count = 5", "label_count"),
        ("is_multi_label = 1", "is_multi_label"),
        ("score_count = 6", "must lie in a head"),
        ("capacity = 299", "span.size"),
        ("extra_kind = 3", "basis"),
        ("extra_kind = 1", "must lie in a head"),
        ("is_transposed = 1", "must lie in a head"),
        ("axes[1].image_side = 32769", "image_side"),
        ("levels[1].boxes.head = 0", "one grid"),
        ("levels[2].scores.step = 2**30", "must lie in a head"),
        ("heads[3].scale = 0", "head.scale"),
        ("workspace.size -= 1", "span.size"),
    ],
)
def test_a_damaged_field_is_refused_by_name(rig, damage, named):
    assert_damage_is_refused(rig, *noisy(box_op("yolo_dfl_v1"), ["int8"]), damage, named)


def assert_damage_is_refused(rig, op, arrays, damage, named):
    inputs = list(map(stored_head, arrays))
    with Bound(admit(Request(op, tuple(head.spec for head in inputs))), inputs) as ports:
        desc = BoxDecodeDesc.from_buffer_copy(ports.descriptor)
        exec(f"desc.{damage}", {"desc": desc})
        with pytest.raises(DeviceFault, match=f"refused.*{named}"):
            rig.wait(ports.run(next(iter(rig.devices.values())), bytes(desc)))
