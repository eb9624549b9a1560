"""Tracker on photographs, beside OpenCV, and as a user drives it."""

import cv2
import numpy as np
import pytest
import skimage.data

from bench.peers.tracker import opencv_tracks
from bench.scenes import corners, fourier_shifted, tracker_inputs
from evrun import ResourceExhausted, TensorSpec, ops
from reference.tracker import tracker

SHIFTS = [(0.25, -0.5), (3.4, 1.7), (-9.6, 7.15), (13.8, -14.3), (-19.9, 0.35)]
CROP = np.s_[30:-30, 30:-30]


def misses(points, status, truth):
    """Each point's distance from the truth. A lost one is infinitely far."""
    return np.where(np.asarray(status), np.hypot(*(np.asarray(points) - truth).T), np.inf)


def gray(photo):
    return photo if photo.ndim == 2 else cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)


async def our_misses_and_opencvs(client, op, previous, current, seeds, truth):
    ours = await client.run(op, *tracker_inputs(previous, current, seeds))
    return misses(*ours, truth), misses(*opencv_tracks(op, previous, current, seeds), truth)


@pytest.mark.parametrize("name", ["camera", "astronaut", "coffee", "chelsea"])
async def test_known_shifts_are_found_as_closely_as_by_opencv(near, name):
    """The frames are cropped, so that the scene enters and leaves as it does for a camera."""
    photo = gray(getattr(skimage.data, name)())
    previous = photo[CROP]
    seeds, pairs = corners(previous, 300, margin=3), []
    for shift in SHIFTS:
        current, truth = fourier_shifted(photo, shift)[CROP], seeds + shift
        in_view = ((truth >= 0) & (truth + 1 <= current.shape[::-1])).all(axis=1)
        inputs = previous, current, seeds[in_view], truth[in_view]
        pairs.append(await our_misses_and_opencvs(near, ops.Tracker(), *inputs))
        assert np.mean(pairs[-1][0] <= 0.3) >= 0.95, shift
    ours, theirs = np.median(np.hstack(pairs), axis=1)
    assert ours <= 1.1 * theirs


async def test_a_stereo_pair_is_matched_as_well_as_by_opencv(near):
    left, right, disparity = skimage.data.stereo_motorcycle()
    left, right = gray(left), gray(right)
    seeds = corners(left, 1000, margin=10)
    truth = seeds.copy()
    truth[:, 0] -= disparity[seeds[:, 1].astype(int), seeds[:, 0].astype(int)]
    known = truth[:, 0] >= 0  # measured, and in view
    ours, theirs = await our_misses_and_opencvs(
        near, ops.Tracker(pyramid_levels=4), left, right, seeds[known], truth[known]
    )
    assert np.median(ours) <= min(1.1 * np.median(theirs), 1)
    assert np.mean(ours <= 1) >= np.mean(theirs <= 1) - 0.02


async def test_points_and_status_stay_on_the_device_from_frame_to_frame(client):
    photo = skimage.data.camera()
    frames = [photo[100:200, left : left + 120, None].copy() for left in (200, 206, 200)]
    seeds, count = np.float32([[60, 50], [4, 45], [90.5, 70.25], [7, 7]]), np.int32([3])
    specs = TensorSpec((4, 2), "float32"), TensorSpec((4,), "int32")
    first, second = [[await client.empty(spec) for spec in specs] for _ in "12"]
    await client.run(ops.Tracker(), *frames[:2], seeds, count, outputs=first)
    await client.run(ops.Tracker(), *frames[1:], first[0], count, status=first[1], outputs=second)

    points, status = tracker(*frames[:2], seeds, count)
    points, status = tracker(*frames[1:], points, count, status)
    assert status.tolist() == [1, 0, 1, 0]
    assert np.abs(points - seeds)[:3].max() < 0.1
    assert [(await out.read()).tobytes() for out in second] == [points.tobytes(), status.tobytes()]


async def test_the_error_tells_a_hidden_point_from_one_in_view(client):
    previous = skimage.data.camera()[100:200, 200:320]
    current = previous.copy()
    current[:, 60:] = previous[::-1, :60]
    inputs = tracker_inputs(previous, current, np.float32([[25, 50], [90, 50]]))
    op = ops.Tracker(pyramid_levels=0, error_threshold=5, publish_error=True)
    _, status, error = map(np.asarray, await client.run(op, *inputs))
    assert status.tolist() == [1, 0]
    assert error[0] == 0 < 5 < error[1] < 255


def full_hd(capacity):
    image = TensorSpec((1080, 1920, 1), "uint8")
    return [image, image, TensorSpec((capacity, 2), "float32"), TensorSpec((1,), "int32")]


async def test_a_job_that_could_outlast_the_watchdog_is_told_what_to_lower(near):
    advice = "^watchdog_seconds: .* lower max_iterations, window_half or pyramid_levels, .* K in"
    with pytest.raises(ResourceExhausted, match=advice):
        await near.prepare(ops.Tracker(max_iterations=1000), full_hd(2000))
    for op, capacity in [
        (ops.Tracker(), 2000),
        (ops.Tracker(), 20_000),
        (ops.Tracker(window_half=15, max_iterations=100, pyramid_levels=4), 2000),
        (ops.Tracker(max_iterations=5), 65_536),
    ]:
        await near.prepare(op, full_hd(capacity))
