"""Only what a job reads is copied into staging, and whatever else lies there changes nothing."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evrun
from evrun import TensorSpec, ops
from evrun.client.transfer import parts, transfer
from reference.histogram import counts_of
from tests.ops.preproc.strategies import cases
from tests.support.images import PreprocJob, noise, noise_planes, pitched

JUNK = 0xA5


def arenas_of(client):
    return [arena.memory[1:] for arena in client._reconnector.latest.queue.staging._arenas]


@pytest.fixture
def always_in_parts(monkeypatch):
    monkeypatch.setattr(parts, "LEAST_INPUT_BYTES", 0)
    monkeypatch.setattr(transfer, "LEAST_INPUT_BYTES", 0)
    monkeypatch.setattr(parts, "_MOST_SHARE", np.inf)


@pytest.fixture
def blocking(daemon):
    with evrun.sync.connect(daemon.address) as client:
        yield client


FORMS = [
    lambda plane: plane,
    lambda plane: pitched(plane, 5, 3),
    lambda plane: plane[..., ::-1, :, :].copy()[..., ::-1, :, :],
    np.asfortranarray,
]


@settings(max_examples=100)
@given(case=st.booleans().flatmap(cases), form=st.sampled_from(FORMS))
def test_junk_outside_the_parts_changes_no_byte(always_in_parts, blocking, case, form):
    for memory in arenas_of(blocking._inner):
        memory[:] = noise(len(memory), seed=5)
    (image,) = blocking.run(case.op, *map(form, case.planes), outputs=[case.output])
    assert image.tobytes() == case.expected()


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
async def test_the_rows_are_right_at_every_ratio(always_in_parts, near, interpolation):
    """Tall images are where FP32's roundings decide a row."""
    generator = np.random.default_rng(0)
    for before in (1080, 4096, *generator.integers(2, 2048, 8) * 2):
        planes = noise_planes("nv12", (2, before))
        for after in (before // 3, generator.integers(1, before)):
            params = {"input_format": "nv12", "interpolation": interpolation}
            params["destination"] = (0, 0, 2, after)
            case = PreprocJob(planes, (after, 2, 3), "uint8", "contiguous", params)
            for memory in arenas_of(near):
                memory[: 4 * before] = JUNK
            (image,) = await near.run(case.op, *planes, outputs=[case.output])
            assert image.tobytes() == case.expected(), (before, after)


async def bytes_staged(client, op, *planes, **options):
    """The planes must be zeros."""
    await client.run(op, *planes, **options)
    for memory in arenas_of(client):
        memory[:] = JUNK
    await client.run(op, *planes, **options)
    return sum(np.count_nonzero(memory == 0) for memory in arenas_of(client))


@pytest.mark.parametrize(
    ("params", "rows"),
    [
        ({}, 360 + 540),  # skipping a third of the chroma would save nothing
        ({"interpolation": "nearest", "destination": (0, 0, 640, 100)}, 100 + 100),
        ({"interpolation": "bicubic"}, 1080 + 540),
        ({"interpolation": "bicubic", "source_roi": (0, 0, 960, 100)}, (100 + 50) / 2),
        ({"source_rois": [(0, 0, 0, 192, 100), (0, 1728, 980, 400, 400)]}, 2 * (100 + 50) / 10),
    ],
    ids=str,
)
async def test_how_much_of_a_1080p_frame_is_copied(near, params, rows):
    op = ops.Preproc(**{"input_format": "nv12", "destination": (0, 0, 640, 360), **params})
    planes = np.zeros((1080, 1920, 1), np.uint8), np.zeros((540, 960, 2), np.uint8)
    canvas = await near.empty(TensorSpec((2,) * bool(op.source_rois) + (360, 640, 3), "uint8"))
    assert await bytes_staged(near, op, *planes, outputs=[canvas]) == rows * 1920


async def test_a_graph_copies_what_any_of_its_steps_reads(near):
    image, corner = noise((1000, 1000, 1)), TensorSpec((10, 10, 1), "uint8")
    graph = evrun.Graph()
    value = graph.input("image", TensorSpec(image.shape, "uint8"))
    for name, start in (("first", 0), ("last", 990)):
        areas = {"source_roi": (start, start, 10, 10), "destination": (0, 0, 10, 10)}
        op = ops.Preproc(input_format="gray", output_format="gray", **areas)
        graph.output(**{name: graph.add(op, value, outputs=[corner])[0]})
    outputs = [await near.empty(corner) for _ in range(2)]
    assert await bytes_staged(near, graph, np.zeros_like(image), outputs=outputs) == 200
    first, last = await near.run(graph, image)
    assert np.array_equal(first, image[:10, :10])
    assert np.array_equal(last, image[990:, 990:])

    graph.output(counts=graph.add(ops.Histogram(), value)[0])
    assert np.array_equal((await near.run(graph, image))["counts"], counts_of(image))
