"""Decodes the heads of a SuperPoint with random weights, and compares with transformers."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from transformers import SuperPointConfig, SuperPointForKeypointDetection

import evrun
from evrun import ops
from examples.sources import PHOTO
from reference.superpoint import points_of_heads

Array = NDArray[Any]

SIZES = ((640, 480), (200, 328))
CAPACITY = 65536
RULES = ((0.0005, 4, 4), (0.05, 2, 0), (0.0005, 9, 11))  # threshold, radius and border
SCORE_TOLERANCE, DESCRIPTOR_TOLERANCE = 2e-6, 2e-5


def random_network(threshold: float, radius: int, border: int) -> Any:
    """As initialised, the library's layers make every score the same."""
    torch.manual_seed(0)
    config = SuperPointConfig(
        keypoint_threshold=threshold, nms_radius=radius, border_removal_distance=border
    )
    network = SuperPointForKeypointDetection(config).eval()
    for weights in network.parameters():
        if weights.ndim > 1:
            torch.nn.init.kaiming_normal_(weights)
    return network


def run_network(network: Any, size: tuple[int, int]) -> tuple[list[Array], list[Array]]:
    """Its two heads, and its own points, scores and descriptors."""
    heads = []
    for layer in (
        network.keypoint_decoder.conv_score_b,
        network.descriptor_decoder.conv_descriptor_b,
    ):
        layer.register_forward_hook(
            lambda _, __, out: heads.append(out.permute(0, 2, 3, 1).numpy())
        )
    gray = np.asarray(Image.open(PHOTO).convert("L").resize(size), np.float32) / 255
    # The noise keeps plain areas from ties, which the last bit of a score would decide.
    gray += np.random.default_rng(0).normal(0, 0.2, gray.shape)
    with torch.no_grad():
        found = network(torch.from_numpy(gray)[None, None])
    points = np.rint(found.keypoints[0].numpy() * size)
    return heads, [points, found.scores[0].numpy(), found.descriptors[0].numpy()]


async def decode(client: evrun.Client, op: ops.SuperPoint, heads: list[Array]) -> list[Array]:
    """The daemon's points, scores and descriptors, which must be the NumPy model's too."""
    *outputs, count = results = [np.asarray(output) for output in await client.run(op, *heads)]
    if not all(map(np.array_equal, results, points_of_heads(op, heads))):
        raise AssertionError(f"{op} differs from its model")
    return [output[: count[0]] for output in outputs]


async def lightglue_agrees(
    client: evrun.Client, size: tuple[int, int], threshold: float, radius: int, border: int
) -> bool:
    heads, theirs = run_network(random_network(threshold, radius, border), size)
    op = ops.SuperPoint(
        profile="lightglue_v1",
        capacity=CAPACITY,
        threshold=threshold,
        nms_radius=radius,
        border=border,
    )
    ours = await decode(client, op, heads)
    # transformers keeps the right and bottom borders, and lists the points in raster order.
    inside = (theirs[0] < np.subtract(size, border)).all(axis=1)
    points, scores, descriptors = (output[np.lexsort(ours[0].T)] for output in ours)
    title = f"lightglue_v1, {size[0]}x{size[1]}, threshold {threshold}, radius {radius}"
    if not np.array_equal(points, theirs[0][inside]):
        print(f"{title}: our {len(points)} points are not transformers' {inside.sum()}")
        return False
    score_error = np.abs(scores / theirs[1][inside] - 1).max()
    error = np.abs(descriptors - theirs[2][inside]).max()
    print(
        f"{title}: the same {len(points)} points as transformers; scores differ by at most "
        f"{score_error:.2g} of their value, and descriptors by {error:.2g}"
    )
    return bool(score_error < SCORE_TOLERANCE and error < DESCRIPTOR_TOLERANCE)


async def magicleap_sampling_agrees(client: evrun.Client, size: tuple[int, int]) -> bool:
    heads, _ = run_network(random_network(*RULES[0]), size)
    op = ops.SuperPoint(profile="magicleap_demo_v1", capacity=CAPACITY, border=0)
    points, _, descriptors = await decode(client, op, heads)
    functional, errors = torch.nn.functional, []
    cells = functional.normalize(torch.from_numpy(heads[1]).permute(0, 3, 1, 2))
    grid = torch.from_numpy(2 * points / size - 1).float()[None, None]
    for align_corners in (False, True):  # the demo leaves it at its default, False
        blends = functional.grid_sample(cells, grid, align_corners=align_corners)[0, :, 0].T
        errors.append(np.abs(descriptors - functional.normalize(blends).numpy()).max())
    print(
        f"magicleap_demo_v1, {size[0]}x{size[1]}: {len(points)} descriptors differ from "
        f"grid_sample's by at most {errors[0]:.2g} ({errors[1]:.2g} if it aligned the corners)"
    )
    return bool(errors[0] < DESCRIPTOR_TOLERANCE < errors[1])


async def main() -> bool:
    async with evrun.local() as client:
        agreed = [await lightglue_agrees(client, size, *rule) for size in SIZES for rule in RULES]
        agreed += [await magicleap_sampling_agrees(client, size) for size in SIZES]
    return all(agreed)
