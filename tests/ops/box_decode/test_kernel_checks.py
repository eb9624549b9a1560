"""Heads that contradict their settings give the right boxes or a refusal, on every tier."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from evkernels.admission import Request, admit
from evrun import InvalidRequest, ops
from reference.box_decode import Contradiction, box_decode
from tests.ops.box_decode.heads import PROBABLE, box_op, head_shapes, noise_heads, stored_head
from tests.ops.box_decode.test_kernel import PROFILES, check, count_of
from tests.ops.rig import Bound

SIDE, GRIDS = 320, (20, 10)
OBJECTS = {(0, 12, 10): (170, 200, 100, 50), (1, 3, 3): (120, 120, 200, 220)}  # level, row, column
BOXES = [[120, 175, 100, 50], [20, 10, 200, 220]]
CHANCES = (0.9, 0.8)


def square(profile, **given):
    sizes = {"model_input_size": (SIDE, SIDE), "original_image_size": (SIDE, SIDE)}
    return ops.BoxDecode(profile=profile, **sizes | {"num_classes": 3} | given)


def scene(coding, scores="probabilities", is_dense=True):
    """Two objects. Each other cell has a small box around itself, or zeros."""
    heads = []
    for level, side in enumerate(GRIDS):
        stride = SIDE / side
        cells = np.stack(np.meshgrid(range(side), range(side)), -1) * stride + stride / 2
        boxes = np.dstack([cells, np.full_like(cells, 2 * stride)])
        chances = np.full((side, side, 3), 0.001)
        for ((at, *cell), box), chance in zip(OBJECTS.items(), CHANCES, strict=True):
            if at == level:
                boxes[*cell], chances[*cell, 1] = box, chance
        low, high = boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2
        coded = {
            "centres": boxes,
            "corners": np.dstack([low, high]),
            "distances": np.dstack([cells - low, high - cells]) / stride,
        }[coding] * (is_dense | (chances.max(-1, keepdims=True) > 0.5))
        heads += [coded, np.log(chances / (1 - chances)) if scores == "logits" else chances]
    return [np.float32(head) for head in heads]


def listed(heads):
    return [np.hstack([h.reshape(1, -1, h.shape[-1]) for h in heads[role::2]]) for role in (0, 1)]


def exported(heads):
    return [np.dstack(listed(heads)).swapaxes(1, 2).copy()]


def scaled(heads, boxes=1, scores=1):
    return [head * np.float32(scores if n % 2 else boxes) for n, head in enumerate(heads)]


def assert_refused(rig, op, arrays, advice=""):
    with pytest.raises(Contradiction, match=advice or None) as modelled:
        box_decode(op, arrays)
    inputs = list(map(stored_head, arrays))
    with Bound(admit(Request(op, tuple(head.spec for head in inputs))), inputs) as ports:
        for device in rig.devices.values():
            with pytest.raises(InvalidRequest, match=str(modelled.value)) as refusal:
                rig.wait(ports.run(device))
    return refusal.value


def assert_finds_both(rig, op, arrays, tolerance=1e-6):
    outputs = check(rig, op, arrays)
    assert outputs["boxes"][: count_of(outputs)].tolist() == BOXES
    assert outputs["scores"][:2] == pytest.approx(CHANCES, abs=tolerance)


@pytest.mark.parametrize("is_dense", [True, False])
@pytest.mark.parametrize(
    ("profile", "coding", "scores", "activation"),
    [
        ("yolo_center_v1", "centres", "probabilities", None),
        ("yolo_center_v1", "centres", "logits", "sigmoid"),
        ("decoded_v1", "corners", "probabilities", None),
        ("yolo26_v1", "distances", "logits", None),
        ("yolo26_v1", "distances", "probabilities", None),
        ("yolov6_v1", "distances", "probabilities", "identity"),
    ],
)
def test_heads_that_fit(rig, profile, coding, scores, activation, is_dense):
    op = square(profile, score_activation=activation)
    assert_finds_both(rig, op, scene(coding, scores, is_dense))


def in_int8(op, heads, scale, zero_point, stated):
    """The scores, quantized with `zero_point`, and an operation that gives `stated` for it."""
    heads[1::2] = [np.int8((np.rint(h / scale) + zero_point).clip(-128, 127)) for h in heads[1::2]]
    roles = (("boxes", None, 0), ("scores", scale, stated))
    named = [ops.Head(role, level, *rest) for level in (0, 1) for role, *rest in roles]
    return replace(op, heads=named), heads


def test_probabilities_in_other_dtypes(rig):
    op, heads = square("yolov6_v1"), scene("distances")
    heads[1::2] = [head.astype(ml_dtypes.bfloat16) for head in heads[1::2]]
    assert_finds_both(rig, op, heads, 0.004)
    for scale, zero_point in ((1 / 255, -128), (1.05 / 255, -128), (1 / 127, 0)):
        quantized = in_int8(op, scene("distances"), scale, zero_point, zero_point)
        assert_finds_both(rig, *quantized, 0.004)


@pytest.mark.parametrize(
    ("profile", "coding"), [("yolo_center_v1", "centres"), ("yolo26_v1", "distances")]
)
def test_a_lost_zero_point_is_told_from_one_that_is_0(rig, profile, coding):
    op = square(profile)
    for scale, stated in ((1 / 255, 0), (1 / 256, 128), (0.9 / 255, 0)):
        assert_refused(rig, *in_int8(op, scene(coding), scale, -128, stated), "zero_point")
    outputs = check(rig, *in_int8(op, scaled(scene(coding), scores=0.5), 1 / 255, 0, 0))
    assert outputs["boxes"][: count_of(outputs)].tolist() == BOXES


def test_logits_of_0_may_pass_where_the_boxes_are_empty(rig):
    heads = scene("distances", "logits", is_dense=False)
    heads[1::2] = [head.clip(0) for head in heads[1::2]]
    assert_finds_both(rig, square("yolo26_v1"), heads)


def test_a_filling_is_not_taken_for_corners(rig):
    heads = scene("centres", is_dense=False)
    heads[::2] = [np.where(head, head, np.float32(300)) for head in heads[::2]]
    assert_finds_both(rig, square("yolo_center_v1"), heads)


@pytest.mark.parametrize("profile", PROFILES)
def test_an_empty_scene_is_empty_as_logits_as_probabilities_and_as_zeros(rig, profile):
    op = box_op(profile)
    shapes = head_shapes(op)
    for value in (0.001, 0):
        heads = [np.full(shape, value, np.float32) for _, _, shape in shapes]
        assert not count_of(check(rig, op, heads))
    if profile not in PROBABLE:
        assert not count_of(check(rig, op, [head - 9 for head in heads]))


def test_a_few_scores_that_sum_to_1_get_no_second_softmax(rig):
    op = square("detr_v1", num_classes=2)
    boxes = np.float32([[[170, 200, 100, 50], [120, 120, 200, 220]]]) / SIDE
    chances = np.float32([[[0.9, 0.05, 0.05], [0.1, 0.8, 0.1]]])
    assert_finds_both(rig, op, [boxes, chances])
    assert_refused(rig, replace(op, score_activation="softmax"), [boxes, chances], "identity")
    assert check(rig, op, [boxes, chances / 2])["scores"][0] == pytest.approx(0.43337, abs=1e-4)


def test_yolov5_after_its_sigmoid(rig):
    op = box_op("yolov5_v1")
    logits = noise_heads(op, head_shapes(op))
    squashed = [1 / (1 + np.exp(-head)) for head in logits]
    raw, probable = check(rig, op, logits), check(rig, op, squashed)
    assert count_of(raw) == count_of(probable) > 10
    assert sorted(raw["boxes"].tolist()) == sorted(probable["boxes"].tolist())
    for head, original in zip(squashed, logits, strict=True):
        head.reshape(-1, 10)[:, :4] = original.reshape(-1, 10)[:, :4]
    assert_refused(rig, op, squashed, "box values in 0..1")


@pytest.mark.parametrize("is_dense", [True, False])
@pytest.mark.parametrize(
    ("profile", "coding", "advice"),
    [
        ("yolo26_v1", "centres", "boxes in pixels"),
        ("yolov6_v1", "corners", "boxes in pixels"),
        ("decoded_v1", "centres", "centres and sizes"),
        ("decoded_v1", "distances", "distances in cells|centres and sizes"),
        ("yolo_center_v1", "distances", "distances in cells"),
    ],
)
def test_another_profiles_boxes(rig, profile, coding, advice, is_dense):
    assert_refused(rig, square(profile), scene(coding, is_dense=is_dense), advice)


CENTRES, CORNERS, DISTANCES = map(scene, ("centres", "corners", "distances"))
LOGITS = scene("centres", "logits")
ONE_BOX = [np.float32([[[170, 200, 100, 50]]]), np.float32([[[0.9]]])]
QUERIES = [CENTRES[2].reshape(1, -1, 4), LOGITS[3].reshape(1, -1, 3)]


@pytest.mark.parametrize(
    ("op", "heads", "field", "advice"),
    [
        (square("yolo_center_v1"), LOGITS, 1, "sigmoid"),
        (square("yolo_export_v1"), exported(LOGITS), 0, "sigmoid"),
        (square("yolo_center_v1"), scaled(CENTRES, scores=100), 1, "sigmoid"),
        (square("yolo26_v1", score_activation="sigmoid"), DISTANCES, 1, "identity"),
        (square("decoded_v1", score_activation="softmax"), CORNERS, 1, "identity"),
        (square("yolo26_v1"), scaled(DISTANCES, scores=100), 1, "the background passes"),
        (square("yolo26_v1"), [h - n % 2 / 2 for n, h in enumerate(DISTANCES)], 1, "background"),
        (square("yolo_export_v1"), exported(scaled(CENTRES, 1 / SIDE)), 0, "model_input_size"),
        (square("yolo_center_v1"), scaled(CENTRES, 1 / SIDE), 0, "model_input_size"),
        (square("decoded_v1"), listed(scaled(CORNERS, 1 / SIDE)), 0, "model_input_size"),
        (square("decoded_v1"), listed(CENTRES), 0, "centres and sizes"),
        (square("decoded_v1", num_classes=1), ONE_BOX, 0, "centres and sizes"),
        (square("yolo26_v1"), [np.roll(head, 7, 0) for head in CENTRES[:2]], 0, "in pixels"),
        (square("yolo_center_v1"), CORNERS, 0, "corners need"),
        (square("yolo_export_v1"), exported(CORNERS), 0, "corners need"),
        (square("detr_v1", num_classes=2), QUERIES, 0, "box values in 0..1"),
        (square("yolo26_v1", detection_threshold=0), scaled(DISTANCES, -16), 0, "far off"),
        (square("yolo_center_v1", detection_threshold=0), scaled(CENTRES, 9), 0, "far off"),
        (square("yolox_v1"), [DISTANCES[0], CENTRES[1][..., :1], LOGITS[1]], 1, "only one"),
        (square("yolox_v1"), [CENTRES[0], CENTRES[1][..., 1:2], CENTRES[1]], 0, "in pixels"),
        (square("yolo_dfl_v1"), [np.full((20, 20, 64), 1 / 16, "f"), LOGITS[1]], 0, "softmax"),
        (
            square("centernet_v1"),
            [LOGITS[1], *(np.full((20, 20, 2), value, "f") for value in (0.5, 9))],
            1,
            "swapped",
        ),
    ],
)
def test_other_contradictions(rig, op, heads, field, advice):
    assert assert_refused(rig, op, heads, advice).field == f"inputs[{field}]"


@pytest.mark.parametrize(
    ("profile", "cell", "values", "box"),
    [
        ("yolo_center_v1", (0, 0), (1, 1, 2, 2), [0, 0, 2, 2]),
        ("yolo_center_v1", (0, 0), (0.5, 0.5, 1, 1), [0, 0, 1, 1]),
        ("yolo_center_v1", (0, 0), (200, 200, 40, 40), [180, 180, 40, 40]),
        ("yolo_center_v1", (1, 2), (5, 5, 4, 4), [3, 3, 4, 4]),
        ("decoded_v1", (0, 0), (0, 0, 1, 1), [0, 0, 1, 1]),
        ("yolo26_v1", (0, 0), (10, 10, 10, 10), [0, 0, 168, 168]),
        ("yolo26_v1", (0, 0), (20, 20, 20, 20), [0, 0, SIDE, SIDE]),
        ("yolo26_v1", (5, 5), (100, 100, 100, 100), [0, 0, SIDE, SIDE]),
        ("yolo26_v1", (9, 9), (1000, 1000, 1000, 1000), [0, 0, SIDE, SIDE]),
    ],
)
def test_an_unusual_box_is_no_contradiction(rig, profile, cell, values, box):
    boxes, scores = np.zeros((20, 20, 4), "f"), np.zeros((20, 20, 3), "f")
    boxes[cell], scores[cell] = values, 0.9
    assert check(rig, square(profile), [boxes, scores])["boxes"][0].tolist() == box


def test_boxes_in_0_to_1_fit_a_model_of_one_pixel(rig):
    op = square("yolo_export_v1", model_input_size=(1, 1))
    assert_finds_both(rig, op, exported(scaled(CENTRES, 1 / SIDE)))


def test_a_refusal_names_a_late_input_and_its_value(rig):
    op = box_op("ssd300", score_activation="identity")
    heads = [np.zeros(shape, "f") for _, _, shape in head_shapes(op)]
    heads[11][...] = -7
    assert str(assert_refused(rig, op, heads)) == (
        "inputs[11]: logits need score_activation sigmoid or softmax; identity takes 0..1, got -7.0"
    )


@pytest.mark.parametrize("profile", [*PROFILES[:-4], "mobilenet300"])
def test_the_model_refuses_what_the_firmware_does(rig, profile):
    rng, verdicts = np.random.default_rng(1), set()
    op = box_op(profile, max_detections=20)
    shapes = head_shapes(op, ((10, 12), (4, 5), (2, 3), (1, 2), (1, 1)))
    for turn in range(8):
        kinds = {role: rng.choice([0, 1, 1, 8, 60], 2) * [-1, 1] for role, _, _ in shapes}
        heads = [np.float32(rng.uniform(*kinds[role], shape)) for role, _, shape in shapes]
        heads = heads if turn else noise_heads(op, shapes)
        given = replace(op, score_activation="identity" if turn % 2 else None)
        try:
            check(rig, given, heads)
            verdicts.add("fits")
        except Contradiction:
            assert_refused(rig, given, heads)
            verdicts.add("refused")
    assert len(verdicts) == 2
