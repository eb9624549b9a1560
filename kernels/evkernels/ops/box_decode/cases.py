"""BoxDecode's cases."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from evkernels.catalogue import (
    EXACT,
    SEED,
    TIMED,
    WORST,
    Case,
    CaseJob,
    Pattern,
    benchmark,
    constant,
    noise,
    noise_of,
)
from evkernels.dtypes import DType
from evkernels.geometry import Rect
from evkernels.layouts import Contiguous, Layout, MlaCBlocked, MlaTiled, Strided
from evkernels.operands.heads import Head
from evkernels.ops.box_decode.parameters import BoxDecode
from evkernels.spec import TensorSpec

Levels = Sequence[tuple[int, int, int]]  # rows, columns, and anchors in a cell

_CLASSES = 5
_DEFAULTS: Any = {
    "num_classes": _CLASSES,
    "model_input_size": (75, 56),
    "original_image_size": (333, 201),
    "destination": Rect(-4, -3, 85, 60),
    "max_detections": 40,
}
_SEPARATE, _DFL = {"boxes": 4, "scores": _CLASSES}, {"boxes": 64, "scores": _CLASSES}
_YOLOX = {"boxes": 4, "objectness": 1, "scores": _CLASSES}
_CENTERNET = {"scores": _CLASSES, "size": 2, "offset": 2}
_PROPOSALS, _MASKED = {"boxes": 4, "scores": 1}, _DFL | {"mask_coefficients": 32}
# As any byte of a float, these give values of either sign between 1/8 and 8.
_ordinary = noise_of(0x3E, 0x3F, 0x40, 0xBE, 0xBF, 0xC0, 0xC0, 0xC0)
_probable = noise_of(0x3F, *[0x3C, 0x3D, 0x3E] * 3)  # and these, values in 0..1
_pixels = noise_of(0x40, 0x41, 0x42)  # from 2 to 49
# What int8 heads need, to stand for the same.
_QUANTIZATIONS: Mapping[Pattern, tuple[float, int]] = {
    _probable: (1 / 255, -128),
    _pixels: (0.25, -128),
}
SSD_RECIPES = {  # the model's side, and each level's side and anchors
    "ssd300": (300, (38, 19, 10, 5, 3, 1), (4, 6, 6, 6, 4, 4)),
    "mobilenet300": (300, (19, 10, 5, 3, 2, 1), (3, 6, 6, 6, 6, 6)),
    "mobilenet320": (320, (20, 10, 5, 3, 2, 1), (3, 6, 6, 6, 6, 6)),
    "torchvision_lite320": (320, (20, 10, 5, 3, 2, 1), (6,) * 6),
}


def cases() -> Iterator[Case]:
    for group in (_exact, _timed, _seeds, _worst):
        yield from group()


def _exact() -> Iterator[Case]:
    for profile, channels, levels in (
        ("yolo_dfl_v1", _DFL, _pyramid(3)),
        ("yolo26_v1", _SEPARATE, _pyramid(3)),
        ("yolov6_v1", _SEPARATE, _pyramid(4)),
        ("yolov5_v1", {"predictions": 5 + _CLASSES}, _pyramid(3, 3)),
        ("yolov7_v1", {"predictions": 5 + _CLASSES}, _pyramid(3, 3)),
        ("yolox_v1", _YOLOX, _pyramid(3)),
        ("efficientdet_v1", _SEPARATE, _pyramid(5, 9)),
    ):
        yield Case(f"profiles/{profile}", *_storages(profile, channels, levels))
    jobs = _storages("rcnn_proposals_v1", _PROPOSALS, _pyramid(5, 3), num_classes=1)
    yield Case("profiles/rcnn_proposals_v1", *jobs)
    yield from (Case(f"profiles/{recipe}", _ssd(recipe)) for recipe in SSD_RECIPES)
    yield from _bounded_cases()
    yield from _export_cases()

    for profile, channels in (("yolo_dfl_v1", _DFL), ("yolo26_v1", _SEPARATE)):
        jobs = _storages(profile, channels | {"pose": 51}, _pyramid(2), task="pose")
        yield Case(f"pose/{profile}", *jobs)
    job = _decode("yolo_dfl_v1", _MASKED, _pyramid(2), task="segmentation", max_detections=3)
    yield Case("masks/yolo_dfl_v1", job)

    any_bits = (
        _decode("yolox_v1", _YOLOX, _pyramid(2), dtype, noise, detection_threshold=0)
        for dtype in ("bfloat16", "float32")
    )
    yield Case("values/any-bits", *any_bits)
    full, empty = (
        _decode("yolo_dfl_v1", _DFL, _pyramid(2), "int8", constant(n), nms_iou_threshold=0)
        for n in (49, 128)
    )
    yield Case("reuse/full-to-empty", full, empty, full)


def _bounded_cases() -> Iterator[Case]:
    """Heads that would be refused, if they held just any values."""
    with_objectness = {"boxes": 4, "scores": 1 + _CLASSES}
    queries = {"boxes": 4, "scores": _CLASSES + 1}
    anchored = {"predictions": 5 + _CLASSES}
    in_pixels = {"boxes": _pixels, "scores": _probable}
    for label, channels, levels, ranges in (
        ("profiles/decoded_v1", with_objectness, _pyramid(2, 2), in_pixels),
        ("profiles/yolo_center_v1", _SEPARATE, _pyramid(3), in_pixels),
        ("profiles/detr_v1", queries, [(1, 100, 1)], {"boxes": _probable}),
        ("profiles/rt_detr_v1", _SEPARATE, [(1, 100, 1)], {"boxes": _probable}),
        ("profiles/centernet_v1", _CENTERNET, _pyramid(1), {"offset": _probable}),
        ("probabilities/yolo_dfl_v1", _DFL, _pyramid(3), {"scores": _probable}),
        ("probabilities/yolov5_v1", anchored, _pyramid(3, 3), {"predictions": _probable}),
    ):
        yield Case(label, *_storages(label.split("/")[1], channels, levels, ranges=ranges))
    export = {"predictions": 150}, [(1, 4 + _CLASSES, 1)]
    jobs = _storages("yolo_export_v1", *export, score_activation="sigmoid")
    yield Case("profiles/yolo_export_v1", *jobs)


def _export_cases() -> Iterator[Case]:
    for profile in ("yolov5_export_v1", "end_to_end_v1", "rt_detr_export_v1"):
        yield Case(f"profiles/{profile}", _export(profile, 150), _export(profile, 1))
    for profile in ("yolo_export_v1", "end_to_end_v1"):
        yield Case(f"pose/{profile}", _export(profile, 50, task="pose"))
    for profile in ("yolo_export_v1", "yolov5_export_v1", "end_to_end_v1"):
        bases = (14, 19), (3, 160), (161, 5)
        jobs = (
            _export(profile, 50, basis, task="segmentation", max_detections=3) for basis in bases
        )
        yield Case(f"masks/{profile}", *jobs)
    jobs = (_export(name, 20, num_classes=601) for name in ("yolo_export_v1", "end_to_end_v1"))
    yield Case("classes/601", *jobs)


def _timed() -> Iterator[Case]:
    yolov8 = partial(
        _decode,
        num_classes=80,
        model_input_size=(640, 640),
        original_image_size=(1920, 1080),
        destination=Rect(0, 140, 640, 360),
        max_detections=300,
    )
    levels = [(side, side, 1) for side in (80, 40, 20)]
    raw = partial(yolov8, "yolo_dfl_v1", {"boxes": 64, "scores": 80}, levels)
    # One score in 256 passes, so about a quarter of the anchors are candidates.
    crowded = raw(pattern=noise_of(*list(range(128, 213)) * 3, 30))
    yield Case("workloads/yolov8-640", crowded, kinds=EXACT | TIMED)

    scene = partial(raw, scales={"boxes": (0.075, -1), "scores": (0.16, 0)})
    export = yolov8("yolo_export_v1", {"predictions": 8400}, [(1, 84, 1)], "float32")
    for name, job in (
        ("80 classes, int8", scene()),
        ("int8 MlaCBlocked", scene(layout="blocked")),
        ("float32 export", export),
        ("int8, threshold 0", scene(detection_threshold=0)),
    ):
        yield benchmark(f"BoxDecode, YOLOv8 640, {name}", job, "yolo_heads")


def _seeds() -> Iterator[Case]:
    large, heads = partial(_decode, dtype="float32", num_classes=80), {"boxes": 4, "scores": 80}
    jobs = (
        large("yolo26_v1", heads, [(31, 33, 1)]),
        large("yolo_center_v1", heads, [(31, 33, 1)], score_activation="sigmoid"),
        large("yolo_export_v1", {"predictions": 999}, [(1, 84, 1)]),
        large("rt_detr_v1", heads, [(1, 900, 1)]),
        _export("end_to_end_v1", 300, (48, 80), task="segmentation", max_detections=12),
    )
    yield Case("large", *jobs, kinds=SEED)


def _worst() -> Iterator[Case]:
    """Every anchor is a candidate, and none is suppressed. Subnormal values in the least tiles."""

    def worst(name: str, job: CaseJob, scale: float, **given: Any) -> Case:
        assert isinstance(job.op, BoxDecode)
        heads = job.op.heads or ()
        # Only the last level shows that the scores are logits, so all the others are read twice.
        last = heads[-1].level or None
        heads = [Head(one.role, one.level, 0.03 if one.level == last else scale) for one in heads]
        usual: Any = {"detection_threshold": 0, "nms_iou_threshold": 1, "max_detections": 300}
        if not job.op.ssd_recipe:
            usual |= {"destination": None, "resize": "letterbox"}
        op = replace(job.op, heads=heads, **usual | given)
        return Case(name, replace(job, op=op), kinds=WORST)

    def yolo(side: int, classes: int, layout: str = "dense") -> CaseJob:
        channels, levels = {"boxes": 64, "scores": classes}, [(side, side, 1)] * 3
        return _decode("yolo_dfl_v1", channels, levels, layout=layout, num_classes=classes)

    yield worst("least-tiles", yolo(30, 80, "least"), 1e-41, detection_threshold=0.25)
    yield worst("many-classes", yolo(30, 336), 1e-41, max_detections=1)
    yield worst("many-boxes", yolo(50, 1), 0.03, max_detections=8000)
    export = _decode("yolo_export_v1", {"predictions": 4500}, [(1, 340, 1)], num_classes=336)
    yield worst("export", export, 1e-41, model_input_size=(1, 1))
    yield worst("ssd", _ssd("ssd300", 21, "least"), 1e-41)
    centres = _decode("centernet_v1", _CENTERNET | {"scores": 1}, [(56, 56, 1)], layout="least")
    yield worst("centernet", centres, 1e-41, num_classes=1)
    proposals = _decode("rcnn_proposals_v1", _PROPOSALS, [(20, 20, 3)] * 5, num_classes=1)
    positive = noise_of(*range(128))  # at so small a scale, a negative score is refused
    proposals = replace(proposals, pattern=[noise, positive] * 5)
    yield worst("proposals", proposals, 0.002, max_detections=8000)
    masks = _decode("yolo_dfl_v1", _MASKED, [(4, 4, 1)] * 3, task="segmentation")
    yield worst("masks", masks, 0.03, max_detections=48)
    yield worst("most-classes", yolo(6, 8192), 1e-41, max_detections=1)
    queries = {"boxes": 4, "scores": 601}, [(1, 900, 1)]
    pairs = _decode("rt_detr_v1", *queries, layout="least", num_classes=601)
    pairs = replace(pairs, pattern=[noise_of(*range(30)), noise])
    yield worst("every-class", pairs, 0.03, nms_iou_threshold=0)
    everything: Any = {"detection_threshold": 0, "nms_iou_threshold": 1}
    rows = _export("end_to_end_v1", 4000, task="pose", max_detections=4000, **everything)
    yield Case("rows", rows, kinds=WORST)
    resized = _export("yolov5_export_v1", 300, (319, 319), task="segmentation", **everything)
    yield Case("resized-masks", resized, kinds=WORST)


def _export(
    profile: str, anchors: int, basis: tuple[int, int] = (0, 0), **parameters: Any
) -> CaseJob:
    """An export in float32, each of whose fields has a range of its own."""
    op = BoxDecode(profile=profile, **_DEFAULTS | parameters)
    boxes = {"end_to_end_v1": [(-5, 40)] * 2 + [(40, 80)] * 2, "rt_detr_export_v1": [(0, 1)] * 4}
    scores = {"yolo_export_v1": op.num_classes, "yolov5_export_v1": 1 + op.num_classes}
    extras = {"pose": [(-5, 80), (-5, 60), (0, 1)] * 17, "segmentation": [(-2, 2)] * 32}
    ranges = boxes.get(profile, [(0, 60)] * 4) + [(0, 1)] * scores.get(profile, 1)
    label = None if profile in scores else len(ranges)
    ranges += [(0, op.num_classes)] * bool(label) + extras.get(op.task, [])
    is_transposed = profile == "yolo_export_v1"

    def pattern(seed: str, nbytes: int) -> bytes:
        values = []
        for at, byte in enumerate(noise(seed, nbytes // 4)):
            field = at // anchors if is_transposed else at % len(ranges)
            low, high = ranges[field]
            value = low + (high - low) * byte / 256
            values.append(int(value) if field == label else value)
        return struct.pack(f"<{len(values)}f", *values)

    shapes = [(1, len(ranges), anchors) if is_transposed else (1, anchors, len(ranges))]
    shapes += [(32, *basis)] * (op.task == "segmentation")
    inputs = tuple(TensorSpec(shape, "float32") for shape in shapes)
    return CaseJob(op, inputs, pattern=[pattern, _ordinary][: len(inputs)])


def _ssd(recipe: str, classes: int = _CLASSES, layout: str = "dense") -> CaseJob:
    side, grids, anchors = SSD_RECIPES[recipe]
    channels, levels = (
        {"boxes": 4, "scores": classes},
        list(zip(grids, grids, anchors, strict=True)),
    )
    given: Any = {"ssd_recipe": recipe, "model_input_size": (side, side), "destination": None}
    return _decode("ssd_v1", channels, levels, layout=layout, num_classes=classes, **given)


def _pyramid(levels: int, anchors: int = 1) -> Levels:
    grids = (7, 9), (4, 5), (2, 3), (1, 2), (1, 1)
    return [(rows, columns, anchors) for rows, columns in grids[:levels]]


def _storages(
    profile: str, channels: Mapping[str, int], levels: Levels, **parameters: Any
) -> Iterator[CaseJob]:
    for dtype, layout in (
        ("int8", "dense"),
        ("int8", "blocked"),
        ("bfloat16", "blocked"),
        ("bfloat16", "padded"),
        ("float32", "dense"),
    ):
        pattern = noise if dtype == "int8" else _ordinary
        yield _decode(profile, channels, levels, dtype, pattern, layout, **parameters)


def _layout(name: str, shape: tuple[int, int, int]) -> Layout:
    if name == "padded":
        pixel = 2 * shape[2] + 6
        return Strided((shape[1] * pixel, pixel, 2))
    if name == "least":
        return MlaTiled((1, 1, 1))
    return MlaCBlocked(shape) if name == "blocked" else Contiguous()


def _corners(dtype: str, layout: str, channels: int) -> Pattern:
    """Noise in which the second two of every four values are the greater."""
    size = 1 if layout == "blocked" else DType(dtype).itemsize
    pixel = 2 * channels + 6 if layout == "padded" else 4 * size
    levels = (range(128, 250), range(128)) if dtype == "int8" else ((0x40, 0x41), (0x42,))

    def pattern(seed: str, nbytes: int) -> bytes:
        sides = [noise_of(*side)(seed, nbytes) for side in levels]
        return bytes(sides[at % pixel // size % 4 // 2][at] for at in range(nbytes))

    return pattern


def _decode(
    profile: str,
    channels: Mapping[str, int],
    levels: Levels,
    dtype: str = "int8",
    pattern: Pattern = noise,
    layout: str = "dense",
    ranges: Mapping[str, Pattern] | None = None,
    scales: Mapping[str, tuple[float, int]] | None = None,
    **parameters: Any,
) -> CaseJob:
    """By role, `ranges` bounds a head's values, and `scales` is its scale and zero point."""
    shapes = {
        (role, level): (rows, columns, anchors * each)
        for level, (rows, columns, anchors) in enumerate(levels)
        for role, each in channels.items()
    }
    if "mask_coefficients" in channels:
        shapes["mask_basis", 0] = 160, 160, 32
    heads, patterns = [], []
    for role, level in shapes:
        values = (ranges or {}).get(role, pattern)
        if dtype == "int8":
            quantization = scales[role] if scales else _QUANTIZATIONS.get(values, (0.04, -3))
            heads.append(Head(role, level, *quantization))
            values = pattern
        else:
            heads.append(Head(role, level))
        if profile == "decoded_v1" and role == "boxes":
            values = _corners(dtype, layout, shapes[role, level][2])
        patterns.append(values)
    op = BoxDecode(profile=profile, heads=heads, **_DEFAULTS | parameters)
    inputs = tuple(TensorSpec(shape, dtype, _layout(layout, shape)) for shape in shapes.values())
    return CaseJob(op, inputs, pattern=patterns)
