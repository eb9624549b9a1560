import asyncio
import hashlib

import numpy as np
import pytest
from ml_dtypes import bfloat16

import evrun
from evkernels.ops import CONTRACTS
from evrun import InvalidRequest, MlaTiled, Planar, Rect, Tensor, TensorSpec, ops
from reference.histogram import counts_of
from reference.preproc import filter_rois
from tests.reference.vectors import VECTORS, pattern_planes
from tests.support.images import PreprocJob, noise, noise_planes, packed, pitched

SHRINK = ops.Preproc(destination=Rect(0, 0, 16, 12))
SMALL = TensorSpec((12, 16, 3), "uint8")


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["sha256"][:8])
async def test_known_outputs_come_back_whole(client, vector):
    planes = pattern_planes(vector["params"]["input_format"], vector["source_size"])
    case = PreprocJob(
        planes, vector["output_shape"], vector["dtype"], vector["layout"], vector["params"]
    )
    (tensor,) = await client.run(case.op, *planes, outputs=[case.output])
    assert hashlib.sha256(tensor.tobytes()).hexdigest() == vector["sha256"]


@pytest.mark.every_device
async def test_a_result_describes_its_job(daemon, device_name):
    images = noise((2, 3, 7, 13, 1))
    async with evrun.connect(daemon.tcp_address) as client:
        result = await client.run(ops.Histogram(), image=images)
    assert result["counts"] is result[0]
    assert (len(result), result.device, result.emulated, result.facts) == (
        1,
        device_name,
        device_name == "soft",
        None,
    )
    assert result.timing.kernel > 0
    assert result.timing.queue > 0
    counts = np.asarray(result[0])
    assert counts.flags.writeable
    np.testing.assert_array_equal(counts, counts_of(images), strict=True)
    with pytest.raises(KeyError, match="counts"):
        result["image"]


async def test_every_layout_gives_the_same_values(client):
    image = noise((30, 40, 3))
    results = [
        await client.run(SHRINK, image, outputs=[TensorSpec(SMALL.shape, bfloat16, *layout)])
        for layout in [(), (Planar(),), (MlaTiled((5, 6, 3), "pad_to_16"),)]
    ]
    assert len({tensor.tobytes() for (tensor,) in results}) == 3
    for (tensor,) in results:
        assert np.asarray(tensor).dtype == bfloat16
        assert np.array_equal(np.asarray(tensor), np.asarray(results[0][0]))


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


@pytest.mark.parametrize(
    "view",
    [
        np.asfortranarray,
        lambda a: a[::-1, ::-1],
        lambda a: a[..., ::-1],
        lambda a: a[3:25:2, 5:33],
        lambda a: np.broadcast_to(a[:1, :, :1], a.shape),
    ],
)
async def test_an_array_is_values_whatever_its_strides(client, view):
    array = view(noise((30, 40, 3)))
    expected = PreprocJob(
        [array.copy()], SMALL.shape, "uint8", "contiguous", {"destination": (0, 0, 16, 12)}
    )
    for given in (array, OnlyDLPack(array) if array.flags.writeable else array):
        (tensor,) = await client.run(SHRINK, given, outputs=[SMALL])
        assert tensor.tobytes() == expected.expected()
    (counts,) = await client.run(ops.Histogram(), array[..., :1])
    assert np.array_equal(counts, counts_of(array[..., :1]))


@pytest.mark.parametrize(
    ("value", "field", "fix"),
    [
        (noise((30, 40)), "inputs[0].shape", r"\[\.\.\., None\]"),
        (noise((3, 30, 40)), "inputs[0].shape", "moveaxis"),
        (np.zeros((30, 40, 3)), "inputs[0].dtype", r"float64.*astype\(np.float32\)"),
        (np.zeros((30, 40, 3), np.float32), "inputs[0].dtype", "float32.*astype"),
        (np.zeros((30, 40, 3), np.uint16), "inputs[0].dtype", "uint16.*scale"),
        (np.zeros((1,) * 7, np.uint8), "inputs[0].shape", "at most 6"),
        ([[[0, 0, 0]]], "inputs[0]", "array or a tensor, got list"),
        ("photo.jpg", "inputs[0]", "got str"),
    ],
)
async def test_other_pixels_are_refused_with_the_fix(client, value, field, fix):
    with pytest.raises(InvalidRequest, match=fix) as refusal:
        await client.run(SHRINK, value, outputs=[SMALL])
    assert refusal.value.field == field


