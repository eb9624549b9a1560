import hashlib
import itertools
import os

import numpy as np
import pytest
from hypothesis import given, settings

from tests.ops.preproc import strategies
from tests.reference.vectors import VECTORS, pattern_planes
from tests.support.images import FORMATS, IMAGENET, PreprocJob, noise, noise_planes, packed, pitched

EXAMPLES = int(os.environ.get("PREPROC_EXAMPLES", 100))
RESIZING = [name for name in strategies.INTERPOLATIONS if name != "identity"]
INT8 = {**IMAGENET, "quantization": (48.0, -14)}


def check(rig, case, gaps=None):
    inputs = [
        pitched(plane, *gaps[index]) if gaps else packed(plane)
        for index, plane in enumerate(case.planes)
    ]
    rig.check(case.op, inputs, [case.output], case.expected())


def stretch(planes, size, dtype="float32", layout="contiguous", **params):
    width, height = size
    shape = (*planes[0].shape[:-3], height, width, 3)
    return PreprocJob(
        planes, shape, dtype, layout, {"destination": (0, 0, width, height), **params}
    )


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["sha256"][:8])
def test_known_outputs(rig, vector):
    planes = pattern_planes(vector["params"]["input_format"], vector["source_size"])
    case = PreprocJob(
        planes, vector["output_shape"], vector["dtype"], vector["layout"], vector["params"]
    )
    assert hashlib.sha256(case.expected()).hexdigest() == vector["sha256"]
    check(rig, case)


@settings(max_examples=EXAMPLES)
@given(strategies.cases(roi_list=False), strategies.gaps())
def test_images_equal_the_model(rig, case, gaps):
    check(rig, case, gaps)


@settings(max_examples=EXAMPLES)
@given(strategies.cases(roi_list=True), strategies.gaps())
def test_roi_lists_equal_the_model(rig, case, gaps):
    check(rig, case, gaps)


@pytest.mark.parametrize("interpolation", RESIZING)
@pytest.mark.parametrize("input_format", FORMATS)
def test_every_format_with_every_interpolation(rig, input_format, interpolation):
    planes = noise_planes(input_format, (420, 36))
    params = {"input_format": input_format, "interpolation": interpolation}
    for size in [(420, 36), (210, 18), (140, 12), (140, 18), (70, 6), (97, 11), (533, 47)]:
        check(rig, stretch(planes, size, "uint8", **params))
        check(rig, stretch(planes, size, "int8", **params, **INT8))
        check(rig, stretch(planes, size, "float32", **params))


@pytest.mark.parametrize(("input_format", "dtype"), [("rgb", "bfloat16"), ("nv16", "uint8")])
def test_every_row_length_up_to_two_windows(rig, input_format, dtype):
    for width in range(1, 132):
        planes = noise_planes(input_format, (2 * width, 3), seed=width)
        check(rig, stretch(planes, (132 - width, 2), dtype, input_format=input_format))


@pytest.mark.parametrize(
    ("source", "destination"),
    [
        ((1920, 1080), (0, 140, 640, 360)),
        ((1920, 1080), (0, 91, 416, 234)),
        ((1280, 720), (0, 140, 640, 360)),
        ((3840, 2160), (0, 140, 640, 360)),
    ],
)
@pytest.mark.parametrize("layout", ["contiguous", ((32, 32, 3), "compact")])
def test_camera_frames(rig, source, destination, layout):
    side = destination[2]
    unit = {"multiplier": (1 / 255,) * 3, "quantization": (255, -128)}
    coefficients = unit if layout == "contiguous" else INT8
    params = {
        "input_format": "nv12",
        "destination": destination,
        "padding": (114,) * 3,
        **coefficients,
    }
    check(rig, PreprocJob(noise_planes("nv12", source), (side, side, 3), "int8", layout, params))


@pytest.mark.parametrize("input_format", ["gray", "bgr", "nv12"])
def test_steep_reductions(rig, input_format):
    planes = noise_planes(input_format, (1920, 20))
    for interpolation in ("nearest", "bilinear", "bicubic"):
        for width in (7, 50, 224, 299, 416):
            params = {"input_format": input_format, "interpolation": interpolation}
            check(rig, stretch(planes, (width, 3), "bfloat16", **params))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("input_format", ["gray", "rgb", "nv12", "i420"])
