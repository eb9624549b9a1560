import numpy as np
import pytest

from evkernels.admission import Request, admit
from evkernels.ops.tracker.contract import TrackerDesc
from evrun import DeviceFault, ops
from reference.tracker import _pyramid, tracker
from tests.ops.rig import Bound
from tests.support.images import noise, packed

PORTS = ("previous", "current", "points", "count", "status")


def waves(shape, shift=(0, 0)):
    """A smooth scene for each image of [..., H, W], moved by (x, y)."""
    *outer, height, width = shape
    y, x = np.mgrid[:height, :width]
    across, down, phase = np.random.default_rng(0).uniform(-0.5, 0.5, (3, 8, *outer, 1, 1))
    angles = across * (x - shift[0]) + down * (y - shift[1]) + 6 * phase
    return np.clip(128 + 25 * np.sin(angles).sum(axis=0), 0, 255).astype(np.uint8)[..., None]


def scattered(shape, capacity, seed=0):
    """The first four are the image's corners."""
    *outer, height, width = shape
    fractions = np.random.default_rng(seed).random((*outer, capacity, 2))
    fractions[..., :4, :] = [[0, 0], [1, 1], [1, 0], [0, 1]]
    return np.float32(fractions * [width - 1, height - 1])


def check(rig, previous, current, seeds, count=None, status=None, **parameters):
    count = np.full((*seeds.shape[:-2], 1), seeds.shape[-2] if count is None else count, np.int32)
    inputs = [previous, current, seeds, count, *([] if status is None else [status])]
    results = tracker(*inputs, **parameters)
    expected, ports = b"".join(out.tobytes() for out in results), PORTS[: len(inputs)]
    rig.check(ops.Tracker(**parameters), list(map(packed, inputs)), [], expected, input_ports=ports)
    return results


@pytest.mark.parametrize("half", range(1, 16))
def test_every_window(rig, half):
    shape = (50 + half, 70 - half)
    pair, seeds = (waves(shape), waves(shape, (1.3, -0.6))), scattered(shape, 24, half)
    _, status = check(rig, *pair, seeds, window_half=half, pyramid_levels=half % 5)
    assert status.sum() >= 12


def test_a_known_shift_is_found(rig):
    shape, shift = (140, 150), (2.3, -1.7)
    seeds = scattered((80, 90), 40).astype(np.int32) + 30
    points, status = check(rig, waves(shape), waves(shape, shift), seeds, pyramid_levels=1)
    assert status.all()
    assert np.abs(points - seeds - shift).max() < 0.05


@pytest.mark.parametrize("width", [7, 8, 17, 18, 19, 20, 33, 34, 35, 36, 37, 67, 68, 131])
def test_every_pixel_of_a_pyramid_counts(rig, width):
    """One step on each level, between noisy images, leaves no later step to hide an error."""
    height = 15 + width % 4
    pair = noise((height, width, 1)) // 2 + noise((2, height, width, 1), width) // 4
    seeds = np.float32([[x, y] for x in range(1, width, 3) for y in (2, 8, 13)])
    assert check(rig, *pair, seeds, window_half=3, max_iterations=1, pyramid_levels=2)[1].any()


@pytest.mark.parametrize("shape", [(7, 7), (7, 4096), (4096, 7), (259, 530)], ids=str)
def test_the_extreme_shapes_and_bands_with_every_level(rig, shape):
    pair = waves(shape), waves(shape, (0.4, 0.3))
    assert check(rig, *pair, scattered(shape, 30), window_half=4, pyramid_levels=4)[1].any()


@pytest.mark.parametrize("half", [1, 7, 8])
def test_windows_that_end_at_the_last_pixel_read_no_further(rig, half):
    pair = waves((24, 48)), waves((24, 48), (0.2, 0.1))
    seeds = np.int32([[x, 23 - half - y] for x in range(15, 48) for y in range(4)])
    check(rig, *pair, seeds, window_half=half, max_iterations=2, pyramid_levels=0)


def test_the_largest_sums_do_not_overflow(rig):
    squares = checkered(40, 0, 255)
    pair = [squares] * 4, [np.roll(squares, n, axis) for n in (1, -1) for axis in (0, 1)]
    seeds = np.full((4, 1, 2), 20, np.int32)
    for iterations in (1, 3):
        parameters = {"window_half": 15, "max_iterations": iterations, "pyramid_levels": 0}
        assert check(rig, *np.array(pair), seeds, **parameters)[1].all()


def test_identical_images_return_the_seeds_bits(rig):
    image, seeds = waves((40, 60)), scattered((40, 60), 30)
    seeds[4:6] = [[-0.0, 1e-42], [1e-30, -0.0]]
    points, status = check(rig, image, image, seeds, pyramid_levels=4)
    assert points.tobytes() == seeds.tobytes()
    assert status.all()


