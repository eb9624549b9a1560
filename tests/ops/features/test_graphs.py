"""FAST feeds the Tracker on the device."""

from pathlib import Path

import numpy as np
import pytest

from evrun import Graph, TensorSpec, media, ops

PHOTO = media.load_image(Path(__file__).parents[3] / "examples/coffee.jpg")[..., 1:2]
PREVIOUS, CURRENT, SHIFT = PHOTO[100:340, 150:470], PHOTO[103:343, 145:465], (5, -3)
DETECT = ops.Fast(capacity=96, grid_columns=8, grid_rows=6, minimum_distance=6)


def detect_and_track(shape):
    graph, spec = Graph(), TensorSpec(shape, "uint8")
    previous, current = graph.input("previous", spec), graph.input("current", spec)
    corners, _, count = graph.add(DETECT, previous)
    points, status = graph.add(ops.Tracker(), previous, current, corners, count)
    graph.output(points=points, status=status)
    return graph


@pytest.mark.every_device
async def test_the_graph_equals_two_jobs(client):
    corners, _, count = await client.run(DETECT, PREVIOUS)
    expected = await client.run(ops.Tracker(), PREVIOUS, CURRENT, corners, count)
    result = await client.run(detect_and_track(PREVIOUS.shape), PREVIOUS, CURRENT)
    assert [tensor.tobytes() for tensor in result] == [tensor.tobytes() for tensor in expected]

    points, status = map(np.asarray, result)
    assert 40 < status.sum() <= np.asarray(count)[0] < DETECT.capacity
    moved = (points - np.asarray(corners))[status == 1]
    assert np.median(np.abs(moved - SHIFT)) < 0.05


async def test_each_image_of_a_batch_has_its_own_count(near):
    flat = np.full_like(PREVIOUS, 90)
    previous, current = np.stack([flat, PREVIOUS]), np.stack([flat, CURRENT])
    points, status = map(
        np.asarray, await near.run(detect_and_track(previous.shape), previous, current)
    )
    alone = await near.run(detect_and_track(PREVIOUS.shape), PREVIOUS, CURRENT)
    assert not points[0].any()
    assert not status[0].any()
    assert np.array_equal(points[1], alone["points"])
    assert np.array_equal(status[1], alone["status"])
