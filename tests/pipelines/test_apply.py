"""One picture in, and one observation out."""

import asyncio
import io
import json
import struct
import sys
from datetime import UTC, datetime

import numpy as np
import psutil
import pytest
from PIL import Image

import evrun
from evrun import InvalidRequest, ResourceExhausted, media, ops, stages
from tests.media.samples import encoded, png_of_16_bit_rgb
from tests.media.videos import PHOTO, clip, frames_of
from tests.pipelines.cameras import COUNT, level_of
from tests.support.images import noise
from tests.support.relay import Relay
from tests.support.waiting import eventually

MODEL = media.ModelInput.imagenet()
CORNERS = ops.FastBrief(capacity=50)
ALL = evrun.Pipeline(tensor=MODEL, levels=ops.Histogram(), corners=CORNERS)
PIXELS = media.load_image(PHOTO)


def flat(level, kind="PNG"):
    return encoded(np.full((40, 60), level, np.uint8), kind)


def lying_jpeg(side):
    data = bytearray(encoded(noise((64, 64, 3)), "JPEG"))
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
    return bytes(data)


async def assert_as_in_the_client(client, seen, image, luma):
    ready = await MODEL.preprocess(client, image)
    assert seen["tensor"].tensor.spec == ready.tensor.spec
    assert seen["tensor"].tensor.tobytes() == ready.tensor.tobytes()
    assert seen["tensor"].geometry == ready.geometry
    for name, op in ("levels", ops.Histogram()), ("corners", CORNERS):
        expected = await client.run(op, luma)
        assert [t.tobytes() for t in seen[name]] == [t.tobytes() for t in expected]
        assert (seen[name].device, seen[name].facts) == ("soft", None)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
async def test_a_file_gives_what_the_same_calls_do(client, tmp_path, kind):
    (exif := Image.Exif())[274] = 6  # on its side
    (path := tmp_path / "photo").write_bytes(encoded(PIXELS, kind, exif=exif))
    luma = np.asarray(Image.fromarray(media.load_image(path)).convert("L"))[..., None]
    seen = await client.apply(ALL, path)
    assert (seen.camera, seen.size, seen.pts) == (str(path), (400, 600), None)
    await assert_as_in_the_client(client, seen, path, luma)
    if kind != "TIFF":
        await assert_as_in_the_client(
            client, await client.apply(ALL, path.read_bytes()), path, luma
        )


async def test_each_stage_of_a_huge_jpeg_is_what_it_would_be_alone(client, tmp_path):
    (path := tmp_path / "wide.jpg").write_bytes(encoded(noise((64, 8400, 3)), "JPEG"))
    models = {f"of{side}": media.ModelInput((side, 8)) for side in (100, 600, 4000)}
    seen = await client.apply(evrun.Pipeline(levels=ops.Histogram(), **models), path)
    assert np.asarray(seen["levels"][0]).sum() == 64 * 8400
    for name, model in models.items():
        assert (
            seen[name].tensor.tobytes() == (await model.preprocess(client, path)).tensor.tobytes()
        )


@pytest.mark.parametrize(("size", "is_reduced"), [((1800, 1200), True), ((1801, 1200), False)])
async def test_only_a_draft_differs_from_the_clients_result(client, tmp_path, size, is_reduced):
    (path := tmp_path / "a.jpg").write_bytes(encoded(Image.fromarray(PIXELS).resize(size), "JPEG"))
    exact, draft = [await client.apply(ALL, path, draft=is_draft) for is_draft in (False, True)]
    assert np.array_equal(exact["tensor"].array, (await MODEL.preprocess(client, path)).array)
    levels = np.abs(draft["tensor"].array - exact["tensor"].array).mean() * 255 * 0.229
    assert (0 < levels < 2) if is_reduced else (levels == 0)
    assert (draft.size, draft["tensor"].geometry) == (size, exact["tensor"].geometry)
    assert draft["levels"][0].tobytes() == exact["levels"][0].tobytes()


async def test_an_array_and_a_frame(client, tmp_path):
    gray = PIXELS[::2, ::-1, :1]
    await assert_as_in_the_client(client, await client.apply(ALL, gray), gray, gray)
    frame = (await frames_of(clip(tmp_path / "a.mp4", 3, aspect=2)))[2]
    seen = await client.apply(ALL, frame)
    assert (seen.camera, seen.id, seen.pts, seen.format) == (frame.source, 2, frame.pts, "i420")
    await assert_as_in_the_client(client, seen, frame, frame.planes[0])


async def test_an_encoded_picture_travels_encoded(site):
    async with Relay(site) as relay, evrun.connect(relay.address, shared_memory=False) as client:
        await client.apply("levels", PHOTO)
        assert PHOTO.stat().st_size < relay.bytes_to_daemon < PHOTO.stat().st_size + 4096


@pytest.mark.parametrize("encoding", ["separate", "packed"])
async def test_a_preview_has_the_corners_where_they_are(client, encoding):
    image = np.zeros((200, 400, 1), np.uint8)
    image[50, 300] = 255
    pipeline = evrun.Pipeline(
        corners=ops.Fast(capacity=4, encoding=encoding),
        preview=stages.Preview(width=200, draw="corners", quality=100),
    )
    shown = np.asarray(Image.open(io.BytesIO((await client.apply(pipeline, image))["preview"])))
    assert shown.shape == (100, 200, 3)
    assert np.argwhere(shown[..., 1] > 100).mean(axis=0) == pytest.approx((25, 150), abs=0.5)