async def test_mistakes_in_the_call_are_named(client):
    image = noise((4, 4, 1))
    for call, field in [
        (lambda: client.run(ops.Histogram, image), "operation"),
        (lambda: client.run(ops.Histogram(), picture=image), "picture"),
        (lambda: client.run(ops.Histogram(), image, image=image), "image"),
        (lambda: client.run(ops.Histogram(), image, target="gpu"), "target"),
        (lambda: client.run(ops.Histogram(), image, timeout=-1), "timeout"),
        (lambda: client.run(ops.Histogram(), image, outputs=SMALL), "outputs"),
        (lambda: client.run(ops.Histogram(), image, outputs=[np.zeros(256)]), "outputs[0]"),
        (lambda: client.alloc(-1), "nbytes"),
        (lambda: client.empty((4, 4)), "spec"),
    ]:
        with pytest.raises(InvalidRequest) as refusal:
            await call()
        assert refusal.value.field == field


async def test_too_many_pixels_are_refused_before_any_copy(client):
    before = await client.status()
    huge = np.broadcast_to(np.uint8(0), (46341, 46341, 1))
    with pytest.raises(InvalidRequest, match="2147488281 pixels"):
        await client.run(ops.Histogram(), huge)
    with pytest.raises(evrun.ResourceExhausted, match="session_memory_bytes"):
        await client.run(ops.Histogram(), huge[:40000, :40000])
    after = await client.status()
    assert (after.sessions, after.pools) == (before.sessions, before.pools)
    assert not any(each.refusals for each in after.clients if each.id == after.sessions[-1].id)


async def test_pitched_planes_give_the_packed_frames_bytes(client):
    y, uv = noise_planes("nv12", (1294, 964))
    op = ops.Preproc(input_format="nv12", destination=Rect(0, 0, 16, 12))
    y_pitched, uv_pitched = pitched(y, 1344 - 1294), pitched(uv, 1408 - 1294)
    assert len(y_pitched.tobytes()) == 963 * 1344 + 1294
    (expected,) = await client.run(op, y, uv, outputs=[SMALL])
    (tensor,) = await client.run(op, y_pitched, uv=uv_pitched, outputs=[SMALL])
    assert tensor.tobytes() == expected.tobytes()
    assert np.array_equal(Tensor(y_pitched.spec, y_pitched.tobytes() + bytes(50)), y)
    with pytest.raises(InvalidRequest, match="at least 1295566 bytes, got 1295565"):
        Tensor(y_pitched.spec, y_pitched.tobytes()[:-1])
    with pytest.raises(InvalidRequest, match="must be Contiguous"):
        await client.run(ops.Histogram(), y_pitched)


@pytest.mark.parametrize("matrix", ["bt601_limited", "bt709_limited"])
async def test_limited_range_reaches_black_and_white(client, matrix):
    y = np.array([[16, 235], [16, 235]], np.uint8)[..., None]
    op = ops.Preproc(input_format="nv12", color_matrix=matrix, destination=Rect(0, 0, 2, 2))
    uv = np.full((1, 1, 2), 128, np.uint8)
    (tensor,) = await client.run(op, y, uv, outputs=[TensorSpec((2, 2, 3), "uint8")])
    assert np.asarray(tensor)[0].tolist() == [[0, 0, 0], [255, 255, 255]]


async def test_coefficients_stay_in_rgb_order_for_bgr_output(client):
    op = ops.Preproc(
        output_format="bgr", destination=Rect(0, 0, 1, 1), offset=(10, 20, 30), padding=(1, 2, 3)
    )
    pixel = np.array([[[100, 150, 200]]], np.uint8)
    (tensor,) = await client.run(op, pixel, outputs=[TensorSpec((1, 2, 3), "float32")])
    assert np.asarray(tensor).tolist() == [[[170, 130, 90], [-27, -18, -9]]]


async def test_zero_and_negative_zero_are_different_requests(client):
    signs = []
    for zero in (0.0, -0.0):
        op = ops.Preproc(destination=Rect(0, 0, 1, 1), multiplier=(zero, 1, 1))
        (tensor,) = await client.run(
            op, noise((1, 1, 3)), outputs=[TensorSpec((1, 1, 3), "float32")]
        )
        signs.append(bool(np.signbit(np.asarray(tensor)[0, 0, 0])))
    assert signs == [False, True]


