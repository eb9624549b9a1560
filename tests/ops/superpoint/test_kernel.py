"""SuperPoint gives the model's bytes on every tier."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from evkernels.admission import Request, admit
from evkernels.ops.superpoint.contract import output_specs
from evkernels.ops.superpoint.descriptor import SuperPointDesc
from evrun import DeviceFault, MlaCBlocked, MlaTiled, Strided, ops
from reference.superpoint import points_of_heads
from tests.ops.rig import Bound
from tests.ops.superpoint.heads import (
    INT8_HEADS,
    PROFILES,
    as_dtype,
    point_bytes,
    random_heads,
)
from tests.support.tensors import random_values, stored

DTYPES = ("float32", "bfloat16", "int8")
each_profile = pytest.mark.parametrize("profile", PROFILES)


def check(rig, profile, heads, /, dtype="float32", layouts=(None, None), **parameters):
    """Returns the points that were found, their scores and their descriptors."""
    op = ops.SuperPoint(profile=profile, **parameters)
    depth = heads[[h.role for h in op.heads or INT8_HEADS].index("descriptors")].shape[-1]
    outputs = output_specs(op.capacity or 600, depth, dtype)
    *found, (count,) = expected = points_of_heads(op, heads, None, dtype)
    rig.check(op, list(map(stored, heads, layouts)), outputs, b"".join(map(bytes, expected)))
    return [output[:count] for output in found]


def with_peaks(peaks):
    """Each (x, y) gets about its score, and every other pixel none."""
    rows, columns = 3, 6
    logits, coarse = random_heads(rows, columns, 8)
    logits[..., :64], left = -np.inf, np.ones((rows, columns))
    for (x, y), score in peaks.items():
        logits[y // 8, x // 8, y % 8 * 8 + x % 8] = np.log(score)
        left[y // 8, x // 8] -= score
    logits[..., 64] = np.log(left)
    return [logits, coarse]


@pytest.mark.parametrize(("profile", "kept"), [*zip(PROFILES, (3, 5), strict=True)])
def test_pooling_follows_a_slope_for_three_rounds_and_greed_to_its_end(rig, profile, kept):
    heads = with_peaks({(4 + 4 * n, 9): 0.4 - 0.03 * n for n in range(10)})
    points, scores, _ = check(rig, profile, heads)
    assert points.tolist() == [[4 + 8 * n, 9] for n in range(kept)]
    np.testing.assert_allclose(scores, 0.4 - 0.06 * np.arange(kept), rtol=2e-5)


@pytest.mark.parametrize(("profile", "kept"), [*zip(PROFILES, (2, 1), strict=True)])
def test_only_pooling_keeps_tied_neighbours(rig, profile, kept):
    points, _, _ = check(rig, profile, with_peaks({(12, 9): 0.3, (9, 10): 0.3}))
    assert points.tolist() == [[12, 9], [9, 10]][:kept]


@each_profile
def test_a_point_in_the_border_suppresses_and_takes_no_slot(rig, profile):
    peaks = {(3, 9): 0.5, (6, 9): 0.4, (44, 4): 0.4, (20, 20): 0.4, (43, 19): 0.2, (20, 4): 0.1}
    points, _, _ = check(rig, profile, with_peaks(peaks), capacity=2)
    assert points.tolist() == [[43, 19], [20, 4]]


@pytest.mark.parametrize(("profile", "at_threshold"), [*zip(PROFILES, (0, 1), strict=True)])
def test_scores_next_to_the_threshold(rig, profile, at_threshold):
    for wanted in (1e-30, 0.0005, 0.9):
        heads = with_peaks({(9, 9): wanted})
        _, (score,), _ = check(rig, profile, heads, threshold=0)
        for towards, count in ((0, 1), (score, at_threshold), (1, 0)):
            threshold = float(np.nextafter(score, np.float32(towards)))
            assert len(check(rig, profile, heads, threshold=threshold)[0]) == count


@each_profile
def test_radii_and_borders(rig, profile):
    for n, radius in enumerate((0, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 32)):
        logits, coarse = random_heads(4 + radius // 4, 7, 3, seed=n)
        heads = [np.rint(logits) if n % 2 else logits, coarse]
        assert len(check(rig, profile, heads, nms_radius=radius, border=n % 6)[0])
    assert not len(check(rig, profile, heads, border=28)[0])


@each_profile
def test_shapes_and_depths(rig, profile):
    shapes = (1, 1, 1), (1, 512, 7), (512, 1, 9), (2, 33, 33), (2, 2, 4096), (34, 32, 64)
    for shape, dtype in zip(shapes, itertools.cycle(DTYPES)):
        capacity = 5 if shape[-1] > 64 else 1100
        check(rig, profile, random_heads(*shape), dtype, border=0, capacity=capacity)


def layouts_of(values):
    pixel = (values.shape[-1] + 3) * values.itemsize
    row = (values.shape[-2] + 1) * pixel
    yield from (None, Strided((0, row, pixel, values.itemsize)))
    if values.dtype != np.float32:
        yield from map(MlaCBlocked, ((5, 7, 80), (2, 3, 32), (3, 1, 20)))
        yield from (MlaTiled((2, 4, 80), "compact"), MlaTiled((3, 2, 19), "pad_to_16"))
        yield MlaTiled((1, 5, 1), "compact")


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_layout(rig, dtype):
    pairs = zip(random_heads(5, 7, 40), INT8_HEADS, strict=True)
    heads = [as_dtype(values[None], dtype, head) for values, head in pairs]
    described = INT8_HEADS if dtype == "int8" else None
    for n, layouts in enumerate(zip(*map(layouts_of, heads), strict=True)):
        check(rig, PROFILES[n % 2], heads, DTYPES[n % 3], layouts, heads=described, border=0)


def test_heads_in_the_other_order_with_their_own_dtypes(rig):
    logits, coarse = random_heads(3, 4, 16)
    heads = [as_dtype(coarse, "bfloat16", None), as_dtype(logits, "int8", INT8_HEADS[0])]
    check(rig, PROFILES[0], heads, heads=[ops.Head("descriptors"), INT8_HEADS[0]])


@pytest.mark.parametrize(("profile", "step"), [*zip(PROFILES, (1, 5), strict=True)])
def test_flat_logits_come_in_raster_order(rig, profile, step):
    logits, coarse = random_heads(4, 5, 8)
    points, _, _ = check(rig, profile, [0 * logits, coarse], threshold=0, border=0)
    raster = [[x, y] for y in range(0, 32, step) for x in range(0, 40, step)]
    assert points.tolist() == raster[:600]


@each_profile
def test_cells_that_are_not_finite_have_no_point(rig, profile):
    logits, coarse = random_heads(3, 65, 8)
    for row, bad in enumerate((np.nan, np.inf)):
        logits[row, range(65), range(65)] = bad
    logits[2, 1:] = -np.inf
    points, _, _ = check(rig, profile, [logits, coarse], threshold=0, border=0)
    assert {(x // 8, y // 8) for x, y in points} == {(0, 2)}


@each_profile
def test_any_bits_give_finite_results(rig, profile):
    for seed, dtype in enumerate(DTYPES):
        logits, coarse = (random_values((6, 6, c), "float32", seed) for c in (65, 3))
        logits[:3] = random_heads(3, 6, 1, spread=20)[0] - 150 * seed
        coarse[0], coarse[1, :, 0], coarse[2] = 0, (np.nan, np.inf, -np.inf)[seed], 1e-30
        _, scores, unit = check(rig, profile, [logits, coarse], dtype, threshold=0, border=0)
        assert ((scores > 0) & (scores <= 1)).all()
        assert dtype != "float32" or (np.abs(unit) < 1.000001).all()


def test_square_roots_of_every_magnitude(rig):
    logits, coarse = random_heads(16, 16, 2)
    coarse *= np.float32(2.0 ** np.linspace(-45, 65, 256)).reshape(16, 16, 1)
    check(rig, PROFILES[0], [logits, coarse], nms_radius=0, capacity=3000)


def test_the_greatest_capacity_is_cleared(rig):
    check(rig, PROFILES[1], random_heads(2, 2, 1), "int8", capacity=65536)


def test_the_firmware_checks_again(rig):
    device, heads = next(iter(rig.devices.values())), random_heads(2, 3, 8)
    op, inputs = ops.SuperPoint(profile=PROFILES[0]), list(map(stored, heads))
    with Bound(admit(Request(op, tuple(one.spec for one in inputs))), inputs) as job:

        def run_with(path, value):
            part = desc = SuperPointDesc.from_buffer_copy(job.descriptor)
            *parents, field = path.split(".")
            for parent in parents:
                part = getattr(part, parent)
            setattr(part, field, value)
            return rig.wait(job.run(device, bytes(desc)))

        assert run_with("border", 1) == point_bytes(replace(op, border=1), heads)
        for path, value, said in (
            ("profile", 2, "profile"),
            ("logits.width", 513, "logits"),
            ("logits.channels", 64, "logits.channels"),
            ("logits.tensor.type", 3, "head"),
            ("coarse.height", 1, "coarse"),
            ("coarse.channels", 4097, "coarse.channels"),
            ("coarse.channels", 0, "head"),
            ("descriptor_type", 3, "descriptor_type"),
            ("capacity", 0, "capacity"),
            ("capacity", 601, "span.size"),
            ("nms_radius", 33, "nms_radius"),
            ("border", 2049, "border"),
            ("threshold", np.nan, "threshold"),
            ("workspace.size", 8, "span.size"),
        ):
            with pytest.raises(DeviceFault, match=said):
                run_with(path, value)
