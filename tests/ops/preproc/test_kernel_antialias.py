"""The antialiasing filters against Pillow itself, and where they run short of room."""

import numpy as np
import PIL
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from evrun import Rect, TensorSpec, ops
from tests.ops.preproc.strategies import ANTIALIASED
from tests.ops.preproc.test_kernel import EXAMPLES, check, stretch
from tests.support.images import PreprocJob, noise, noise_planes, packed

FILTERS = {
    "bilinear_antialias": Image.Resampling.BILINEAR,
    "bicubic_antialias": Image.Resampling.BICUBIC,
}

each_filter = pytest.mark.parametrize("interpolation", ANTIALIASED)


def pillow_resize(pixels, size, interpolation):
    image = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    if int(PIL.__version__.split(".")[0]) < 13:  # these order the passes by other rules
        down_first = image.height - size[1] > max(0, 2 * (image.width - size[0]))
        between = (image.width, size[1]) if down_first else (size[0], image.height)
        image = image.resize(between, FILTERS[interpolation])
    return np.atleast_3d(image.resize(size, FILTERS[interpolation]))


def check_gives(rig, planes, expected, **params):
    op = ops.Preproc(**{"destination": (0, 0, *expected.shape[1::-1]), **params})
    output = TensorSpec(expected.shape, "uint8")
    rig.check(op, [packed(plane) for plane in planes], [output], expected.tobytes())


def check_resize(rig, pixels, size, interpolation):
    name = "gray" if pixels.shape[-1] == 1 else "rgb"
    params = {"input_format": name, "output_format": name, "interpolation": interpolation}
    check_gives(rig, [pixels], pillow_resize(pixels, size, interpolation), **params)


@st.composite
def sizes(draw):
    long = draw(st.one_of(st.integers(1, 70), st.integers(1, 4096)))
    return tuple(draw(st.permutations([long, draw(st.integers(1, 40))])))


@settings(max_examples=EXAMPLES // 10)
@given(sizes(), sizes(), st.sampled_from([1, 3]), st.sampled_from(ANTIALIASED), st.booleans())
def test_any_resize_equals_pillow(rig, before, after, channels, interpolation, is_stark):
    pixels = noise((*before[::-1], channels))
    check_resize(rig, (pixels & 1) * np.uint8(255) if is_stark else pixels, after, interpolation)


@each_filter
@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param((50, 70), (40, 50), id="the last to go across first"),
        pytest.param((50, 71), (40, 50), id="the first to go down first"),
        pytest.param((30, 50), (40, 49), id="wider and lower"),
        pytest.param((30, 50), (40, 51), id="wider and higher"),
        pytest.param((50, 70), (50, 31), id="no pass across"),
        pytest.param((50, 70), (31, 70), id="no pass down"),
        pytest.param((4096, 40), (1, 1), id="the most taps across"),
        pytest.param((40, 4096), (1, 1), id="the most taps down"),
        pytest.param((1, 1), (4096, 2), id="one pixel"),
        pytest.param((4096, 70), (4000, 3), id="more lines than the ring holds"),
        pytest.param((700, 1100), (9, 2), id="more batches than the ring has"),
    ],
)
def test_extremes_equal_pillow(rig, before, after, interpolation):
    check_resize(rig, noise((*before[::-1], 3)), after, interpolation)


@pytest.mark.parametrize("input_format", ["gray", "nv16", "rgb"])
def test_every_number_of_taps_across(rig, input_format):
    """A tier may estimate each sum, and correct those near a tie. Black and white pixels give the
    greatest errors, and no pass down hides them."""
    params = {"input_format": input_format, "interpolation": "bilinear_antialias"}
    for taps in range(4, 23):
        planes = noise_planes(input_format, (2 * (17 * taps + 4), 24), seed=taps)
        stark = [(plane & 1) * np.uint8(255) for plane in planes]
        check(rig, stretch(stark, (67, 24), "uint8", **params))


@each_filter
def test_a_crop_that_leaves_its_frame_is_resized_with_its_padding(rig, interpolation):
    pixels, padding = noise((40, 60, 3)), (250, 3, 90)
    crop = np.full((70, 100, 3), padding, np.uint8)
    crop[11:51, 23:83] = pixels
    for size in [(31, 29), (90, 9)]:
        expected = pillow_resize(crop, size, interpolation)
        params = {"source_rois": [(0, -23, -11, 100, 70)], "padding": padding}
        check_gives(rig, [pixels], expected, interpolation=interpolation, **params)


@each_filter
def test_yuv_planes_are_resized_alike_with_chroma_repeated(rig, interpolation):
    y, uv = noise_planes("nv12", (90, 60))
    yuv = np.concatenate([y, uv.repeat(2, axis=0).repeat(2, axis=1)], axis=-1)
    for width, height in [(23, 17), (70, 9), (101, 77)]:
        # As NV16 of twice the width, the resized planes can be coloured with no more sampling.
        resized = pillow_resize(yuv[3:58, 5:88], (width, height), interpolation)
        planes = [resized[..., :1].repeat(2, axis=1), resized[..., 1:]]
        case = stretch(
            planes, (width, height), "uint8", input_format="nv16", interpolation="nearest"
        )
        expected = np.frombuffer(case.expected(), np.uint8).reshape(height, width, 3)
        params = {"input_format": "nv12", "source_roi": (5, 3, 83, 55)}
        check_gives(rig, [y, uv], expected, interpolation=interpolation, **params)


@pytest.mark.parametrize("input_format", ["gray", "i420"])
@pytest.mark.parametrize(
    ("rows", "size"),
    [(4096, (32, 1)), (4096, (4096, 1)), (26, (32, 1)), (26, (1700, 1)), (26, (4080, 1))],
)
def test_the_most_scratch(rig, input_format, rows, size):
    params = {
        "input_format": input_format,
        "interpolation": "bicubic_antialias",
        "source_rois": [(0, -1, -1, 4096, rows)],
        "destination": (0, 0, *size),
    }
    planes = noise_planes(input_format, (4096, 26))
    case = PreprocJob(planes, (1, 4096, 3), "float32", "contiguous", params)
    check(rig, case)


@each_filter
@pytest.mark.parametrize(
    ("before", "after"), [((640, 427), (383, 256)), ((4096, 16), (65536, 256))]
)
async def test_resize_then_centre_crop_through_the_daemon(client, before, after, interpolation):
    pixels = noise((*before[::-1], 1))
    left, top = ((side - 224) // 2 for side in after)
    op = ops.Preproc(
        input_format="gray",
        output_format="gray",
        interpolation=interpolation,
        destination=Rect(-left, -top, *after),
        clip_destination=True,
    )
    output = TensorSpec((224, 224, 1), "uint8")
    plan = await client.prepare(op, [pixels], [output])
    assert plan.extensions == (interpolation, "clip_destination")
    (actual,) = await client.run(op, pixels, outputs=[output])
    expected = pillow_resize(pixels, after, interpolation)[top : top + 224, left : left + 224]
    assert np.array_equal(actual, expected)
