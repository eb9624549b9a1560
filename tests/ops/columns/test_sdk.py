"""Optional and chunked ports, from the caller to the firmware."""

import numpy as np
import pytest
from google.protobuf import json_format

import evrun
from evrun import DeviceFault, InvalidRequest, TensorSpec, Unsupported, ops
from evrun.v1.runtime_pb2 import ExecuteRequest
from reference.reduce import reduce
from tests.ops.columns.chunking import chunks, column, random_mask

SUM = ops.Reduce(kind="sum")


def u32(rows):
    return TensorSpec((rows,), "uint32")


def assert_result(result, expected):
    np.testing.assert_array_equal(np.asarray(result["output"]), expected, strict=True)


@pytest.mark.every_device
async def test_arrays_and_lists_of_chunks(client):
    values, mask = column(1000, "float32"), random_mask(1000)
    assert_result(await client.run(SUM, values, mask=None), reduce("sum", values))
    parts, masks = chunks(values, (0, 7, 500), (1, 3)), np.split(mask, [333])
    assert_result(await client.run(SUM, parts, mask=masks), reduce("sum", values, mask))
    result = await client.run(ops.Scan(), values=[np.int32([1, 2]), np.int32([]), np.int32([3])])
    assert_result(result, np.int32([0, 1, 3]))


@pytest.mark.every_device
async def test_the_most_chunks_and_then_a_small_job(near):
    values, mask = column(4096, "uint32"), random_mask(4096)
    result = await near.run(SUM, list(values[:, None]), mask=list(mask[:, None]))
    assert_result(result, reduce("sum", values, mask))
    assert_result(await near.run(SUM, np.uint32([])), np.uint32([0]))


@pytest.mark.every_device
async def test_a_plan_follows_its_chunks_around_its_output(near):
    buffer = await near.alloc(20)
    await buffer.tensor(u32(5)).write(np.uint32([1, 2, 0, 30, 40]))
    low, out, high = buffer.tensor(u32(2)), buffer.tensor(u32(1), 8), buffer.tensor(u32(2), 12)
    mask = np.uint32([1, 0, 0, 1])
    plan = await near.prepare(SUM, [[low, high]], mask=mask)
    assert plan.extensions == ("reduce",)
    for parts, expected in (([low, high], 41), ([high, low], 32), ([low, low], 3)):
        await (await plan.submit([parts], [out], mask=mask))
        assert np.asarray(await out.read()) == [expected]

    with pytest.raises(InvalidRequest, match="takes values in 2 chunks, mask; got values in 2"):
        await plan.submit([[low, high]], [out])
    with pytest.raises(InvalidRequest, match=r"overlap inputs\[1\]"):
        await (await plan.submit([[low, high]], [buffer.tensor(u32(1), 16)], mask=mask))


async def test_only_a_chunks_own_bytes_need_be_valid(near):
    buffer, gone = await near.alloc(4 * 101), await near.empty(u32(1))
    cells = [buffer.tensor(u32(1), 4 * index) for index in range(101)]
    await gone.free()
    lost = cells.pop(50)
    with pytest.raises(InvalidRequest):
        await near.run(SUM, gone, outputs=[lost])
    with pytest.raises(InvalidRequest, match="overlap"):  # a refusal spares every input
        await near.run(SUM, cells, outputs=[cells[-1]])
    assert_result(await near.run(SUM, cells), np.uint32([0]))
    with pytest.raises(DeviceFault, match="did not succeed"):
        await near.run(SUM, [*cells, lost])


@pytest.mark.every_device
async def test_as_many_buffers_as_there_are_relocations(near):
    parts = [await near.empty(u32(1)) for _ in range(64)]
    await parts[62].write(np.uint32([7]))
    assert_result(await near.run(SUM, parts[:63]), np.uint32([7]))
    with pytest.raises(Unsupported, match=r"lie in 64 buffers.* room for 63"):
        await near.run(SUM, parts)


async def test_a_repeated_job_sees_new_bytes_and_other_chunks(near):
    buffer = await near.alloc(400)
    cells = [buffer.tensor(u32(1), 4 * index) for index in range(100)]
    plan, out = await near.prepare(SUM, [cells]), await near.empty(u32(1))
    for value in (1, 2):
        await cells[99].write(np.uint32([value]))
        await (await plan.submit([cells], [out]))
        assert np.asarray(await out.read()) == [value]
    cells[0] = cells[99]
    assert_result(await (await plan.submit([cells])), np.uint32([4]))
    cells[0] = buffer.tensor(TensorSpec((1,), "int32"))
    with pytest.raises(InvalidRequest, match=r"inputs\[0\]\.dtype"):
        await plan.submit([cells])


def test_blocking(daemon):
    with evrun.sync.connect(daemon.address) as client:
        part = client.empty(u32(2))
        part.write(np.uint32([0, 5]))
        plan = client.prepare(SUM, [[part, part]], mask=[part, part])
        assert_result(plan.submit([[part, part]], mask=[part, part]).result(), np.uint32([10]))
        assert_result(client.run(SUM, [part], mask=part), np.uint32([5]))


@pytest.mark.every_device
def test_execute_with_many_large_chunks(daemon):
    values, mask = column(600_000, "uint32"), random_mask(600_000)
    parts = [*np.split(values, 300), *np.split(mask, 3)]
    request = {
        "operation": {"reduce": {"kind": "REDUCE_KIND_EXTENT"}},
        "inputs": [{"shape": [len(part)], "dtype": "D_TYPE_UINT32"} for part in parts],
        "input_ports": ["values"] * 300 + ["mask"] * 3,
    }
    message = json_format.ParseDict({"request": request}, ExecuteRequest())
    message.inputs.extend(part.tobytes() for part in parts)
    (output,) = daemon.stub.Execute(message).outputs
    assert output.data == reduce("extent", values, mask).tobytes()


@pytest.mark.parametrize(
    ("ports", "message"),
    [
        (
            {"mask": np.ones(3, bool)},
            r"^inputs\[1\].*mask must be uint32, got bool; use .astype\(np.uint32\)",
        ),
        ({"mask": np.ones(3, np.int16)}, r"takes int16, .* use .astype\(np.int32\)"),
        ({"mask": [1, 0, 1]}, r"^inputs\[1\]: \(port mask\) must be an array or a tensor, got int"),
    ],
)
async def test_what_is_no_tensor_is_refused_by_its_port(near, ports, message):
    with pytest.raises(evrun.InvalidRequest, match=message):
        await near.run(ops.Reduce(kind="sum"), np.uint32([1, 2, 3]), **ports)
