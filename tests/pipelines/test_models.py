"""The stages that run a model, on tiny models that really look at the pixels."""

import asyncio
import contextlib
import io
import json
import os
import re
import signal
import sys

import numpy as np
import pytest
from PIL import Image

from evrun import InvalidRequest, Pipeline
from evrun.stages import Classify, Detect, Model, Preview
from tests.daemon.rpc.test_grpcurl import DETECT, ROOT, run
from tests.daemon.rpc.test_grpcurl import pytestmark as needs_grpcurl
from tests.media.samples import encoded
from tests.pipelines.cameras import take, until, write_settings
from tests.pipelines.colour_models import (
    COLOURS,
    SIZE,
    TWO,
    film,
    picture,
    write_classifier,
    write_detector,
    write_models,
)
from tests.support import forks
from tests.support.daemon import Daemon
from tests.support.waiting import eventually

pytest.importorskip("onnxruntime")

SHOP = Pipeline(objects=Detect("things", 0.6, track=True), kinds=Classify("colour", "objects"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    write_classifier(write_models(folder / "models") / "one at a time.onnx", batch=1)
    write_detector(folder / "models/detr.onnx")
    write_classifier(folder / "models/resnet18.onnx")
    (folder / "models/broken.onnx").write_bytes(b"not a model")
    door = {"location": film(folder / "door.mp4", [TWO] * 600).name}
    more = '[pipelines.shop.objects]\nstage = "detect"\nmodel = "things"\nclasses = ["blue"]\n'
    settings = write_settings(folder, {"door": door, "till": door}, more)
    settings.write_text(f'models = "models"\n{settings.read_text()}')
    with Daemon(folder, f"--config={settings}", "--insecure") as running:
        yield running


async def result(client, stage, image=TWO):
    return (await client.apply(Pipeline(it=stage), image))["it"]


async def test_boxes_are_in_the_frames_pixels(client):
    for image in (TWO, encoded(TWO, "PNG")):
        found = await result(client, Detect("things"), image)
        assert found.xyxy.tolist() == [[16, 8, 80, 120], [160, 40, 240, 72]]
        assert (found.labels, found.classes.tolist(), len(found)) == (["red", "blue"], [0, 2], 2)
        np.testing.assert_allclose(found.scores, [250 / 255, 0.8], rtol=1e-6)
        assert found.track_ids is found.keypoints is found.masks is None
    for stage in (Detect("things", 0.9), Detect("things", classes=["green", 0])):
        assert (await result(client, stage)).labels == ["red"]
    assert (await client.apply("shop", TWO))["objects"].labels == ["blue"]


async def test_a_picture_that_is_too_large_for_preproc(client):
    huge = picture((6400, 400), green=(5000, 100, 5600, 300))
    pipeline = Pipeline(it=Detect("things"), kinds=Classify("colour", "it"))
    seen = await client.apply(pipeline, encoded(huge, "PNG"))
    assert seen["it"].xyxy.tolist() == [[5000, 100, 5600, 300]]
    assert seen["kinds"].labels == [["green"]]
    tiled = await result(client, Detect("things", tiles=(2, 1)), encoded(huge, "PNG"))
    np.testing.assert_allclose(tiled.xyxy, seen["it"].xyxy, atol=56)


@pytest.mark.parametrize("count", [0, 1, 256])
@pytest.mark.parametrize("classifier", ["colour", "one at a time"])
async def test_a_row_for_each_detection(client, count, classifier):
    cells = np.zeros((256, 3), np.uint8)
    cells[np.arange(count), np.random.default_rng(0).integers(0, 3, count)] = 255
    image = cells.reshape(16, 16, 3).repeat(4, axis=0).repeat(4, axis=1)
    seen = await client.apply(
        Pipeline(
            objects=Detect("cells"),
            kinds=Classify(classifier, of="objects", top=2),
            raw=Model(classifier, of="objects"),
            look=Preview(draw=["objects", "kinds"]),
        ),
        image,
    )
    found, kinds, raw = seen["objects"], seen["kinds"], np.asarray(seen["raw"]["output0"])
    assert (found.xyxy.shape, kinds.scores.shape, raw.shape) == ((count, 4), (count, 2), (count, 3))
    assert [row[0] for row in kinds.labels] == found.labels
    assert np.array_equal(np.take_along_axis(raw, kinds.classes, 1), kinds.scores)
    assert len(json.loads(json.dumps(seen.to_dict()))["results"]["kinds"]) == count


async def test_crops_follow_their_objects_from_picture_to_picture(client):
    pipeline = Pipeline(objects=Detect("things"), kinds=Classify("colour", "objects"))
    tall, wide = (16, 8, 80, 120), (160, 40, 240, 72)
    for boxes in ({"red": tall, "blue": wide}, {"red": wide, "blue": tall}, {"green": wide}):
        seen = await client.apply(pipeline, picture(SIZE, **boxes))
        assert sorted(seen["objects"].labels) == sorted(boxes)
        assert [row[0] for row in seen["kinds"].labels] == seen["objects"].labels


async def test_the_whole_frame_is_classified_from_its_centre(client):
    image = picture(SIZE, green=(48, 0, 208, 128), red=(0, 0, 40, 128), blue=(96, 0, 160, 128))
    kinds = await result(client, Classify("colour", top=3), image)
    assert kinds.labels == [["green", "blue", "red"]]
    odds = np.exp([10, 5, 0])
    np.testing.assert_allclose(kinds.scores, [odds / odds.sum()], atol=1e-3)
    assert (await result(client, Model("things")))["output0"].shape == (1, 7, 3)


async def test_keypoints_and_masks(client):
    poses = await result(client, Detect("poses"))
    assert poses.keypoints.tolist() == [[[48, 64, 1]] * 17, [[200, 56, 1]] * 17]
    notched = TWO.copy()
    notched[8:64, 48:80] = 0
    shapes = await result(client, Detect("shapes"), notched)
    assert shapes.masks.shape == (2, 128, 256)
    for mask, channel in zip(shapes.masks, (0, 2), strict=True):
        truth = notched[..., channel] > 0
        assert (mask & truth).sum() / (mask | truth).sum() > 0.9
    assert sum(shapes.to_list()[0]["mask_runs"]) == 64 * 112
    assert (await result(client, Detect("shapes"), 0 * TWO)).masks.shape == (0, 128, 256)
    assert (await result(client, Detect("poses"), 0 * TWO)).keypoints.shape == (0, 17, 3)


async def test_tiles_find_what_is_small_and_count_nothing_twice(client):
    image = picture((1024, 512), red=(300, 100, 700, 400), green=(898, 50, 903, 55))
    image[234:276, 490:530, 2] = 255  # in all eight tiles' neighbourhood
    assert "green" not in (await result(client, Detect("things"), image)).labels
    for model in ("things", "shapes"):
        found = await result(client, Detect(model, tiles=(4, 2)), image)
        assert sorted(found.labels) == sorted(COLOURS)
        boxes = dict(zip(found.labels, found.xyxy, strict=True))
        np.testing.assert_allclose(boxes["red"], (300, 100, 700, 400), atol=8)
        np.testing.assert_allclose(boxes["green"], (898, 50, 903, 55), atol=4)


async def test_nothing_is_found_in_a_tiles_padding(client):
    assert not await result(client, Detect("cells", tiles=(2, 1)), picture((512, 512)))


async def test_the_preview_draws_where_things_are(client):
    async def drawn(model, **options):
        stages = {"it": Detect(model, **options), "look": Preview(512, "it", quality=100)}
        look = (await client.apply(Pipeline(**stages), TWO))["look"]
        return np.asarray(Image.open(io.BytesIO(look)), int)

    plain, boxes = await drawn("things", classes="green"), await drawn("things")
    assert np.abs(boxes[150, 32] - plain[150, 32]).max() > 100, "the left edge"
    assert np.abs(boxes[70:78, 322:360] - plain[70:78, 322:360]).max(axis=-1).mean() > 100, "label"
    assert np.array_equal(boxes[100:160, 60:140], plain[100:160, 60:140])
    assert (await drawn("poses"))[128, 96].min() > 200
    assert (await drawn("shapes"))[200, 96, 1] > 80
    assert not np.array_equal(await drawn("things", track=True), boxes)


async def test_a_track_starts_at_the_threshold_and_outlasts_weak_boxes(client, tmp_path):
    levels = [160, 255, 255, 160, 160, 0, 0, 255, 255, 255]
    frames = [
        picture(SIZE, red=(4 * n, 8, 64 + 4 * n, 72, level), blue=(200, 80, 240, 120))
        for n, level in enumerate(levels)
    ]
    pipeline = Pipeline(it=Detect("things", 0.9, track=True), kinds=Classify("colour", "it"))
    source = film(tmp_path / "a.mp4", frames)
    async with client.watch(pipeline, [source, source], in_flight=8) as results:
        seen = [each async for each in results]
    ids = {}
    for each in seen:
        assert [row[0] for row in each["kinds"].labels] == each["it"].labels
        for label, number in zip(each["it"].labels, each["it"].track_ids.tolist(), strict=True):
            ids.setdefault((each.camera, label, number), []).append(each.id)
    assert sorted(number for _, _, number in ids) == [1, 2, 3, 4]
    assert [frames for key, frames in ids.items() if "red" in key] == [[1, 2, 3, 4, 7, 8, 9]] * 2


async def test_no_id_is_used_again_after_the_process_dies(site, client):
    def ids(observations):
        return {number for seen in observations for number in seen["objects"].track_ids.tolist()}

    async with client.watch(SHOP, "door") as results:
        before = await take(results, 2)
        os.kill(site.pipeline_processes("cameras")[0].pid, signal.SIGKILL)
        *last, after = await until(lambda seen: seen.discontinuity, results)
    assert len(ids([after])) == 2
    assert not ids([after]) & ids(before + last)


async def test_watchers_share_the_work_and_keep_their_own_tracks(site, client):
    async with client.watch(SHOP, ["door", "till"]) as first:
        await take(first, 4)
        async with client.watch(SHOP, "till") as second:
            assert (await anext(second))["objects"].track_ids.tolist() == [1, 2]
            seen = (await until(lambda seen: seen.camera == "till", first))[-1]
            assert seen["objects"].track_ids.tolist() == [2, 4]


async def test_a_slow_models_time_does_not_count_against_max_age(site, client):
    async with client.watch(SHOP, "door", max_age=0.3, in_flight=1) as results:
        with site.device_paused():
            await site.holds_jobs(1)
            paused = asyncio.get_running_loop().time()
            await eventually(lambda: asyncio.get_running_loop().time() > paused + 0.4)
        assert (await until(lambda seen: seen.age > 0.4, results))[-1]["objects"].labels


@pytest.mark.parametrize("fps", [None, pytest.param(1, marks=pytest.mark.slow)])
async def test_watchers_of_a_slow_model_fall_into_step(site, client, fps):
    async def frames_pass():
        start = site.status().cameras[0].done
        await eventually(lambda: site.status().cameras[0].done > start + 45)

    pipeline = Pipeline(it=Detect("things"))
    await result(client, Detect("things"))  # which loads it
    async with contextlib.AsyncExitStack() as watches:
        with site.device_paused():
            watch = client.watch(pipeline, "door", fps=fps, in_flight=1)
            first = await watches.enter_async_context(watch)
            await site.holds_jobs(1)
            await frames_pass()
        await eventually(lambda: site.status().watchers[0].done)
        with site.device_paused():
            second = await watches.enter_async_context(client.watch(pipeline, "door"))
            await site.holds_jobs(1)
            if not fps:  # with one, the frame that it has waiting is older than the other's
                await frames_pass()
            await anext(first)  # which gives it room for another frame
            await frames_pass()
        shared, later = await take(first, 2)
        assert (await anext(second)).id == shared.id < later.id


async def test_a_watch_keeps_a_replaced_model_until_that_is_unloaded(site, client):
    write_detector(path := site.folder / "models/changing.onnx")
    async with client.watch(Pipeline(it=Detect("changing")), "door") as results:
        await anext(results)
        (old_process,) = site.model_processes("changing")
        write_detector(draft := path.with_suffix(".new"), "pose", ["rot", "grün", "blau"])
        draft.replace(path)
        assert (await result(client, Detect("changing"))).labels == ["rot", "blau"]
        assert [seen["it"].labels for seen in await take(results, 5)] == [["red", "blue"]] * 5
        old_process.kill()
        seen = (await until(lambda seen: seen["it"].labels != ["red", "blue"], results))[-1]
    assert (seen["it"].labels, seen["it"].keypoints.shape) == (["rot", "blau"], (2, 17, 3))


@pytest.mark.parametrize(
    ("stage", "field", "said"),
    [
        (Detect("thing"), "it.model", "no model 'thing'; it has .*'things'"),
        (Detect("broken"), "it.model", "broken"),
        (Detect("colour"), "it.model", "classify, so it needs a Classify stage"),
        (Classify("things"), "it.model", "detect, so it needs a Detect stage"),
        (Classify("colour", top=4), "it.top", "at most 3"),
        (Detect("things", classes="Gren"), "it.classes", r"nearest are \['green'"),
        (Detect("things", classes=3), "it.classes", "has 0 to 2, got 3"),
    ],
)
async def test_a_stage_that_its_model_does_not_suit(client, stage, field, said):
    with pytest.raises(InvalidRequest, match=said) as refusal:
        await result(client, stage)
    assert refusal.value.field == field
    with pytest.raises(InvalidRequest, match=said):
        async with client.watch(Pipeline(it=stage), "door"):
            pytest.fail("it was not refused before the first frame")


def test_the_program_of_the_guide(site, tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/models.md").read_text(), re.S)
    code = code.replace("board:50074", site.tcp_address)
    ended = forks.run([sys.executable, "-c", code], cwd=ROOT)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert re.match(r"(door|till) 20.*\+00:00 \[[12]\] \[\['red'\]\]\n", ended.stdout)
    assert "\n['green', 'blue', 'red'] [[" in ended.stdout


@needs_grpcurl
def test_grpcurl_prints_labelled_boxes(site, tmp_path):
    (tmp_path / "examples").mkdir()
    Image.fromarray(TWO).save(tmp_path / "examples/coffee.jpg", quality=100, subsampling=0)
    printed = json.loads(run(DETECT, tmp_path, ADDRESS=site.tcp_address))
    (found,) = printed["observation"]["results"][0]["detections"]["objects"]
    assert found.pop("score") > 0.9
    assert found == {"label": "red", "class_id": 0, "x1": 16, "y1": 8, "x2": 80, "y2": 120}
