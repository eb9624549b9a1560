"""The bytes between a strided output's elements."""

import numpy as np
import pytest

from evkernels.admission import Request
from evrun import DeviceFault, InvalidRequest, Strided, TensorSpec, ops
from evrun.v1.runtime_pb2 import ExecuteRequest
from evrun.wire.convert import encode
from tests.support.tensors import random_values
from tests.support.transforms import Transform

# Its holes both share cache lines with elements and fill lines of their own.
SPARSE = Transform(
    "Dequant", random_values((6, 5), "int8"), "float32", output_layout=Strided((200, 8))
)
QUANT, DEQUANT = ops.Quant(multiplier=1), ops.Dequant(scale=1)
WHOLE, HALF = TensorSpec((8, 8), "int8"), TensorSpec((8, 4), "int8", Strided((8, 1)))


def flat(level):
    return np.full(HALF.shape, level, np.float32)


@pytest.mark.every_device
@pytest.mark.parametrize("target", ["ev74", "a65"])
async def test_a_callers_output_keeps_its_holes(client, target):
    output = await client.empty(SPARSE.output)
    async with output.buffer.tensor(TensorSpec((output.spec.nbytes,), "uint8")).map() as span:
        span[...] = 0xA5
    await client.run(SPARSE.op, SPARSE.input, outputs=[output], target=target)
    assert (await output.read()).tobytes() == SPARSE.expected(holes=0xA5)


def dirtying():
    """A job whose staging is as large as that of SPARSE, and has no zeros."""
    return Transform("Dequant", np.full(SPARSE.output.nbytes // 4, -77, np.int8), "float32")


@pytest.mark.every_device
async def test_a_host_output_has_zeros_where_staging_had_an_earlier_result(client):
    for case in (dirtying(), SPARSE):
        (output,) = await client.run(case.op, case.input, outputs=[case.output])
        assert output.tobytes() == case.expected(holes=0)


@pytest.mark.every_device
def test_execute_has_zeros_where_staging_had_an_earlier_result(daemon):
    for case in (dirtying(), SPARSE):
        message = ExecuteRequest(inputs=[case.input.tobytes()])
        encode(Request(case.op, (case.input.spec,), (case.output,)), message.request)
        assert daemon.stub.Execute(message).outputs[0].data == case.expected(holes=0)


async def interleaved(client):
    buffer = await client.alloc(WHOLE.nbytes)
    return buffer.tensor(WHOLE), buffer.tensor(HALF), buffer.tensor(HALF, 4)


@pytest.mark.every_device
async def test_two_targets_fill_each_others_holes(client):
    whole, left, right = await interleaved(client)
    plans = [await client.prepare(QUANT, [flat(0)], [HALF], target) for target in ("ev74", "a65")]
    jobs = [await plans[0].submit([flat(1)], [left]), await plans[1].submit([flat(2)], [right])]
    assert np.asarray(await whole.read()).tolist() == [[1] * 4 + [2] * 4] * 8
    for job in jobs:
        await job


async def test_the_ports_of_one_job_may_not_interleave(near):
    buffer = await near.alloc(64)
    source = buffer.tensor(TensorSpec((8,), "float32", Strided((8,))))
    result = buffer.tensor(TensorSpec((8,), "int8", Strided((8,))), 4)
    with pytest.raises(InvalidRequest, match=r"overlap inputs\[0\].* includes its holes"):
        await near.run(QUANT, source, outputs=[result])


async def spoil(client, output):
    """Has the daemon refuse a job, for its freed input."""
    op, dtype = (QUANT, "float32") if output.spec.dtype == "int8" else (DEQUANT, "int8")
    source = await client.empty(TensorSpec(output.spec.shape, dtype))
    await source.free()
    with pytest.raises(InvalidRequest, match="no buffer"):
        await client.run(op, source, outputs=[output])


async def require_invalid(*tensors):
    for tensor in tensors:
        with pytest.raises(DeviceFault, match="did not succeed"):
            await tensor.read()


@pytest.mark.parametrize("by_job", [True, False], ids=["job", "write"])
async def test_a_strided_write_makes_only_its_elements_valid(client, by_job):
    whole, left, right = await interleaved(client)
    await spoil(client, whole)
    if by_job:
        await client.run(QUANT, flat(3), outputs=[left])
    else:
        await left.write(flat(3).astype(np.int8))

    assert (np.asarray(await left.read()) == 3).all()
    async with left.map() as array:
        assert (array == 3).all()
    assert (np.asarray((await client.run(DEQUANT, left))[0]) == 3).all()
    await require_invalid(whole, right)
    with pytest.raises(DeviceFault):
        await client.run(DEQUANT, right)

    await spoil(client, whole)
    await require_invalid(left)


async def test_repeating_a_failed_strided_job_restores_its_whole_span(near):
    whole, left, right = await interleaved(near)
    await near.run(QUANT, flat(2), outputs=[right])
    source = await near.empty(TensorSpec(HALF.shape, "float32"))
    await spoil(near, source)
    with pytest.raises(DeviceFault):
        await near.run(QUANT, source, outputs=[left])
    await require_invalid(whole, left)
    await near.run(QUANT, flat(1), outputs=[left])
    assert np.asarray(await whole.read()).tolist() == [[1] * 4 + [2] * 4] * 8