async def test_an_observation_as_json(client):
    before = datetime.now(UTC)
    pipeline = evrun.Pipeline(tensor=MODEL, levels=ops.Histogram(), preview=stages.Preview())
    seen = await client.apply(pipeline, flat(7))
    plain = json.loads(json.dumps(seen.to_dict()))
    assert before <= datetime.fromisoformat(plain["time"]) <= datetime.now(UTC)
    assert (plain["size"], plain["results"]["levels"]["counts"][7]) == ([60, 40], 2400)
    assert plain["results"]["tensor"]["shape"] == [3, 224, 224]
    assert plain["results"]["preview"].startswith("/9j/")
    with pytest.raises(KeyError, match="there is tensor, levels, preview"):
        seen["tensors"]


async def test_many_pictures_keep_their_order_and_their_own_results(client):
    levels = [*range(256), *range(44)]  # more than `execute_calls`
    at_once = await asyncio.gather(*(client.apply(COUNT, flat(level)) for level in levels))
    assert [*map(level_of, at_once)] == levels

    def refilled():
        pixels = np.empty((4, 4, 1), np.uint8)
        for level in range(50):
            pixels.fill(level)
            yield pixels

    assert [level_of(seen) async for seen in client.apply_each(COUNT, refilled())] == [*range(50)]


def test_the_blocking_client(site):
    with evrun.sync.connect(site.address) as client:
        assert level_of(client.apply("levels", flat(9))) == 9
        each = client.apply_each(COUNT, [*map(flat, range(40)), b"", flat(1)])
        assert [level_of(next(each)) for _ in range(40)] == [*range(40)]
        with pytest.raises(InvalidRequest, match=r"^image: is empty"):
            next(each)


@pytest.mark.parametrize(
    ("image", "error", "said"),
    [
        (noise((5000,)).tobytes(), InvalidRequest, "image: is not a JPEG, PNG or WebP"),
        (b"#EXTM3U\nfile:///a.ts\n", InvalidRequest, "image: is not a JPEG, PNG or WebP"),
        (flat(0, "BMP"), InvalidRequest, "image: is not a JPEG, PNG or WebP"),
        (lying_jpeg(4000), InvalidRequest, "image: is truncated .* the 4000x4000 pixels"),
        (lying_jpeg(9000), ResourceExhausted, "picture_pixels: the image declares 9000x9000"),
        (png_of_16_bit_rgb(noise((4, 4, 3)), (3000, 3000)), InvalidRequest, "image: is truncated"),
        ("no such.jpg", InvalidRequest, "path: 'no such.jpg' does not exist"),
        (np.zeros((2, 4, 4, 3), np.uint8), InvalidRequest, "image: must be one picture"),
        (np.zeros((4, 4, 3), np.float32), InvalidRequest, "image.dtype: "),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
async def test_a_bad_picture_is_refused_and_disturbs_no_other(client, image, error, said):
    bad, good = client.apply(COUNT, image), client.apply(COUNT, flat(3))
    refusal, seen = await asyncio.gather(bad, good, return_exceptions=True)
    with pytest.raises(error, match=f"^{said}"):
        raise refusal
    assert level_of(seen) == 3


async def test_a_damaged_file_and_a_failed_stage_are_named(client, tmp_path):
    (tmp_path / "cut.jpg").write_bytes(PHOTO.read_bytes()[:9000])
    with pytest.raises(InvalidRequest, match=r"^path: '.*cut.jpg' is truncated"):
        await client.apply(COUNT, tmp_path / "cut.jpg")
    with pytest.raises(InvalidRequest, match=r"^corners: inputs\[0\].shape"):
        await client.apply(ALL, np.zeros((4, 4, 1), np.uint8))
    with pytest.raises(InvalidRequest, match="has no pipeline 'level'; it has 'levels'"):
        await client.apply("level", PHOTO)


async def test_cancelled_calls_give_back_their_places_and_their_memory(site, client):
    for _ in range(3):
        calls = [asyncio.ensure_future(client.apply(ALL, PHOTO)) for _ in range(16)]
        await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
    assert level_of(await client.apply(COUNT, flat(5))) == 5

    def callers_hold_nothing():
        callers = [each for each in site.status().clients if each.id.startswith("e")]
        return callers and not any(each.job_bytes + each.command_bytes for each in callers)

    await eventually(callers_hold_nothing)


async def test_refused_pictures_do_not_wait_for_the_garbage_collector(start_daemon):
    script = "import gc, evrun.cli; gc.collect = gc.enable = lambda *_: 0; evrun.cli.main()"
    daemon = start_daemon(command=(sys.executable, "-c", script))
    process, junk, sizes = psutil.Process(daemon.process.pid), bytes(4 << 20), []
    async with evrun.connect(daemon.address) as client:
        for _ in range(30):
            with pytest.raises(InvalidRequest, match="is not a JPEG"):
                await client.apply(COUNT, junk)
            sizes.append(process.memory_info().rss)
    assert sizes[-1] - sizes[4] < 10 * len(junk)
