"""The SDK's own admission: its cache, and what happens when the daemon's would differ."""

import dataclasses
import sys
import weakref

import numpy as np
import pytest

from evkernels.ops import contract_of
from evrun import Graph, InvalidRequest, Strided, TensorSpec, ops
from tests.support.images import noise

IMAGE = noise((8, 8, 3))
SLOTS = TensorSpec((2, 4, 4, 3), "uint8")


def crops(*boxes):
    return ops.Preproc(destination=(0, 0, 4, 4), source_rois=[ops.Roi(0, *box) for box in boxes])


def graph_of(op, array, **options):
    graph = Graph()
    given = graph.input("x", TensorSpec(array.shape, array.dtype))
    graph.output(y=graph.add(op, given, **options)[0])
    return graph


async def reporters(client, op, array, outputs=None):
    """Every plan and result that can come of one operation."""
    graph = graph_of(op, array, outputs=outputs)
    plans = [await client.prepare(op, [array], outputs), await client.prepare(graph)]
    results = [await client.run(op, array, outputs=outputs), await client.run(graph, array)]
    return plans, results + [await (await plan.submit([array])) for plan in plans]


async def test_facts_are_the_daemons_when_another_release_would_decide_otherwise(near, monkeypatch):
    op = crops((0, 0, 4, 4), (0, 0, 0, 0), (2, 2, 6, 6))
    contract = type(contract_of(op))
    encode = contract.encode

    def keep_no_crops(*arguments):
        encoding = encode(*arguments)
        facts = dataclasses.replace(encoding.facts, accepted_rois=())
        return dataclasses.replace(encoding, facts=facts)

    monkeypatch.setattr(contract, "encode", keep_no_crops)  # the daemon is another process
    plans, results = await reporters(near, op, IMAGE, [SLOTS])
    for reporter in plans + results:
        (facts,) = reporter.step_facts
        assert [roi.index for roi in facts.accepted_rois] == [0, 2]
    assert [result.facts for result in results] == [facts, None, facts, None]


async def test_outputs_match_their_specs_when_another_release_would_infer_others(
    client, monkeypatch
):
    op, spaced = ops.Quant(multiplier=1), TensorSpec((3,), "int8", Strided((2,)))
    monkeypatch.setattr(type(contract_of(op)), "infer_outputs", lambda *_: [spaced])
    plans, results = await reporters(client, op, np.float32([1, 2, 3]))
    assert [plan.outputs for plan in plans] == [(spaced,)] * 2
    for (codes,) in results:
        assert (codes.spec, np.asarray(codes).tolist()) == (spaced, [1, 2, 3])


@pytest.mark.parametrize("mistake", [True, [1]])
async def test_a_cached_request_does_not_admit_a_lookalike(near, mistake):
    values = np.float32([1, 2, 3])
    await near.run(ops.Quant(multiplier=1), values)
    with pytest.raises(InvalidRequest, match="multiplier"):
        await near.run(ops.Quant(multiplier=mistake), values)
    with pytest.raises(InvalidRequest, match="target"):
        await near.run(ops.Quant(multiplier=1), values, target=mistake)


async def test_the_cache_keeps_no_array_and_only_recent_requests(near):
    first, values = crops((0, 0, 4, 4)), IMAGE.copy()
    unheld = sys.getrefcount(first)
    await near.run(first, values, outputs=[SLOTS])
    array = weakref.ref(values)
    del values
    assert array() is None
    assert sys.getrefcount(first) > unheld
    for size in range(64):
        await near.run(ops.Scan(), np.ones(size + 1, np.uint32))
    assert sys.getrefcount(first) == unheld