async def test_an_roi_list_publishes_what_it_kept(client):
    rois = [
        (0, 0, 0, 0, 5),
        (1, -8192, 8192, 4096, 1, (2, 3, 4, 5)),
        (2, 0, 0, 5, 5),
        (0, 8193, 0, 5, 5),
        (0, 0, 0, 5, 5, (13, 0, 4, 4)),
        (0, 5, 5, 20, 20),
        (0, 1, 1, 5, 5),
        (-1, 2**40, 0, 5, 4097),
    ]
    params = {"destination": (0, 0, 16, 12), "source_rois": rois}
    case = PreprocJob([noise((2, 30, 40, 3))], (2, 12, 16, 3), "uint8", "contiguous", params)
    result = await client.run(case.op, *case.planes, outputs=[case.output])
    plan = await client.prepare(case.op, case.planes, [case.output])
    assert result.facts == plan.facts == (await (await plan.submit(case.planes))).facts
    facts = result.facts
    accepted = [(roi.index, tuple(roi.destination)) for roi in facts.accepted_rois]
    assert accepted == [(1, (2, 3, 4, 5)), (5, (0, 0, 16, 12))]
    assert accepted == filter_rois(rois, 2, 2, (16, 12), (0, 0, 16, 12))["accepted_rois"]
    assert (facts.requested_rois, facts.dropped_invalid, facts.dropped_overflow) == (8, 5, 1)
    assert result[0].tobytes() == case.expected()


async def test_an_empty_roi_list_is_not_the_whole_image(client):
    op = ops.Preproc(destination=Rect(0, 0, 16, 12), source_rois=[], padding=(9, 9, 9))
    result = await client.run(op, noise((30, 40, 3)), outputs=[SMALL])
    assert not np.asarray(result[0]).any()
    assert (result.facts.accepted_rois, result.facts.requested_rois) == ((), 0)


async def test_a_clipped_record_is_reported_whole_and_an_empty_one_is_dropped(client):
    rois = [ops.Roi(0, 0, 0, 8, 8, place) for place in (Rect(0, 0, 0, 5), Rect(-9, 3, 99, 50))]
    op = ops.Preproc(destination=Rect(0, 0, 1, 1), source_rois=rois, clip_destination=True)
    facts = (await client.run(op, noise((30, 40, 3)), outputs=[SMALL])).facts
    assert [(roi.index, roi.destination) for roi in facts.accepted_rois] == [
        (1, rois[1].destination)
    ]
    assert facts.dropped_invalid == 1


async def test_a_plan_describes_itself(client):
    plan = await client.prepare(ops.Histogram(), [TensorSpec((2, 3, 7, 13, 1), "uint8")])
    assert plan.outputs == (TensorSpec((2, 3, 256), "int32"),)
    assert (plan.workspace, plan.facts, plan.extensions) == (6 * 4 * 256 * 4, None, ())

    op = ops.Preproc(
        input_format="nv12", color_matrix="bt709_limited", destination=(0, 0, 4, 4), source_rois=[]
    )
    output = TensorSpec((4, 4, 3), "float32", Planar())
    plan = await client.prepare(op, noise_planes("nv12", (8, 8)), [output], target="ev74")
    assert plan.extensions == ("limited_range", "yuv_roi_list", "float32_output", "planar_output")
    assert plan.workspace == 0


async def test_submit_copies_its_arrays_and_checks_them(client):
    image = noise((30, 40, 1))
    expected = counts_of(image)
    plan = await client.prepare(ops.Histogram(), [image])
    job = await plan.submit([image])
    image[...] = 0
    assert np.array_equal((await job)[0], expected)
    assert job.done()
    assert await job is await job
    for inputs, field in [
        ([image[1:]], "inputs[0].shape"),
        ([image.view(np.int8)], "inputs[0].dtype"),
        ([pitched(image, 1)], "inputs[0].layout"),
        ([packed(image)] * 2, "inputs"),
        (image, "inputs"),
    ]:
        with pytest.raises(InvalidRequest) as refusal:
            await plan.submit(inputs)
        assert refusal.value.field == field


async def test_4k_rgb_fits_our_defaults(daemon):
    image = noise((2160, 3840, 3))
    op = ops.Preproc(destination=Rect(0, 0, 3840, 2160), interpolation="identity")
    async with evrun.connect(daemon.tcp_address) as client:
        (tensor,) = await client.run(op, image, outputs=[TensorSpec(image.shape, "uint8")])
    assert np.array_equal(tensor, image)


async def test_more_jobs_than_credits_from_many_tasks(client):
    images = [noise((1, 1 + n % 50, 1), seed=n) for n in range(700)]
    results = await asyncio.gather(*(client.run(ops.Histogram(), image) for image in images))
    for image, (counts,) in zip(images, results, strict=True):
        assert np.array_equal(counts, counts_of(image))


@pytest.mark.every_device
async def test_status(client, device_name):
    status = await client.status()
    assert status.capabilities == {
        target: tuple(c.name for c in CONTRACTS if target in c.targets)
        for target in ("ev74", "a65")
    }
    assert [device.name for device in status.devices] == [device_name, "soft"]
    assert (status.limits.memory_bytes, status.limits.session_jobs) == (2**30, 256)
    assert (status.leased_bytes, status.allocated_bytes, status.jobs_in_flight) == (0, 0, 0)
