import gc

import numpy as np
import pytest

from evrun import DeviceFault, InvalidRequest, MlaTiled, ResourceExhausted, Strided, TensorSpec, ops
from reference.histogram import counts_of
from tests.support.images import PreprocJob, noise, noise_planes
from tests.support.waiting import eventually

pytestmark = pytest.mark.every_device

COUNTS = TensorSpec((256,), "int32")


@pytest.mark.parametrize(
    "spec",
    [
        TensorSpec((5, 7, 3), "uint8"),
        TensorSpec((5, 7, 3), "uint8", MlaTiled((2, 4, 3), "pad_to_16")),
        TensorSpec((5, 7, 3), "uint8", Strided((32, 3, 1))),
        TensorSpec((0, 3), "uint8"),
        TensorSpec((), "uint8"),
        TensorSpec((9_000_001,), "uint8"),
    ],
    ids=str,
)
async def test_what_is_written_is_read(client, spec):
    tensor, values = await client.empty(spec), noise(spec.shape)
    assert not any((await tensor.read()).tobytes()[:4096])
    await tensor.write(values)
    read = await tensor.read()
    np.testing.assert_array_equal(np.asarray(read), values, strict=True)
    other = await client.empty(spec)
    await other.write(read)
    assert (await other.read()).tobytes() == read.tobytes()


async def test_a_reused_buffer_starts_as_zeros(client):
    for size in (5000, 5_000_000):
        spec = TensorSpec((size,), "uint8")
        for _ in range(2):
            tensor = await client.empty(spec)
            assert not np.asarray(await tensor.read()).any()
            await tensor.write(np.full(size, 255, np.uint8))
            await tensor.free()


async def test_interleaved_frames_share_one_buffer(client):
    """Y and UV overlap as spans, so a write must leave the bytes between its frames alone."""
    y, uv = noise_planes("nv12", (8, 4), outer=(3,))
    buffer = await client.alloc(3 * 48)
    y_dev = buffer.tensor(TensorSpec(y.shape, "uint8", Strided((48, 8, 1, 1))))
    uv_dev = buffer.tensor(TensorSpec(uv.shape, "uint8", Strided((48, 8, 2, 1))), offset=32)
    await uv_dev.write(uv)
    await y_dev.write(y)
    params = {"input_format": "nv12", "destination": (0, 0, 5, 3)}
    case = PreprocJob([y, uv], (3, 3, 5, 3), "uint8", "contiguous", params)
    (tensor,) = await client.run(case.op, y_dev, uv_dev, outputs=[case.output])
    assert tensor.tobytes() == case.expected()


async def test_large_then_small_images_through_the_same_buffers(client):
    pixels, counts = await client.alloc(1920 * 1080), await client.empty(COUNTS)
    images = [np.full((1080, 1920, 1), 255, np.uint8), np.zeros((1, 1, 1), np.uint8)]
    for image in [*images, *(noise((1, n, 1)) for n in (15, 16, 17))]:
        source = pixels.tensor(TensorSpec(image.shape, "uint8"))
        await source.write(image)
        result = await client.run(ops.Histogram(), source, outputs=[counts])
        assert result[0] is counts
        assert np.array_equal(await counts.read(), counts_of(image))


async def test_views_are_checked(client):
    buffer, sixteen = await client.alloc(4096), TensorSpec((16,), "uint8")
    assert buffer.tensor(sixteen, 4080).offset == 4080
    for spec, offset, said in [
        (sixteen, 4081, "do not fit"),
        (sixteen, -1, "do not fit"),
        (sixteen, 2**64 - 8, "64 bits"),
        (COUNTS, 2, "aligned to 4"),
        (TensorSpec((16,), "int8", MlaTiled((16,))), 8, "aligned to 16"),
    ]:
        with pytest.raises(InvalidRequest, match=said):
            buffer.tensor(spec, offset)
    with pytest.raises(InvalidRequest, match="must not overlap"):
        await buffer.tensor(TensorSpec((4, 4), "uint8", Strided((2, 1)))).write(noise((4, 4)))
    with pytest.raises(InvalidRequest, match=r"data.shape: must be uint8 \[16\], got uint8 \[15\]"):
        await buffer.tensor(sixteen).write(noise(15))
    with pytest.raises(TypeError, match="read"):
        np.asarray(buffer.tensor(sixteen))


async def test_bindings_are_checked_through_the_job(client):
    image, buffer = noise((32, 32, 1)), await client.alloc(4096)
    source = buffer.tensor(TensorSpec(image.shape, "uint8"))
    await source.write(image)
    plan = await client.prepare(ops.Histogram(), [source])
    for offset, field, said in [
        (1008, "outputs[0]", r"overlap inputs\[0\]"),
        (1028, "outputs[0].offset", "aligned to 16 bytes, got offset 1028"),
    ]:
        job = await plan.submit([source], [buffer.tensor(COUNTS, offset)])
        with pytest.raises(InvalidRequest, match=said) as refusal:
            await job
        assert refusal.value.field == field
        assert (await client.status()).leased_bytes == 0
    (counts,) = await (await plan.submit([source], [buffer.tensor(COUNTS, 1024)]))
    assert np.array_equal(await counts.read(), counts_of(image))


async def test_an_overlapping_job_loses_its_output_and_keeps_its_input(client):
    buffer = await client.alloc(4096)
    counts, image = buffer.tensor(COUNTS), buffer.tensor(TensorSpec((2, 2, 1), "uint8"), 1023)
    await image.write(noise((2, 2, 1)))
    with pytest.raises(InvalidRequest, match="overlap"):
        await client.run(ops.Histogram(), image, outputs=[counts])
    with pytest.raises(DeviceFault, match="overlap"):
        await counts.read()
    assert np.array_equal(await image.read(), noise((2, 2, 1)))


async def test_freed_things_are_gone(client):
    source = await client.empty(TensorSpec((4, 4, 1), "uint8"))
    plan = await client.prepare(ops.Histogram(), [source])
    await plan.free()
    with pytest.raises(InvalidRequest, match="no plan"):
        await (await plan.submit([source]))
    await source.free()
    await source.free()
    assert (await client.status()).allocated_bytes == 0
    with pytest.raises(InvalidRequest, match=r"no buffer.*freed"):
        await source.read()


async def test_garbage_is_freed_with_its_last_view(client, daemon):
    view = (await client.alloc(4096)).tensor(COUNTS)
    gc.collect()
    await view.read()
    assert daemon.status().allocated_bytes == 4096
    del view
    await eventually(lambda: daemon.status().allocated_bytes == 0)


async def test_a_quota_refuses_by_name_and_recovers(client):
    for nbytes in (2**29 + 1, 2**63 - 1):
        with pytest.raises(ResourceExhausted, match=f"session_memory_bytes: {nbytes} "):
            await client.alloc(nbytes)
    buffers = [await client.alloc(1) for _ in range(1024)]
    with pytest.raises(ResourceExhausted, match=r"session_buffers: .* 1024"):
        await client.alloc(1)
    await buffers.pop().free()
    assert (await client.alloc(1)).nbytes == 1
