"""The transforms through a real daemon."""

import numpy as np
import pytest

import evrun
from evkernels.admission import Request
from evkernels.plan import Target
from evrun import Contiguous, MlaCBlocked, MlaTiled, Strided, TensorSpec, ops
from evrun.v1.runtime_pb2 import ExecuteRequest
from evrun.wire.convert import encode
from tests.support.tensors import random_values, stored
from tests.support.transforms import DTYPE_PAIRS, Transform

TARGETS = (Target.EV74, Target.A65)
SHAPE, TILED = (5, 7, 19), MlaTiled((2, 4, 17), "pad_to_16")
QUANT, DEQUANT = {"multiplier": 2.0, "zero_point": -3}, {"scale": 0.37, "zero_point": 5}


def transform(name, shape=SHAPE, dtypes=None, mla=TILED, linear=None):
    before, after = dtypes or DTYPE_PAIRS[name][0]
    layouts = (
        mla if is_mla else linear or Contiguous()
        for is_mla in (name.startswith("Detess"), name.endswith("Tess"))
    )
    return Transform(name, random_values(shape, before), after, *layouts)


async def run(client, case, target=None):
    (output,) = await client.run(case.op, case.input, outputs=[case.output], target=target)
    return output


@pytest.mark.parametrize("name", DTYPE_PAIRS)
async def test_both_targets_give_the_models_bytes(client, name):
    for dtypes in DTYPE_PAIRS[name]:
        case = transform(name, dtypes=dtypes)
        for target in TARGETS:
            assert (await run(client, case, target)).tobytes() == case.expected()


@pytest.mark.every_device
async def test_one_target_reads_what_the_other_wrote(client):
    values = random_values(SHAPE, "int8")
    tiled = await client.empty(TensorSpec(SHAPE, "int8", TILED))
    for first, second in (TARGETS, TARGETS[::-1]):
        values = ~values
        await client.run(ops.Tess(int8_channel_padding=1), values, outputs=[tiled], target=first)
        (back,) = await client.run(ops.Detess(), tiled, target=second)
        np.testing.assert_array_equal(back, values, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
async def test_detess_undoes_tess(near, dtype):
    source = stored(random_values((2, *SHAPE), dtype))
    for layout in (TILED, MlaTiled((5,)), MlaTiled((3, 1, 4, 2), axes=(3, 0, 1, 2))):
        spec = TensorSpec(source.shape, dtype, layout)
        (tiled,) = await near.run(ops.Tess(int8_channel_padding=9), source, outputs=[spec])
        (back,) = await near.run(ops.Detess(), tiled)
        assert (back.spec, back.tobytes()) == (source.spec, source.tobytes())


@pytest.mark.parametrize(
    ("fused", "first", "second"),
    [
        ("CastTess", ops.Cast(), ops.Tess()),
        ("QuantTess", ops.Quant(**QUANT), ops.Tess(int8_channel_padding=0)),
        ("DetessCast", ops.Detess(), ops.Cast()),
        ("DetessDequant", ops.Detess(), ops.Dequant(**DEQUANT)),
    ],
)
async def test_a_fused_transform_equals_its_halves(near, fused, first, second):
    case = transform(fused)
    (half,) = await near.run(first, case.input)
    (whole,) = await near.run(second, half, outputs=[case.output])
    assert (await run(near, case)).tobytes() == whole.tobytes()


async def test_a_blocked_tensor_is_written_as_values(client):
    case = transform("DetessDequant", mla=MlaCBlocked((2, 4, 17)))
    source = await client.empty(case.input.spec)
    await source.write(case.values)
    (output,) = await client.run(case.op, source)
    assert output.tobytes() == case.expected()


EMPTY = [transform(name, (2, 0, 3)) for name in DTYPE_PAIRS]
SCALARS = [transform(name, ()) for name in ("Cast", "Quant", "Dequant")]
DEGENERATE = [
    *EMPTY,
    *SCALARS,
    transform("Quant", (0, 3), linear=Strided((32, 8))),
    transform("Quant", (), linear=Strided(())),
    transform("DetessCast", (2, 3, 0), mla=MlaCBlocked((1, 1, 1))),
]


@pytest.mark.every_device
async def test_empty_tensors_and_scalars_as_host_tensors(client):
    for index, case in enumerate(DEGENERATE):
        output = await run(client, case, TARGETS[index % 2])
        assert (output.tobytes(), np.asarray(output).shape) == (case.expected(), case.values.shape)


@pytest.mark.every_device
async def test_empty_tensors_and_scalars_as_device_tensors(client):
    for index, case in enumerate([*EMPTY[3:5], *DEGENERATE[-4:]]):
        source, result = await client.empty(case.input.spec), await client.empty(case.output)
        plan = await client.prepare(case.op, [source], [result], TARGETS[index % 2])
        await source.write(np.asarray(case.input))
        await (await plan.submit([source], [result]))
        assert (await result.read()).tobytes() == case.expected()
        async with result.map() as array:
            assert array.tobytes() == case.expected()
        # Each port by itself may be the host's.
        await (await plan.submit([np.asarray(case.input)], [result]))
        assert (await (await plan.submit([source])))[0].tobytes() == case.expected()
        for owned in (source, result, plan):
            await owned.free()
    status = await client.status()
    assert (status.allocated_bytes, status.leased_bytes) == (0, 0)


@pytest.mark.every_device
def test_empty_tensors_and_scalars_through_execute(daemon):
    for index, case in enumerate(DEGENERATE):
        message = ExecuteRequest(inputs=[case.input.tobytes()])
        request = Request(case.op, (case.input.spec,), (case.output,), TARGETS[index % 2])
        encode(request, message.request)
        (output,) = daemon.stub.Execute(message).outputs
        assert (output.data, tuple(output.spec.shape)) == (case.expected(), case.values.shape)


async def test_an_empty_tensor_overlaps_nothing_and_may_end_its_buffer(client):
    buffer = await client.alloc(4096)
    for offset in (0, 4096):
        source, result = (buffer.tensor(TensorSpec((0,), d), offset) for d in ("float32", "int8"))
        await client.run(ops.Quant(**QUANT), source, outputs=[result])
        async with result.map() as array:
            assert array.shape == (0,)


async def test_the_other_extents_of_an_empty_tensor_may_be_vast(client):
    for layout in (Contiguous(), Strided((1, 1, 1))):
        source = await client.empty(TensorSpec((2**40, 0, 2**10), "int8", layout))
        await source.write(np.empty(source.spec.shape, np.int8))
        tiled = TensorSpec(source.spec.shape, "int8", MlaTiled((1, 1, 1)))
        (output,) = await client.run(ops.Tess(), source, outputs=[tiled])
        assert np.asarray(output).shape == source.spec.shape


def test_a_numpy_scalar_through_the_blocking_client(daemon):
    with evrun.sync.connect(daemon.address) as client:
        (code,) = client.run(ops.Quant(**QUANT), np.float32(4))
        np.testing.assert_array_equal(code, np.int8(5), strict=True)
        scalar = client.empty(code.spec)
        with scalar.map() as array:
            array[...] = 7
        assert np.asarray(client.run(ops.Dequant(scale=0.5), scalar)[0]) == 3.5
        (nothing,) = client.run(ops.Cast(), np.empty((0, 3), np.float32))
        assert nothing.spec == TensorSpec((0, 3), "bfloat16")
