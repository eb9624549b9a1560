"""BoxDecode's cases."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from evkernels.admission import Request, admit
from evkernels.dtypes import DType
from evkernels.geometry import Rect
from evkernels.layouts import Contiguous, Layout, MlaCBlocked, Strided
from evkernels.operands.heads import Head
from evkernels.ops.box_decode.parameters import BoxDecode
from evkernels.spec import TensorSpec
from evrun.qualify.case import Case, Step, case
from evrun.qualify.patterns import Pattern, constant, noise, noise_of

Levels = Sequence[tuple[int, int, int]]  # rows, columns, and anchors in a cell

_CLASSES = 5
_SEPARATE, _DFL = {"boxes": 4, "scores": _CLASSES}, {"boxes": 64, "scores": _CLASSES}
_YOLOX = {"boxes": 4, "objectness": 1, "scores": _CLASSES}
# As any byte of a float, these give values of either sign between 1/8 and 8.
_ordinary = noise_of(0x3E, 0x3F, 0x40, 0xBE, 0xBF, 0xC0, 0xC0, 0xC0)
_probable = noise_of(0x3F, *[0x3C, 0x3D, 0x3E] * 3)  # and these, values in 0..1
_pixels = noise_of(0x40, 0x41, 0x42)  # from 2 to 49
# What int8 heads need, to stand for the same.
_QUANTIZATIONS: Mapping[Pattern, tuple[float, int]] = {
    _probable: (1 / 255, -128),
    _pixels: (0.25, -128),
}


def cases() -> Iterator[Case]:
    for profile, channels, levels in (
        ("yolo_dfl_v1", _DFL, _pyramid(3)),
        ("yolo26_v1", _SEPARATE, _pyramid(3)),
        ("yolov6_v1", _SEPARATE, _pyramid(4)),
        ("yolov5_v1", {"predictions": 5 + _CLASSES}, _pyramid(3, 3)),
        ("yolov7_v1", {"predictions": 5 + _CLASSES}, _pyramid(3, 3)),
        ("yolox_v1", _YOLOX, _pyramid(3)),
        ("efficientdet_v1", _SEPARATE, _pyramid(5, 9)),
    ):
        yield case(f"profiles/{profile}", *_storages(profile, channels, levels))
    proposals = {"boxes": 4, "scores": 1}
    steps = _storages("rcnn_proposals_v1", proposals, _pyramid(5, 3), num_classes=1)
    yield case("profiles/rcnn_proposals_v1", *steps)
    yield from _ssd_cases()
    yield from _bounded_cases()

    for profile, channels in (("yolo_dfl_v1", _DFL), ("yolo26_v1", _SEPARATE)):
        steps = _storages(profile, channels | {"pose": 51}, _pyramid(2), task="pose")
        yield case(f"pose/{profile}", *steps)
    masked = _DFL | {"mask_coefficients": 32}
    step = _decode("yolo_dfl_v1", masked, _pyramid(2), task="segmentation", max_detections=3)
    yield case("masks/yolo_dfl_v1", step)

    any_bits = (
        _decode("yolox_v1", _YOLOX, _pyramid(2), dtype, noise, detection_threshold=0)
        for dtype in ("bfloat16", "float32")
    )
    yield case("values/any-bits", *any_bits)
    full, empty = (
        _decode("yolo_dfl_v1", _DFL, _pyramid(2), "int8", constant(n), nms_iou_threshold=0)
        for n in (49, 128)
    )
    yield case("reuse/full-to-empty", full, empty, full)
    yield case("workloads/yolov8-640", _yolov8(), is_timed=True)


def _bounded_cases() -> Iterator[Case]:
    """Heads that would be refused, if they held just any values."""
    with_objectness = {"boxes": 4, "scores": 1 + _CLASSES}
    centernet = {"scores": _CLASSES, "size": 2, "offset": 2}
    queries = {"boxes": 4, "scores": _CLASSES + 1}
    anchored = {"predictions": 5 + _CLASSES}
    in_pixels = {"boxes": _pixels, "scores": _probable}
    for label, channels, levels, kinds in (
        ("profiles/decoded_v1", with_objectness, _pyramid(2, 2), in_pixels),
        ("profiles/yolo_center_v1", _SEPARATE, _pyramid(3), in_pixels),
        ("profiles/detr_v1", queries, [(1, 100, 1)], {"boxes": _probable}),
        ("profiles/centernet_v1", centernet, _pyramid(1), {"offset": _probable}),
        ("probabilities/yolo_dfl_v1", _DFL, _pyramid(3), {"scores": _probable}),
        ("probabilities/yolov5_v1", anchored, _pyramid(3, 3), {"predictions": _probable}),
    ):
        yield case(label, *_storages(label.split("/")[1], channels, levels, kinds=kinds))
    export = {"predictions": 150}, [(1, 4 + _CLASSES, 1)]
    steps = _storages("yolo_export_v1", *export, score_activation="sigmoid")
    yield case("profiles/yolo_export_v1", *steps)


def _ssd_cases() -> Iterator[Case]:
    for recipe, side, grids, anchors in (
        ("ssd300", 300, (38, 19, 10, 5, 3, 1), (4, 6, 6, 6, 4, 4)),
        ("mobilenet300", 300, (19, 10, 5, 3, 2, 1), (3, 6, 6, 6, 6, 6)),
        ("mobilenet320", 320, (20, 10, 5, 3, 2, 1), (3, 6, 6, 6, 6, 6)),
        ("torchvision_lite320", 320, (20, 10, 5, 3, 2, 1), (6,) * 6),
    ):
        levels = list(zip(grids, grids, anchors, strict=True))
        given: Any = {"ssd_recipe": recipe, "model_input_size": (side, side), "destination": None}
        yield case(f"profiles/{recipe}", _decode("ssd_v1", _SEPARATE, levels, **given))


def _yolov8() -> Step:
    """One score in 256 passes, so about a quarter of the anchors are candidates."""
    return _decode(
        "yolo_dfl_v1",
        {"boxes": 64, "scores": 80},
        [(side, side, 1) for side in (80, 40, 20)],
        pattern=noise_of(*list(range(128, 213)) * 3, 30),
        num_classes=80,
        model_input_size=(640, 640),
        original_image_size=(1920, 1080),
        destination=Rect(0, 140, 640, 360),
        max_detections=300,
    )


def _pyramid(levels: int, anchors: int = 1) -> Levels:
    grids = (7, 9), (4, 5), (2, 3), (1, 2), (1, 1)
    return [(rows, columns, anchors) for rows, columns in grids[:levels]]


def _storages(
    profile: str, channels: Mapping[str, int], levels: Levels, **parameters: Any
) -> Iterator[Step]:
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
    kinds: Mapping[str, Pattern] | None = None,
    **parameters: Any,
) -> Step:
    shapes = {
        (role, level): (rows, columns, anchors * each)
        for level, (rows, columns, anchors) in enumerate(levels)
        for role, each in channels.items()
    }
    if "mask_coefficients" in channels:
        shapes["mask_basis", 0] = 160, 160, 32
    defaults: Any = {
        "num_classes": _CLASSES,
        "model_input_size": (75, 56),
        "original_image_size": (333, 201),
        "destination": Rect(-4, -3, 85, 60),
        "max_detections": 40,
    }
    heads, patterns = [], []
    for role, level in shapes:
        kind = (kinds or {}).get(role, pattern)
        if dtype == "int8":
            heads.append(Head(role, level, *_QUANTIZATIONS.get(kind, (0.04, -3))))
            kind = pattern
        else:
            heads.append(Head(role, level))
        if profile == "decoded_v1" and role == "boxes":
            kind = _corners(dtype, layout, shapes[role, level][2])
        patterns.append(kind)
    op = BoxDecode(profile=profile, heads=heads, **defaults | parameters)
    inputs = tuple(TensorSpec(shape, dtype, _layout(layout, shape)) for shape in shapes.values())
    return Step(op, inputs, admit(Request(op, inputs)).output_specs, tuple(patterns))