def test_every_spread_of_taps_with_every_tail(rig, input_format, interpolation):
    """How far apart the taps lie decides how many windows of a row are loaded for a vector."""
    ratios = itertools.cycle([0.7, 2.6, 4.3, 5.5, 9.4, 13.3, 3.7, 21.1, 50.3])
    params = {"input_format": input_format, "interpolation": interpolation}
    for width, ratio in zip(range(9, 42), ratios, strict=False):
        planes = noise_planes(input_format, (2 * round(width * ratio / 2), 14), seed=width)
        check(rig, stretch(planes, (width, 3), "float32" if width % 3 else "uint8", **params))


@pytest.mark.parametrize("input_format", ["gray", "rgb", "nv12", "i420"])
def test_every_size_of_box_across_the_frames_edges(rig, input_format):
    """Bright pixels make the greatest sums, which must not carry from one channel to the next."""
    planes = [plane | np.uint8(0xF0) for plane in noise_planes(input_format, (150, 40))]
    params = {"input_format": input_format, "interpolation": "box_average", "padding": (255, 0, 9)}
    for width, height in zip(range(13, 180, 11), range(49, 1, -3), strict=True):
        rois = [(0, -5, -9, width, height), (0, 101, 22, width, height), (0, 3, 1, width, height)]
        params |= {"source_rois": rois, "destination": (0, 0, 26, 7)}
        check(rig, PreprocJob(planes, (3, 7, 26, 3), "float32", "contiguous", params))


@pytest.mark.parametrize("matrix", strategies.MATRICES)
def test_every_chroma_pair_at_many_lumas(rig, matrix):
    uv = np.stack(np.meshgrid(*[np.arange(256, dtype=np.uint8)] * 2), axis=-1).repeat(8, axis=0)
    planes = [noise((2048, 512, 1)), uv]
    params = {"input_format": "nv16", "color_matrix": matrix, "interpolation": "identity"}
    check(rig, stretch(planes, (512, 2048), "uint8", **params))


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_binary16_subnormals_survive(rig, interpolation, dtype):
    """A slight enlargement has fractions near zero, and on a dark image their products are tiny."""
    planes = [noise((500, 500, 1)) & 1]
    case = stretch(planes, (501, 501), dtype, input_format="gray", interpolation=interpolation)
    values = np.frombuffer(case.expected(), dtype)
    assert ((values > 0) & (values < 2**-14)).any()
    check(rig, case)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param((4095, 20), (4096, 27), id="tiny fractions across"),
        pytest.param((100, 500), (101, 501), id="tiny fractions down"),
        pytest.param((3001, 203), (1000, 67), id="sparse taps"),
        pytest.param((182, 302), (61, 101), id="small fractions both ways"),
    ],
)
def test_subnormal_steps_between_rows(rig, before, after):
    """Kernels round these steps more cheaply where the fractions show that none is so small."""
    for brightest in (1, 3):
        check(rig, stretch([noise((*before[::-1], 3)) & brightest], after))


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_sums_just_beside_a_power_of_two(rig, dtype):
    """This is where the cheap ways to round to binary16 are most easily wrong."""
    levels = np.array([0, 1, 2, 3, 4, 15, 16, 17, 63, 64, 65, 127, 128, 129, 255], np.uint8)
    planes = [levels[noise((700, 700, 3)) % len(levels)]]
    check(rig, stretch(planes, (701, 699), dtype))


@pytest.mark.parametrize(
    ("multiplier", "quantization"),
    [(127.9, 2**-8), (128.1, 2**-8), (400, 2**-10), (2**-20, 4096), (3 * 2**-23, 60000), (1, 1)],
)
def test_int8_where_binary16_overflows_or_underflows(rig, multiplier, quantization):
    params = {"multiplier": (multiplier,) * 3, "quantization": (quantization, -100)}
    check(rig, stretch([noise((60, 200, 3))], (211, 67), "int8", **params))


