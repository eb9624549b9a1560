"""The models judge the product, so they are first checked against known numbers."""

import hashlib

import numpy as np
import pytest

from reference.layouts import mla_cblocked_bytes, mla_tiled_bytes
from reference.preproc import box_footprint, filter_rois, preproc
from tests.reference.known_layouts import BLOCKED, TILED
from tests.reference.vectors import VECTORS, pattern_planes

pytestmark = pytest.mark.filterwarnings("error")


def gray(rows):
    return [np.array(rows, np.uint8)[..., None]]


@pytest.mark.parametrize("known", TILED, ids=str)
def test_tiled_offsets(known):
    for values, storage in known.probes():
        assert mla_tiled_bytes(values, known.tile, known.channels) == storage


def test_axes_assign_roles_and_the_rest_are_outer():
    values = np.arange(48, dtype=np.uint8).reshape(3, 2, 4, 2)  # C, outer, W, outer
    images = [values[:, i, :, j].T for i in range(2) for j in range(2)]
    expected = b"".join(mla_tiled_bytes(image, (3, 2), "compact") for image in images)
    assert mla_tiled_bytes(values, (3, 2), "compact", axes=(2, 0)) == expected


@pytest.mark.parametrize("known", BLOCKED, ids=str)
def test_cblocked_offsets(known):
    for values, storage in known.probes():
        assert mla_cblocked_bytes(values, known.tile) == storage


@pytest.mark.parametrize("vector", VECTORS, ids=lambda v: v["sha256"][:8])
def test_preproc_vectors(vector):
    params = vector["params"]
    planes = pattern_planes(params["input_format"], vector["source_size"])
    out = preproc(planes, vector["output_shape"], vector["dtype"], vector["layout"], **params)
    assert len(out) == vector["nbytes"]
    assert out[:16].hex() == vector["first_16"]
    assert hashlib.sha256(out).hexdigest() == vector["sha256"]


@pytest.mark.parametrize(
    ("output_format", "expected"),
    [
        ("rgb", [10, 20, 30, 32, 40, 47, 77, 80, 82, 100, 100, 100]),
        ("bgr", [30, 20, 10, 47, 40, 32, 82, 80, 77, 100, 100, 100]),
        ("gray", [10, 32, 77, 100]),
    ],
)
def test_gray_roi_blends_with_each_channels_padding(output_format, expected):
    # The ROI is (padding, 100); doubling it weights the pixel by 0, 1/4, 3/4 and 1.
    out = preproc(
        gray([[100]]),
        (1, 4, len(expected) // 4),
        "uint8",
        input_format="gray",
        output_format=output_format,
        source_rois=[(0, -1, 0, 2, 1)],
        destination=(0, 0, 4, 1),
        padding=(10, 20, 30),
    )
    assert list(out) == expected


def test_roi_filter_keeps_order_and_counts_each_drop():
    canvas = (0, 0, 8, 6)
    records = [
        (0, 0, 0, 0, 1),  # empty
        (1, -8192, 8192, 4096, 1),  # at the limits, and nowhere near the frame
        (2, 0, 0, 1, 1),  # no such frame
        (0, 8193, 0, 1, 1),
        (0, 0, 0, 1, 1, (7, 0, 2, 1)),  # crosses the right edge
        (0, 0, 0, 1, 1, (7, 5, 1, 1)),
        (0, 0, 0, 1, 1, None),  # valid, but both slots are taken
        (0, 0, 0, 1, 4097),  # invalid rather than overflow
    ]
    assert filter_rois(records, 2, 2, (8, 6), canvas) == {
        "accepted_rois": [(1, canvas), (5, (7, 5, 1, 1))],
        "requested_rois": 8,
        "dropped_invalid": 5,
        "dropped_overflow": 1,
    }


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([], [0, 0, 0, 0, 0, 0]),
        ([(2, 0, 0, 1, 1), (1, 0, 0, 1, 1), (0, 0, 0, 1, 1, (1, 0, 1, 1))], [25, 6, 6, 15, 0, 0]),
    ],
)
def test_survivors_close_up_and_unused_slots_are_zero(records, expected):
    out = preproc(
        gray([[[10]], [[20]]]),
        (3, 1, 2, 1),
        "int8",
        input_format="gray",
        output_format="gray",
        source_rois=records,
        destination=(0, 0, 1, 1),
        interpolation="identity",
        quantization=(1.0, 5),
        padding=(1, 2, 3),
    )
    assert list(out) == expected


def test_planar_stores_each_image_as_chw():
    batch = np.arange(12, dtype=np.uint8).reshape(2, 1, 2, 3)
    out = preproc([batch], batch.shape, "uint8", "planar", destination=(0, 0, 2, 1))
    assert list(out) == [0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11]


def test_int8_saturates_infinities_and_rounds_ties_to_even():
    out = preproc(
        [np.array([[[255, 255, 5]]], np.uint8)],
        (1, 1, 3),
        "int8",
        destination=(0, 0, 1, 1),
        multiplier=(65504, -65504, 0.5),
        quantization=(1.0, 1),
    )
    assert np.frombuffer(out, np.int8).tolist() == [127, -128, 3]


@pytest.mark.parametrize(
    ("roi_extent", "destination_extent", "taps"),
    [(4, 4, 1), (2, 4, 1), (3, 2, 2), (16, 2, 8), (17, 2, 9), (31, 4, 9)],
)
def test_box_footprint(roi_extent, destination_extent, taps):
    assert box_footprint(roi_extent, destination_extent) == taps
