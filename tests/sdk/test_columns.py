"""Optional and chunked ports, through the daemon."""

import numpy as np
import pytest
from google.protobuf import json_format

import evrun
from evrun import InvalidRequest, Strided, TensorSpec, Unsupported, ops
from evrun.v1.runtime_pb2 import ExecuteRequest
from tests.support.columns import chunks, column

SUM = ops.Reduce(kind="sum")
VALUES = np.arange(1, 9, dtype=np.uint32)
MASK = np.uint32([0, 7, 0, 0, 1, 1, 0, 0])


def total(result):
    return np.asarray(result["output"]).item()


@pytest.mark.every_device
async def test_values_and_mask_have_chunks_of_their_own(client):
    values, mask = chunks(VALUES, [3, 3], step=2), chunks(MASK, [5])
    assert total(await client.run(SUM, values, mask=mask)) == 13
    assert total(await client.run(SUM, VALUES, mask=None)) == 36
    plan = await client.prepare(SUM, [values], mask=mask)
    assert total(await (await plan.submit([values], mask=mask))) == 13
    with pytest.raises(InvalidRequest, match="takes values in 3 chunks, mask in 2 chunks; got"):
        await plan.submit([values])


@pytest.mark.every_device
async def test_4096_chunks_of_one_buffer_around_their_output(near):
    rows = np.arange(4098, dtype=np.uint32)
    buffer, one = await near.alloc(rows.nbytes), TensorSpec((1,), "uint32")
    await buffer.tensor(TensorSpec(rows.shape, "uint32")).write(rows)
    parts = [buffer.tensor(one, 4 * row) for row in range(4098)]
    between = parts.pop(100)
    await near.run(SUM, parts[:4096], outputs=[between])
    assert np.asarray(await between.read()).item() == rows[:-1].sum() - 100
    with pytest.raises(InvalidRequest, match=r"^values: takes at most 4096 chunks, got 4097"):
        await near.run(SUM, parts)
    with pytest.raises(InvalidRequest, match=r"^outputs\[0\].*overlap inputs\[2\]"):
        await near.run(SUM, parts[:5], outputs=[parts[2]])

    # That refusal spared its inputs, but this one spoils the row between two chunks.
    await (freed := await near.empty(one)).free()
    with pytest.raises(InvalidRequest):
        await near.run(SUM, freed, outputs=[between])
    assert total(await near.run(SUM, parts[99:101])) == 99 + 101
    with pytest.raises(evrun.DeviceFault, match="did not succeed"):
        await near.run(SUM, [parts[99], between])


async def test_each_buffer_takes_a_relocation(near):
    parts = [await near.empty(TensorSpec((1,), "uint32")) for _ in range(64)]
    await parts[62].write(np.uint32([5]))
    assert total(await near.run(SUM, parts[:63])) == 5
    with pytest.raises(Unsupported, match=r"lie in 64 buffers.*room for 63"):
        await near.run(SUM, parts)


async def test_a_graphs_step_takes_chunks_and_a_mask(client):
    graph, spec = evrun.Graph(), TensorSpec((4,), "uint32")
    first, mask = graph.input("first", spec), graph.input("mask", TensorSpec((8,), "uint32"))
    (second,) = graph.add(ops.Scan(inclusive=True), first)
    with pytest.raises(InvalidRequest, match=r"^steps\[1\].mask: \(Reduce\) .* 4 rows .* got 8"):
        graph.add(SUM, first, mask=mask)
    with pytest.raises(InvalidRequest, match=r"^steps\[1\].inputs: .* 8256 in all, got 8301"):
        graph.add(SUM, [first] * 4200, mask=[first] * 4100)
    graph.output(output=graph.add(SUM, [first, second], mask=mask)[0])
    assert total(await client.run(graph, first=VALUES[:4], mask=MASK)) == 2 + 1 + 3


def test_execute_names_each_inputs_port(daemon):
    parts = [VALUES[:2], VALUES[2:], MASK]
    request = {
        "operation": {"reduce": {"kind": "REDUCE_KIND_SUM"}},
        "inputs": [{"shape": [len(part)], "dtype": "D_TYPE_UINT32"} for part in parts],
        "input_ports": ["values", "values", "mask"],
    }
    message = json_format.ParseDict({"request": request}, ExecuteRequest())
    message.inputs.extend(part.tobytes() for part in parts)
    assert daemon.stub.Execute(message).outputs[0].data == np.uint32([13]).tobytes()


@pytest.mark.parametrize(
    ("op", "values", "ports", "message"),
    [
        (SUM, VALUES, {"mask": MASK[1:]}, "^mask: must have the 8 rows of the values, got 7"),
        (SUM, VALUES, {"mask": MASK.astype(np.int32)}, r"^inputs\[1\].dtype: .* got int32"),
        (SUM, VALUES, {"mask": VALUES > 2}, r"takes bool, .* use .astype\(np.uint32\) for a mask"),
        (SUM, VALUES.astype(np.int64), {}, r"takes int64, .* use .astype\(np.int32\)"),
        (SUM, [VALUES, VALUES.astype(np.int32)], {}, r"^inputs\[1\].dtype: each chunk"),
        (SUM, VALUES.reshape(2, 4), {}, r"^inputs\[0\].shape: .* one axis, got \[2, 4\]"),
        (SUM, [], {}, "^values: needs at least one chunk"),
        (SUM, evrun.Tensor(TensorSpec((2,), "uint32", Strided((0,))), bytes(4)), {}, "overlap"),
        (ops.Scan(), column(VALUES.astype(np.float32)), {}, "uint32 or int32, got float32"),
        (ops.Scan(), VALUES, {"mask": MASK}, "^mask: is not a port"),
    ],
)
async def test_refusals(near, op, values, ports, message):
    with pytest.raises(InvalidRequest, match=message):
        await near.run(op, values, **ports)