@pytest.mark.parametrize("input_format", ["nv12", "i420", "nv16"])
def test_whole_ratios_from_even_and_odd_origins(rig, input_format):
    planes = noise_planes(input_format, (200, 30))
    for across, down, x, y in itertools.product((1, 2, 4, 6), (2, 3, 4), (0, 1), (0, 1)):
        roi = (x, y, 33 * across, 5 * down)
        check(rig, stretch(planes, (33, 5), "uint8", input_format=input_format, source_roi=roi))


@pytest.mark.parametrize("interpolation", RESIZING)
@pytest.mark.parametrize("input_format", ["gray", "rgb", "i420", "nv12"])
def test_the_widest_rows_fit_in_scratch(rig, input_format, interpolation):
    planes = noise_planes(input_format, (4096, 2))
    params = {"input_format": input_format, "interpolation": interpolation, "padding": (9, 8, 7)}
    for roi_width, width in [(4095, 4096), (4096, 4095), (4096, 1300), (4096, 600), (1, 4096)]:
        rois = [(0, -1, -1, roi_width, 4)]
        case = stretch(planes, (4096, 3), source_rois=rois, **params)
        case.params["destination"] = (0, 0, width, 3)
        check(rig, case)


def test_the_tallest_image_and_the_steepest_reduction(rig):
    check(rig, stretch([noise((4096, 2, 3))], (3, 4095)))
    check(rig, stretch([noise((3, 4096, 3))], (1, 1), interpolation="bicubic"))
    check(rig, stretch([noise((1, 1, 3))], (1, 1), "uint8"))


def test_a_large_batch(rig):
    check(
        rig, stretch([noise((5, 8, 60, 80, 3))], (33, 21), "int8", ((8, 16, 3), "compact"), **INT8)
    )


def test_fifty_crops_and_an_empty_list(rig):
    planes = [noise((2, 300, 400, 3))]
    rois = [(n % 2, 9 * n - 30, 7 * n - 30, 20 + n, 90 - n) for n in range(60)]
    params = {"destination": (1, 2, 30, 40), "padding": (1, 2, 3), **INT8}
    layout = ((7, 9, 3), "pad_to_16")
    check(
        rig, PreprocJob(planes, (5, 10, 44, 32, 3), "int8", layout, {**params, "source_rois": rois})
    )
    empty = PreprocJob(planes, (3, 44, 32, 3), "int8", layout, {**params, "source_rois": []})
    assert not any(empty.expected())
    check(rig, empty)


@pytest.mark.parametrize("interpolation", RESIZING)
def test_clipping_is_a_crop_of_the_whole_resize(rig, interpolation):
    planes = noise_planes("nv12", (90, 50))
    params = {"input_format": "nv12", "interpolation": interpolation}
    whole = stretch(planes, (45, 25), "uint8", **params).expected()
    crop = np.frombuffer(whole, np.uint8).reshape(25, 45, 3)[3:23, 7:37]
    params |= {"destination": (-7, -3, 45, 25), "clip_destination": True}
    case = PreprocJob(planes, crop.shape, "uint8", "contiguous", params)
    rig.check(case.op, [packed(plane) for plane in planes], [case.output], crop.tobytes())


@pytest.mark.parametrize("interpolation", RESIZING)
@pytest.mark.parametrize("input_format", ["rgb", "i420"])
def test_the_largest_destination_at_its_ends_and_off_the_canvas(rig, input_format, interpolation):
    most = 2**21
    origins = [(3, 2), (-most // 2, -most // 3), (30 - most, 3 - most), (-most, 0), (0, most)]
    params = {
        "input_format": input_format,
        "interpolation": interpolation,
        "source_rois": [(0, 0, 0, 4094, 6, (x, y, most, most)) for x, y in origins],
        "destination": (0, 0, 1, 1),
        "clip_destination": True,
        "padding": (9, 8, 7),
    }
    check(
        rig,
        PreprocJob(
            noise_planes(input_format, (4094, 6)), (5, 5, 40, 3), "float32", "planar", params
        ),
    )
