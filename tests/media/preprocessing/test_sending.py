"""How often, and how much of, an image is sent."""

import asyncio
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evrun
from evrun import InvalidRequest, ResourceExhausted, TensorSpec, ops
from evrun.client.transfer import upload
from evrun.media import ModelInput
from evrun.media.preprocessing import compaction
from evrun.media.video.decoding.pictures import Picture
from reference.histogram import counts_of
from tests.media.videos import clip, frames_of
from tests.support.images import FORMATS, noise, noise_planes
from tests.support.relay import Relay
from tests.support.waiting import eventually

SIZE = (640, 480)
FRAME_BYTES = 640 * 480 * 3 // 2
MODEL = ModelInput((16, 16), dtype="uint8")
ROIS = [(5, 7, 30, 20), (600, 470, 60, 30)]


def decoded(seed=0):
    planes = tuple(noise_planes("i420", SIZE, seed=seed))
    return Picture(planes, "i420", "bt709_limited", 0, 0).as_frame(seed, "camera")


def uses_of(client, frame):
    return [
        MODEL.preprocess(client, frame),
        MODEL.preprocess(client, replace(frame, discontinuity=True), rois=ROIS),
        client.run(ops.Histogram(), frame.planes[0][..., :1]),
    ]


async def require_right(client, frame, outcomes):
    """Compares them with those of copies, which nothing recognises."""
    whole, crops, (counts,) = outcomes
    planes = [plane.copy() for plane in frame.planes]
    described = {"input_format": frame.format, "color_matrix": frame.color_matrix}
    assert np.array_equal(whole.array, (await MODEL.preprocess(client, planes, **described)).array)
    expected = await MODEL.preprocess(client, planes, rois=ROIS, **described)
    assert np.array_equal(crops.array, expected.array)
    assert np.array_equal(counts, counts_of(planes[0]))


@pytest.fixture
async def relay(daemon):
    async with Relay(daemon) as network:
        yield network


@pytest.fixture
async def remote(relay):
    async with evrun.connect(relay.address, shared_memory=False) as client:
        yield client


def frames_sent(relay):
    return round(relay.bytes_to_daemon / FRAME_BYTES, 1)


@pytest.mark.every_device
async def test_a_frame_crosses_the_network_once(near, relay, remote):
    first, second = decoded(0), decoded(9)
    await require_right(near, first, [await use for use in uses_of(remote, first)])
    assert frames_sent(relay) == 1
    together = await asyncio.gather(*uses_of(remote, second), *uses_of(remote, first))
    assert frames_sent(relay) == 2
    await require_right(near, second, together[:3])
    await require_right(near, first, together[3:])


async def test_each_client_sends_it_and_so_does_each_new_session(near, relay, remote):
    def in_a_thread():
        with evrun.sync.connect(relay.address, shared_memory=False) as other:
            return [MODEL.preprocess_sync(other, frame, rois=ROIS) for _ in range(3)][-1]

    frame = decoded()
    whole = await MODEL.preprocess(remote, frame)
    crops = await asyncio.to_thread(in_a_thread)
    assert frames_sent(relay) == 2
    await relay.cut()
    await eventually(lambda: remote._reconnector.latest.is_lost)
    *_, histogram = again = await asyncio.gather(*uses_of(remote, frame))
    assert frames_sent(relay) == 3
    await require_right(near, frame, again)
    await require_right(near, frame, (whole, crops, histogram))


@pytest.mark.every_device
async def test_a_frame_is_staged_once(near):
    frame = decoded()
    await MODEL.preprocess(near, frame)
    kept = near._reconnector.latest.queue.staging.planes.find(frame.planes[0])
    await require_right(near, frame, await asyncio.gather(*uses_of(near, frame)))
    with kept.arena.access(writes=True):
        kept.arena.memory[kept.offset :] = 3
    (counts,) = await near.run(ops.Histogram(), frame.planes[0])
    assert np.asarray(counts)[3] == frame.planes[0].size, "the job did not read the first copy"


