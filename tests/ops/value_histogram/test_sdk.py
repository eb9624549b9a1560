import numpy as np

from evrun import TensorSpec, ops


async def test_device_edges_are_rewritten_between_runs_of_one_plan(client):
    values = np.float32([0, 1, 5, 10, 100])
    edges = await client.empty(TensorSpec((4,), "float32"))
    counts = await client.empty(TensorSpec((3,), "uint32"))
    plan = await client.prepare(ops.ValueHistogram(), [values], [counts], edges=edges)
    for bounds, expected in [
        ([0, 5, 10, 100], [2, 1, 2]),
        ([0, 10, 5, 100], [0, 0, 0]),
        ([1, 2, 3, 10], [1, 0, 2]),
    ]:
        await edges.write(np.float32(bounds))
        await (await plan.submit([values], [counts], edges=edges))
        assert np.asarray(await counts.read()).tolist() == expected
