"""The models judge the product, so they are first checked against known numbers."""

import hashlib

import numpy as np
import pytest

from .layouts import mla_cblocked_bytes, mla_tiled_bytes
from .preproc import box_footprint, filter_rois, preproc
from .vectors import VECTORS, pattern_planes

pytestmark = pytest.mark.filterwarnings("error")

INT8, BF16 = np.int8, np.uint16


def locate(pack, shape, dtype, index, *layout):
    """Where one element lands: its offset, or (low, high) for BF16. All else must be zero."""
    values = np.zeros(shape, dtype)
    values[index] = 0x0201 if dtype is BF16 else 1
    stored = pack(values, *layout)
    assert len(stored) - stored.count(0) == values.itemsize
    return (stored.index(1), stored.index(2)) if dtype is BF16 else stored.index(1)


def offsets(pack, shape, dtype, indices, *layout):
    return [locate(pack, shape, dtype, index, *layout) for index in indices]


def low_bytes(found):
    return [offset[0] if isinstance(offset, tuple) else offset for offset in found]


def gray(rows):
    return [np.array(rows, np.uint8)[..., None]]


@pytest.mark.parametrize(
    ("dtype", "channels", "bases", "size", "expected"),
    [
        (INT8, "compact", [0, 16, 32, 48], 64, [3, 8, 20, 35, 50]),
        (BF16, "compact", [0, 32, 48, 64], 80, [(6, 9), (14, 17), (39, 42), (54, 57), (66, 69)]),
        (INT8, "pad_to_16", [0, 64, 96, 128], 144, [16, 34, 81, 112, 130]),
        (
            BF16,
            "pad_to_16",
            [0, 128, 192, 256],
            288,
            [(32, 48), (66, 82), (161, 177), (224, 240), (258, 274)],
        ),
    ],
)
def test_tiled_offsets(dtype, channels, bases, size, expected):
    shape, layout = (3, 3, 3), ((2, 2, 3), channels)
    corners = [(0, 0, 0), (0, 2, 0), (2, 0, 0), (2, 2, 0)]
    probes = [(0, 1, 0), (1, 0, 2), (1, 2, 1), (2, 1, 0), (2, 2, 2)]
    assert len(mla_tiled_bytes(np.zeros(shape, dtype), *layout)) == size
    assert low_bytes(offsets(mla_tiled_bytes, shape, dtype, corners, *layout)) == bases
    assert offsets(mla_tiled_bytes, shape, dtype, probes, *layout) == expected


@pytest.mark.parametrize(
    ("dtype", "shape", "tile", "channels", "size"),
    [
        (INT8, (601, 601), (67, 601), "pad_to_16", 365408),
        (INT8, (213,), (64,), "pad_to_16", 224),
        (BF16, (213,), (213,), "pad_to_16", 448),
        (BF16, (213,), (1000,), "pad_to_16", 448),
        (INT8, (2, 3, 3, 3), (1, 2, 2, 2), "compact", 256),
    ],
)
def test_tiled_sizes(dtype, shape, tile, channels, size):
    assert len(mla_tiled_bytes(np.zeros(shape, dtype), tile, channels)) == size


def test_channel_tiles_are_slower_than_depth_tiles():
    probes = [(1, 0, 0, 0), (0, 0, 0, 2)]
    found = offsets(mla_tiled_bytes, (2, 3, 3, 3), INT8, probes, (1, 2, 2, 2), "compact")
    assert found == [64, 128]


def test_axes_assign_roles_and_the_rest_are_outer():
    values = np.arange(48, dtype=np.uint8).reshape(3, 2, 4, 2)  # C, outer, W, outer
    images = [values[:, i, :, j].T for i in range(2) for j in range(2)]
    expected = b"".join(mla_tiled_bytes(image, (3, 2), "compact") for image in images)
    assert mla_tiled_bytes(values, (3, 2), "compact", axes=(2, 0)) == expected


@pytest.mark.parametrize(
    ("dtype", "size", "expected"),
    [
        (INT8, 288, [0, 16, 96, 164, 272]),
        (BF16, 576, [(0, 16), (32, 48), (192, 208), (324, 340), (544, 560)]),
    ],
)
def test_cblocked_offsets(dtype, size, expected):
    shape = (2, 3, 33)
    probes = [(0, 0, 0), (0, 1, 0), (0, 0, 16), (1, 1, 20), (1, 2, 32)]
    assert len(mla_cblocked_bytes(np.zeros(shape, dtype), shape)) == size
    assert offsets(mla_cblocked_bytes, shape, dtype, probes, shape) == expected


def test_cblocked_blocks_restart_in_each_tile():
    probes = [(0, 0, 0), (0, 2, 0), (0, 0, 20), (0, 2, 20), (1, 2, 32)]
    found = offsets(mla_cblocked_bytes, (2, 3, 33), INT8, probes, (2, 2, 20))
    assert found == [0, 128, 192, 256, 284]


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