async def test_a_part_of_a_plane_is_not_taken_for_the_whole(client):
    luma = decoded().planes[0]
    for view in (luma, luma[1:], luma[:, :9]):
        assert np.array_equal((await client.run(ops.Histogram(), view))[0], counts_of(view))
    upright, flipped = [await MODEL.preprocess(client, view) for view in (luma, luma[::-1])]
    assert np.array_equal(flipped.array, (await MODEL.preprocess(client, luma[::-1].copy())).array)
    assert not np.array_equal(upright.array, flipped.array)


async def test_a_decoded_frame_cannot_be_changed(tmp_path):
    (frame,) = await frames_of(clip(tmp_path / "a.mp4", 1))
    with pytest.raises(ValueError, match="WRITEABLE"):
        frame.planes[0].flags.writeable = True


async def test_a_frame_of_your_own_arrays_is_sent_again_when_it_changes(near, relay, remote):
    frame = replace(decoded(), planes=tuple(noise_planes("i420", SIZE)))
    for sent in (1, 2):
        for client in (remote, near):
            await require_right(near, frame, [await use for use in uses_of(client, frame)])
        assert frames_sent(relay) == sent
        for plane in frame.planes:
            plane[7:] ^= 0x80


async def test_the_memory_of_a_frame_serves_the_next_and_then_goes(client):
    async def held():
        status = await client.status()
        return status.allocated_bytes + status.staging_bytes

    await MODEL.preprocess(client, decoded())
    one = await held()
    for seed in range(5):
        await MODEL.preprocess(client, frame := decoded(seed))
    staging = client._reconnector.latest.queue.staging
    for _ in range(2):
        staging._drop_unused()
    assert await held() == one > FRAME_BYTES
    del frame
    staging._drop_unused()
    await client.alloc(0)  # which the daemon answers after the free
    assert await held() < FRAME_BYTES


@pytest.mark.parametrize("is_shared", [True, False])
async def test_kept_frames_never_fill_the_quota(near, start_daemon, is_shared):
    small = start_daemon("--session-memory-bytes=4MiB")
    async with evrun.connect(small.address, shared_memory=is_shared) as client:
        frames = [decoded(seed) for seed in range(12)]
        outcomes = await asyncio.gather(*(asyncio.gather(*uses_of(client, f)) for f in frames))
        await (await client.alloc(4 << 20)).free()
        await require_right(near, frames[0], await asyncio.gather(*uses_of(client, frames[0])))
        for frame, outcome in zip(frames, outcomes, strict=True):
            await require_right(near, frame, outcome)


@pytest.mark.parametrize("is_shared", [True, False])
async def test_kept_frames_give_way_once_a_job_is_refused(start_daemon, is_shared):
    graph, image = evrun.Graph(), np.zeros((1, 1, 1), np.uint8)
    enlarge = ops.Preproc(input_format="gray", output_format="gray", destination=(0, 0, 4096, 1700))
    value = graph.input("image", TensorSpec(image.shape, "uint8"))
    (large,) = graph.add(enlarge, value, outputs=[TensorSpec((1700, 4096, 1), "uint8")])
    graph.output(counts=graph.add(ops.Histogram(), large)[0])
    small, frames = start_daemon("--session-memory-bytes=8MiB"), list(map(decoded, range(4)))
    async with evrun.connect(small.address, shared_memory=is_shared) as client:
        for frame in frames:
            await MODEL.preprocess(client, frame)
        with pytest.raises(ResourceExhausted):
            await client.run(graph, image)
        assert np.asarray((await client.run(graph, image))[0])[0] == 1700 * 4096


async def test_a_refused_upload_fails_its_job_and_is_tried_again(near, remote, monkeypatch):
    frame, pieces_of = decoded(), upload._pieces_of
    with monkeypatch.context() as patch:
        patch.setattr(upload, "_pieces_of", lambda plane: pieces_of(plane[1:]))
        with pytest.raises(InvalidRequest, match="payload"):
            await MODEL.preprocess(remote, frame)
    await require_right(near, frame, await asyncio.gather(*uses_of(remote, frame)))


