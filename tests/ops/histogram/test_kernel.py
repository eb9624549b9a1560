import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evrun import ops
from reference.histogram import counts_of
from tests.support.images import noise, packed


def slopes(pixels):
    """Neighbours are close and seldom equal, as in a photograph."""
    return (np.arange(pixels) // 37).astype(np.uint8) + noise(pixels) % 8


CONTENTS = {
    "noise": lambda shape: noise(shape),
    "black": lambda shape: np.zeros(shape, np.uint8),
    "white": lambda shape: np.full(shape, 255, np.uint8),
    "ramp": lambda shape: (np.arange(np.prod(shape)) % 256).astype(np.uint8).reshape(shape),
    "two levels": lambda shape: np.where(noise(shape) < 8, 63, 64).astype(np.uint8),
    "runs": lambda shape: np.resize(np.repeat(noise(999), 45), shape),
    "slopes": lambda shape: slopes(np.prod(shape)).reshape(shape),
}


def check(rig, images):
    rig.check(ops.Histogram(), [packed(images)], [], counts_of(images).tobytes())


@settings(max_examples=150)
@given(
    outer=st.lists(st.integers(1, 4), max_size=3),
    height=st.integers(1, 70),
    width=st.integers(1, 130),
    content=st.sampled_from(list(CONTENTS)),
)
def test_ranks_three_to_six(rig, outer, height, width, content):
    check(rig, CONTENTS[content]((*outer, height, width, 1)))


@pytest.mark.parametrize("start", [1, 1000, 12 * 1024 - 65, 16 * 1024 - 65, 64 * 1024 - 65])
def test_every_tail_where_the_method_changes(rig, start):
    for pixels in range(start, start + 131):
        check(rig, noise((1, pixels, 1), seed=pixels))


@pytest.mark.parametrize("content", CONTENTS)
@pytest.mark.parametrize(
    "shape", [(1080, 1920, 1), (3, 401, 599, 1), (1, 700_001, 1), (1500, 1, 3, 1)]
)
def test_large_images_and_batches(rig, shape, content):
    check(rig, CONTENTS[content](shape))


@pytest.mark.parametrize("pixels", [192 * 1024, 25 * 8384])  # the least for pairs; whole chunks
@pytest.mark.parametrize("over", [-64, -1, 0, 1, 63, 64])
def test_where_the_table_of_pairs_starts_and_ends(rig, pixels, over):
    check(rig, slopes(pixels + over).reshape(1, -1, 1))


def test_an_image_whose_parts_suit_different_methods(rig):
    parts = [CONTENTS[name]((20_011,)) for name in CONTENTS]
    check(rig, np.concatenate(parts * 8).reshape(1, -1, 1))


def test_lines_that_are_flat_but_for_one_pixel(rig):
    lines = np.full((1100, 64, 1), 200, np.uint8)
    lines[np.arange(1100), np.arange(1100) % 64] ^= 1 << noise((1100, 1)) % 8
    check(rig, lines)


def test_one_pair_of_close_values_more_than_65536_times(rig):
    check(rig, np.resize(np.uint8([10, 11, 12, 13, 14, 15]), (1, 500_000, 1)))


def test_a_count_that_float32_cannot_hold(rig):
    image = np.full((4097, 4097, 1), 7, np.uint8)
    expected = np.zeros(256, np.int32)
    expected[7] = 16_785_409
    rig.check(ops.Histogram(), [packed(image)], [], expected.tobytes())