@pytest.mark.parametrize(
    "strays",
    [
        np.float32([np.nan, np.inf, -np.inf, 3e38, -3e9, 2**24, -1e-42, 29.00001]),
        np.uint32([0x7F800001, 0xFFC12345]).view(np.float32),
        np.int32([-1, 30, 2**31 - 1, -(2**31), 2**25 + 1]),
    ],
    ids=["floats", "nans", "integers"],
)
def test_a_seed_outside_keeps_its_coordinates_and_is_lost(rig, strays):
    seeds = np.full((2 * len(strays), 2), 9, strays.dtype)
    seeds[::2, 0] = seeds[1::2, 1] = strays
    points, status = check(rig, waves((30, 30)), waves((30, 30), (1, 1)), seeds)
    assert points.tobytes() == seeds.astype(np.float32).tobytes()
    assert not status.any()


@pytest.mark.parametrize("slope", [0, 5], ids=["flat", "ramp"])
def test_too_little_texture_is_lost(rig, slope):
    image = np.tile(np.arange(40, dtype=np.uint8) * slope, (30, 1))[..., None]
    seeds = scattered((30, 40), 9)
    points, status = check(rig, image, noise(image.shape), seeds)
    assert (points == seeds).all()
    assert not status.any()


def checkered(side, dark, light):
    y, x = np.mgrid[:side, :side]
    return np.uint8(np.where((x // 2 + y // 2) % 2, light, dark))[..., None]


def test_the_models_pyramid_has_the_vendors_three_taps():
    image = np.zeros((40, 40), np.uint8)
    image[20, 20], image[25, 25] = 255, 24
    halved = _pyramid(image, 1)[1]
    assert (halved[10, 10], halved[12:14, 12:14].tolist()) == (64, [[2, 2], [2, 2]])
    assert np.count_nonzero(halved) == 5


def test_a_level_without_texture_loses_a_point_unless_its_window_crosses_the_edge(rig):
    """Level 1 keeps a pattern of single pixels, which has no central differences."""
    image, seeds = checkered(60, 0, 255), np.int32([[30, 30], [2, 30]])
    assert check(rig, image, image, seeds, window_half=3, pyramid_levels=0)[1].tolist() == [1, 1]
    assert check(rig, image, image, seeds, window_half=3, pyramid_levels=1)[1].tolist() == [0, 1]


@pytest.mark.parametrize(("threshold", "kept"), [(0, 1), (3.7e-6, 1), (3.9e-6, 0), (1, 0)])
def test_faint_texture_is_lost_only_below_the_threshold(rig, threshold, kept):
    """Each slope is half a level per pixel, and (0.5 / 255)² is 3.84e-6."""
    image, seeds = checkered(40, 64, 65), np.int32([[20, 20]])
    _, status = check(rig, image, image, seeds, pyramid_levels=0, min_eig_threshold=threshold)
    assert status.tolist() == [kept]


@pytest.mark.parametrize(("threshold", "kept"), [(None, 1), (0, 0), (8.99, 0), (9, 1), (255, 1)])
def test_an_error_above_the_threshold_loses_a_point(rig, threshold, kept):
    """A bowl's slopes cancel, so making it brighter calls for no step."""
    y, x = np.mgrid[-10:11, -10:11]
    bowl, seeds = np.uint8(x * x + y * y)[..., None], np.int32([[10, 10]])
    parameters = {"window_half": 4, "pyramid_levels": 0, "error_threshold": threshold}
    assert check(rig, bowl, bowl + 9, seeds, **parameters)[1].tolist() == [kept]
    _, status, error = check(rig, bowl, bowl + 9, seeds, publish_error=True, **parameters)
    assert (status.tolist(), error.tolist()) == ([kept], [9])


@pytest.mark.parametrize("half", [1, 7, 8, 15])
def test_the_error_is_infinite_where_there_is_no_result_and_zero_past_the_count(rig, half):
    shape = (2, 45, 50)
    pair, seeds = (waves(shape), waves(shape, (1.3, -0.6))), scattered(shape, 20)
    seeds[:, 5] = -1
    _, status, error = check(rig, *pair, seeds, 18, window_half=half, publish_error=True)
    assert (np.isinf(error) == (status == 0))[:, :18].all()
    assert np.isinf(error[:, 5]).all()
    assert not error[:, 18:].any()


@pytest.mark.parametrize(("iterations", "kept"), [(1, 0), (30, 1)])
def test_a_point_that_still_moves_is_lost_if_convergence_is_required(rig, iterations, kept):
    pair, seeds = (waves((40, 40)), waves((40, 40), (1, 0))), np.int32([[20, 20]])
    parameters = {"max_iterations": iterations, "pyramid_levels": 0, "require_convergence": True}
    assert check(rig, *pair, seeds, **parameters)[1].tolist() == [kept]


def test_a_window_that_is_almost_singular_takes_wild_steps_safely(rig):
    """Diagonal stripes, with one pixel changed, leave a determinant that is mostly rounding."""
    y, x = np.mgrid[:40, :40]
    stripes = np.uint8([(x + y) // 2 % 2 * 254] * 20)[..., None]
    stripes[:, 20, 20] += 1
    seeds, harsh = scattered((20, 5, 5), 30) + 18, noise(stripes.shape) // 128 * 255
    for half in (1, 7, 15):
        check(rig, stripes, harsh, seeds, window_half=half, max_iterations=3, pyramid_levels=0)


def test_a_point_that_leaves_is_lost(rig):
    seeds = np.float32([[1, 20], [20, 20]])
    points, status = check(rig, waves((40, 40)), waves((40, 40), (-3, 0)), seeds, pyramid_levels=0)
    assert (points[0].tolist(), status.tolist()) == ([1, 20], [0, 1])


def test_faint_texture_takes_wild_steps_safely(rig):
    faint, harsh = noise((40, 50, 1)) // 128, noise((40, 50, 1), 1) // 128 * 255
    check(rig, faint, harsh, scattered((40, 50), 60), window_half=1, pyramid_levels=4)


def test_reaching_the_iteration_limit_is_no_failure(rig):
    """Against a flat image every step is the same, so each limit gives another result."""
    previous, flat = noise((400, 400, 1)), np.zeros((400, 400, 1), np.uint8)
    seeds = np.int32([[200, 200]])
    (near, _), (far, status) = (
        check(rig, previous, flat, seeds, window_half=5, max_iterations=limit, pyramid_levels=0)
        for limit in (999, 1000)
    )
    assert status.all()
    assert (near != far).any()


def test_each_image_has_its_own_clamped_count_and_prior_status(rig):
    shape, counts = (
        (2, 1, 3, 25, 38),
        np.reshape([-(2**31), -1, 0, 13, 24, 2**31 - 1], (2, 1, 3, 1)),
    )
    pair, seeds = (waves(shape), waves(shape, (0.5, 1))), scattered(shape, 23)
    prior = np.random.default_rng(0).choice(np.int32([0, 1, -7, 256]), seeds.shape[:-1])
    points, status = check(rig, *pair, seeds, counts, prior)
    used = np.arange(23) < counts
    assert not points[~used].any()
    assert not status[~used | (prior == 0)].any()
    assert (points == seeds)[used & (prior == 0)].all()
    assert status[used & (prior != 0)].mean() > 0.5


def test_the_greatest_capacity(rig):
    seeds, prior = scattered((20, 20), 65_536), np.zeros(65_536, np.int32)
    prior[-3:] = 1
    pair = waves((20, 20)), waves((20, 20), (0.1, 0.1))
    assert check(rig, *pair, seeds, None, prior, window_half=2, max_iterations=2)[1].any()


@pytest.mark.parametrize(
    ("field", "values", "named"),
    [
        ("images", [0], None),
        ("width", [6, 4097], None),
        ("height", [6, 4097], None),
        ("capacity", [0, 65_537], None),
        ("window_half", [0, 16], None),
        ("max_iterations", [0, 1001], None),
        ("pyramid_levels", [5], None),
        ("has_float_seeds", [2], None),
        ("has_prior_status", [2], None),
        ("error_threshold", [-1, 256, np.nan], None),
        ("min_eig_threshold", [-1, 2, np.nan], None),
        ("has_errors", [2], None),
        ("requires_convergence", [2], None),
        ("has_errors", [1], "span.size"),
        ("has_prior_status", [1], "span.size"),
        ("pyramid_levels", [4], "span.size"),
        ("images", [2, 2**32 - 1], "span.size"),
    ],
)
def test_a_damaged_field_is_refused_by_name(rig, field, values, named):
    arrays = waves((9, 9)), waves((9, 9)), scattered((9, 9), 4), np.int32([4])
    inputs = list(map(packed, arrays))
    with Bound(admit(Request(ops.Tracker(), tuple(t.spec for t in inputs))), inputs) as ports:
        for value in values:
            damaged = bytearray(ports.descriptor)
            setattr(TrackerDesc.from_buffer(damaged), field, value)
            with pytest.raises(DeviceFault, match=f"refused.*{named or field}"):
                rig.wait(ports.run(next(iter(rig.devices.values())), bytes(damaged)))