async def test_a_frame_goes_inline_when_there_is_no_room_to_keep_it(near, start_daemon):
    small = start_daemon("--session-buffers=1")
    async with evrun.connect(small.address, shared_memory=False) as client:
        frame, _buffer = decoded(), await client.alloc(1)
        with pytest.raises(ResourceExhausted):
            await client.alloc(1)
        await require_right(near, frame, await asyncio.gather(*uses_of(client, frame)))


async def test_a_few_small_crops_send_little_of_an_array(near, relay, remote):
    image = noise((480, 640, 3))
    crops = await MODEL.preprocess(remote, image, rois=ROIS)
    assert relay.bytes_to_daemon < image.nbytes / 50
    assert np.array_equal(crops.array, (await MODEL.preprocess(near, image, rois=ROIS)).array)


@pytest.fixture
def blocking_clients(daemon, monkeypatch):
    monkeypatch.setattr(compaction, "_MOST_SHARE", 1)
    with (
        evrun.sync.connect(daemon.address) as local,
        evrun.sync.connect(daemon.address, shared_memory=False) as inline,
    ):
        yield local, inline


ORIGIN, SIDE = st.integers(-30, 90), st.integers(1, 25)


@settings(max_examples=50)
@given(
    name=st.sampled_from(list(FORMATS)),
    interpolation=st.sampled_from(["bilinear", "bicubic_antialias"]),
    rois=st.lists(st.tuples(ORIGIN, ORIGIN, SIDE, SIDE), min_size=1, max_size=4),
)
def test_leaving_out_the_rest_changes_no_crop(blocking_clients, name, interpolation, rois):
    model, planes = replace(MODEL, interpolation=interpolation), noise_planes(name, (70, 60))
    whole, compact = (
        model.preprocess_sync(client, planes, rois=rois, input_format=name)
        for client in blocking_clients
    )
    assert np.array_equal(whole.array, compact.array)
    assert whole.geometry == compact.geometry


def test_device_planes_give_what_a_frame_does(daemon):
    frame = replace(decoded(), pixel_aspect=2)
    described = {"input_format": "i420", "color_matrix": frame.color_matrix, "pixel_aspect": 2}
    with evrun.sync.connect(daemon.address, shared_memory=False) as client:
        planes = [client.empty(TensorSpec(plane.shape, "uint8")) for plane in frame.planes]
        for tensor, plane in zip(planes, frame.planes, strict=True):
            tensor.write(plane)
        for options in ({}, {"rois": ROIS}, {"rois": ROIS * 30}):
            expected = MODEL.preprocess_sync(client, frame, **options)
            for given_planes in (planes, [frame.planes[0], *planes[1:]]):
                ready = MODEL.preprocess_sync(client, given_planes, **described, **options)
                assert np.array_equal(ready.array, expected.array)
                assert ready.geometry == expected.geometry


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (noise_planes("nv12", (4, 4)), {}, "input_format: is needed for a list of planes"),
        (noise_planes("nv12", (4, 4)), {"input_format": "i420"}, "image: must be the uint8 planes"),
        ([], {"input_format": "nv12"}, "image: must be nv12's planes"),
        ([noise((4, 4, 1)), 5], {"input_format": "nv12"}, r"image\[1\]: must be an array"),
        (noise((4, 4, 3)), {"input_format": "yuyv"}, "input_format: must be one of"),
        (noise((4, 4, 3)), {"color_matrix": "bt2020"}, "color_matrix: must be one of"),
        (noise((4, 4, 3)), {"pixel_aspect": 0}, "pixel_aspect: must be a pixel's width"),
        (decoded(), {"input_format": "i420"}, "image: must be planes, since input_format"),
    ],
)
async def test_planes_that_are_described_wrongly(near, image, options, message):
    with pytest.raises(InvalidRequest, match=message):
        await MODEL.preprocess(near, image, **options)
