from pathlib import Path

import cv2
import numpy as np
import pytest
from skimage import data

from evrun import Graph, TensorSpec, media, ops
from reference.features import without_ties
from tests.ops.features.images import modelled_features


async def corners_of(client, image, threshold):
    op = ops.Fast(capacity=65536, threshold=threshold)
    points, scores, (count,) = map(np.asarray, await client.run(op, image[..., None]))
    return np.column_stack([points, scores])[:count]


@pytest.mark.parametrize(("photograph", "threshold"), [("camera", 30), ("coins", 7), ("text", 1)])
async def test_the_corners_of_a_photograph_are_opencvs_and_the_ties(near, photograph, threshold):
    image = getattr(data, photograph)()
    detector = cv2.FastFeatureDetector.create(threshold, True, cv2.FAST_FEATURE_DETECTOR_TYPE_9_16)
    theirs = [[*point.pt, point.response + 1] for point in detector.detect(image)]
    ours = await corners_of(near, image, threshold)
    assert len(ours) > len(theirs) > 1000
    assert without_ties(image, ours).tolist() == theirs


async def test_the_sample_photograph_has_as_many_corners_as_by_the_vendors_rule(near):
    photograph = media.load_image(Path(__file__).parents[3] / "examples/coffee.jpg")
    gray = cv2.cvtColor(photograph, cv2.COLOR_RGB2GRAY)
    assert len(await corners_of(near, gray, 30)) == 1308


async def test_descriptors_match_across_a_shift(near):
    photograph = data.camera()[..., None]
    views = np.stack([photograph[100:300, 150:350], photograph[107:307, 145:345]])
    op = ops.FastBrief(capacity=60, grid_columns=1, grid_rows=1, minimum_distance=5)
    points, _, counts, descriptors = map(np.asarray, await near.run(op, views))
    first, second = (descriptors[index, : counts[index, 0]] for index in (0, 1))
    matches = cv2.BFMatcher(cv2.NORM_HAMMING).match(first, second)
    moves = [points[0, m.queryIdx] - points[1, m.trainIdx] for m in matches if not m.distance]
    assert len(moves) > len(first) / 2
    assert np.unique(moves, axis=0).tolist() == [[-5, 7]]


async def test_packed_outputs_give_the_capacity(client):
    image = data.coins()[:90, :120, None]
    outputs = [TensorSpec((1 + 3 * 20,), "int32"), TensorSpec((20, 8), "int32")]
    result = await client.run(ops.FastBrief(encoding="packed"), image, outputs=outputs)
    features, descriptors = modelled_features(ops.FastBrief(capacity=20, encoding="packed"), image)
    assert np.array_equal(result["features"], features)
    assert np.array_equal(result["descriptors"], descriptors)


async def test_a_step_of_a_graph(near):
    image, op = data.coins()[:90, :120, None], ops.Fast(capacity=30, grid_columns=3, grid_rows=2)
    graph = Graph()
    points, _, count = graph.add(op, graph.input("image", TensorSpec(image.shape, "uint8")))
    graph.output(points=points, count=count)
    result = await near.run(graph, image=image)
    expected_points, _, expected_count = modelled_features(op, image)
    assert np.array_equal(result["points"], expected_points)
    assert np.array_equal(result["count"], expected_count)
