"""Whatever dies, the others see at most a discontinuity, and what it held returns."""

import asyncio
import os
import signal

import psutil
import pytest

import evrun
from bench.cameras.rtsp import Publisher
from evrun import InvalidRequest, ResourceExhausted, Unsupported, media
from evrun.daemon.pipelines.processes import PROCESS_BYTES
from tests.media.samples import encoded
from tests.media.videos import PHOTO, write
from tests.pipelines.cameras import (
    COUNT,
    LEVELS,
    assert_own_frames,
    first_of,
    flat_frames,
    level_of,
    packets,
    recording,
    take,
    until,
    write_settings,
)
from tests.support.daemon import Daemon
from tests.support.images import noise
from tests.support.processes import has_ended, other_program
from tests.support.waiting import eventually

WATCHER = """
import sys, evrun
with evrun.sync.connect(sys.argv[1]) as client, client.watch("levels", "door") as results:
    print(next(results).id, flush=True)
    input()
"""
PUBLISHER = """
import sys, evrun
with evrun.sync.connect(sys.argv[1]) as client, client.publish(sys.argv[2], name="yard"):
    print(flush=True)
    input()
"""


@pytest.fixture
def own_site(start_daemon, tmp_path):
    return start_daemon(f"--config={write_settings(tmp_path, {'door': {}})}", "--insecure")


def assert_undisturbed(observations):
    assert_own_frames(observations, LEVELS["door"])
    assert not any(seen.discontinuity for seen in observations)


def is_after_gap(seen):
    return seen.discontinuity


async def test_a_killed_watcher_and_a_vanished_publisher(site, client, rtsp):
    async with client.watch(COUNT, "door") as steady:
        seen, daemon = await take(steady, 2), psutil.Process(site.process.pid)
        with other_program(WATCHER, site.address):
            assert len(site.status().watchers) == 2
        await eventually(lambda: len(site.status().watchers) == 1)

        with (
            Publisher(rtsp.new_url(), packets(100)) as camera,
            other_program(PUBLISHER, site.address, camera.url) as publisher,
        ):
            async with client.watch(COUNT, "yard") as results:
                yard, with_publisher = await take(results, 2), daemon.num_fds()
                publisher.kill()
                await eventually(lambda: results.stats["yard"].state == "retrying")
                await eventually(lambda: daemon.num_fds() < with_publisher)
                async with client.publish(camera.url, name="yard"):
                    yard += await until(is_after_gap, results) + await take(results, 2)
        assert_own_frames(yard, 100)
        assert_undisturbed(seen + await take(steady, 5))
    (decoders,) = site.pipeline_processes("publishers")
    await eventually(lambda: not [c for c in site.status().clients if c.id.startswith("w")])
    await eventually(lambda: decoders.num_threads() <= 1 + os.cpu_count() + 4)  # asyncio's pool


async def test_a_killed_decoder_costs_its_cameras_a_discontinuity(own_site, tmp_path):
    path = recording(tmp_path, 0, count=60)
    async with (
        evrun.connect(own_site.address) as client,
        client.publish(recording(tmp_path, 100), name="yard"),
        client.watch(COUNT, "door") as door,
        client.watch(COUNT, "yard") as yard,
        client.watch(COUNT, path) as file,
    ):
        image = await client.empty(evrun.TensorSpec((4, 4, 1), "uint8"))
        doors, yards, frames = await take(door, 2), await take(yard, 2), await take(file, 25)
        own_site.pipeline_processes("publishers")[0].kill()
        yards += await until(is_after_gap, yard) + await take(yard, 2)
        frames += [seen async for seen in file]
        assert_undisturbed(doors := doors + await take(door, 4))

        own_site.pipeline_processes("cameras")[0].kill()
        doors += await until(is_after_gap, door) + await take(door, 2)
        yards += (later := await take(yard, 4))
        await image.read()  # the session has noticed nothing
    assert_own_frames(doors, LEVELS["door"])
    assert_own_frames(yards, 100)
    assert not any(map(is_after_gap, later + frames))
    assert [(seen.id, level_of(seen)) for seen in frames] == [(n, n) for n in range(60)]
    assert (file.stats[str(path)].sent, file.stats[str(path)].done) == (60, 60)
    assert len(own_site.events("pipeline process died")) == 2
    await eventually(lambda: own_site.status().claimed_bytes < 2 * PROCESS_BYTES + (1 << 20))


async def test_a_publisher_that_keeps_killing_its_decoder_is_closed(own_site, tmp_path, caplog):
    async def crash_it(results):
        await anext(results)
        for _ in range(4):
            await eventually(lambda: own_site.status().cameras[-1].watchers)
            (process,) = await eventually(lambda: own_site.pipeline_processes("publishers"))
            await eventually(lambda: own_site.status().cameras[-1].state != "idle")
            process.kill()
            await eventually(lambda process=process: not process.is_running())
        await eventually(lambda: "'yard'" in (results.stats["yard"].error or ""))
        assert results.stats["yard"].state == "retrying"

    said = "source: 'yard' crashed its decoder 4 times in 60 s, so it was closed"
    async with evrun.connect(own_site.address) as client:

        async def publish():
            async with client.publish(recording(tmp_path, 100), name="yard"):
                async with client.watch(COUNT, "yard") as results:
                    await crash_it(results)
                await eventually(lambda: len(own_site.status().cameras) == 1)
                await eventually(lambda: "is no longer published" in caplog.text)

        with pytest.raises(InvalidRequest, match=said):
            await publish()


async def test_only_a_picture_that_kills_its_decoder_alone_is_blamed(own_site):
    async def dies_with_a_picture(process):
        await eventually(
            lambda: any(c.id[0] == "e" and c.job_bytes for c in own_site.status().clients)
        )
        process.kill()

    async with evrun.connect(own_site.address) as client:
        await client.apply(COUNT, PHOTO)
        (usual,) = own_site.pipeline_processes("pictures")
        usual.suspend()
        seen, _ = await asyncio.gather(client.apply(COUNT, PHOTO), dies_with_a_picture(usual))
        assert seen.size == (600, 400)
        (alone,) = own_site.pipeline_processes("pictures")
        await client.apply(COUNT, PHOTO)
        (usual,) = set(own_site.pipeline_processes("pictures")) - {alone}
        usual.suspend()
        alone.suspend()
        doomed = asyncio.ensure_future(client.apply(COUNT, PHOTO))
        await dies_with_a_picture(usual)
        await eventually(lambda: len(own_site.events("pipeline process died")) == 2)
        alone.kill()
        with pytest.raises(InvalidRequest, match="crashed its decoder"):
            await doomed


async def test_watches_and_publishers_outlive_the_daemon(tmp_path):
    flags = f"--config={write_settings(tmp_path, {'door': {}})}", "--insecure"
    path = recording(tmp_path, 0, count=60)
    with Daemon(tmp_path, *flags) as first:
        async with (
            evrun.connect(first.address) as client,
            client.publish(recording(tmp_path, 100), name="yard"),
            client.watch(COUNT, "door") as door,
            client.watch(COUNT, "yard") as yard,
            client.watch(COUNT, path) as file,
        ):
            doors, yards, frames = await take(door, 2), await take(yard, 2), await take(file, 9)
            running = first
            for stop in (signal.SIGKILL, signal.SIGTERM):
                children = psutil.Process(running.process.pid).children()
                os.kill(running.process.pid, stop)
                await asyncio.to_thread(running.process.wait)
                await eventually(lambda children=children: all(map(has_ended, children)))
                assert "Traceback" not in running.log()
                running.channel.close()
                running.forget_log()
                running = await asyncio.to_thread(Daemon, tmp_path, *flags)
                try:
                    doors += await until(is_after_gap, door)
                    yards += await until(is_after_gap, yard)
                    frames += await take(file, 9)
                except BaseException:
                    running.close()
                    raise
            with running:
                frames += [seen async for seen in file]
    assert_own_frames(doors, LEVELS["door"])
    assert_own_frames(yards, 100)
    assert [(seen.id, level_of(seen)) for seen in frames] == [(n, n) for n in range(60)]


async def test_a_drain_finishes_accepted_work_and_waits_for_no_reader(start_daemon, tmp_path):
    config = write_settings(tmp_path, {"door": {}})
    own_site = start_daemon(f"--config={config}", "--insecure", "--drain-seconds=1000")
    async with (
        evrun.connect(own_site.address) as client,
        client.watch(COUNT, [recording(tmp_path, 0), recording(tmp_path, 1, count=3)]) as files,
    ):
        await eventually(lambda: [each.done for each in own_site.status().watchers] == [2, 2])
        await client.apply(COUNT, PHOTO)
        async with client.watch(COUNT, "door", in_flight=1) as results:
            await anext(results)
            await eventually(lambda: results.stats["door"].sent > results.stats["door"].done)
            with own_site.device_paused():
                await anext(results)
                picture = asyncio.ensure_future(client.apply(COUNT, PHOTO))
                await own_site.holds_jobs(2)
                own_site.process.terminate()
                await eventually(lambda: own_site.events("draining"))
            assert_undisturbed([await anext(results)])
            assert (await picture).size == (600, 400)
        assert await asyncio.to_thread(own_site.process.wait) == 0
        await eventually(lambda: {each.state for each in files.stats.values()} == {"retrying"})
    assert not own_site.events("pipeline process died")


async def test_limits(start_daemon, tmp_path):
    limits = "--watchers=2", "--publishers=1", "--picture-pixels=1000000", "--packet-bytes=64KiB"
    config = write_settings(tmp_path, {"door": {}})
    daemon = start_daemon(f"--config={config}", "--insecure", "--memory-bytes=400MiB", *limits)

    wide = write(tmp_path / "wide.mp4", flat_frames(0, (2048, 512), 1))
    busy = [noise((512, 512, 1)), *[noise((256, 256, 1))] * 2]
    huge = evrun.Pipeline(tensor=media.ModelInput((4096, 4096)))
    async with evrun.connect(daemon.address) as client, client.watch(COUNT, "door") as steady:
        async with client.watch(COUNT, "door"):
            with pytest.raises(ResourceExhausted, match=r"^watchers: the daemon already has 2"):
                await first_of(client, "door")
        async with client.publish(wide, name="yard"):
            with pytest.raises(ResourceExhausted, match=r"^publishers: the daemon already has 1"):
                await first_of(client, wide)
        for error, said, *arguments in [
            (InvalidRequest, "2048x512 pixels, and picture_pixels is 1000000", wide),
            (ResourceExhausted, "^packet_bytes: .*busy.mp4", write(tmp_path / "busy.mp4", [busy])),
            (ResourceExhausted, "^session_memory_bytes: ", "door", huge),
        ]:
            await eventually(
                lambda: len(daemon.status().watchers) == len(daemon.status().cameras) == 1
            )
            with pytest.raises(error, match=said):
                await first_of(client, *arguments)
        with pytest.raises(ResourceExhausted, match=r"^picture_pixels: .* 1001x1000"):
            await client.apply(COUNT, encoded(noise((1000, 1001)), "JPEG"))
        assert_undisturbed(await take(steady, 4))


async def test_a_full_budget_refuses_a_new_watcher_and_spares_the_publisher(start_daemon, tmp_path):
    daemon = start_daemon("--memory-bytes=128MiB")
    async with (
        evrun.connect(daemon.address) as client,
        client.publish(recording(tmp_path, 100), name="yard"),
    ):
        held = await client.alloc(26 << 20)  # a process still fits, and its decoder does not
        with pytest.raises(ResourceExhausted, match=r"^memory_bytes"):
            await first_of(client, "yard")
        await held.free()
        await eventually(lambda: daemon.status().claimed_bytes < PROCESS_BYTES + (1 << 20))
        assert_own_frames([await first_of(client, "yard")], 100)


async def test_a_camera_that_does_not_fit_names_the_budget(start_daemon, tmp_path):
    large = write(tmp_path / "large.mp4", flat_frames(0, (1920, 1080), 2))
    config = write_settings(tmp_path, {"door": {"location": large.name}})
    daemon = start_daemon(f"--config={config}", "--insecure", "--memory-bytes=128MiB")
    async with evrun.connect(daemon.address) as client:
        with pytest.raises(ResourceExhausted, match=r"^memory_bytes"):
            await first_of(client, "door")


@pytest.mark.parametrize("limit", ["--publishers=2", "--session-memory-bytes=20MiB"])
async def test_recordings_that_do_not_all_fit_take_turns(start_daemon, tmp_path, limit):
    paths = [recording(tmp_path, first, count=6) for first in range(0, 50, 10)]
    async with (
        evrun.connect(start_daemon(limit).address) as client,
        client.watch(COUNT, paths) as results,
    ):
        seen = sorted([(each.camera, each.id, level_of(each)) async for each in results])
    assert seen == [(str(path), n, int(path.stem) + n) for path in paths for n in range(6)]


async def test_a_budget_too_small_for_a_process(start_daemon):
    async with evrun.connect(start_daemon("--memory-bytes=64MiB").address) as client:
        with pytest.raises(ResourceExhausted, match=r"a pipeline process needs them$"):
            await client.apply(COUNT, PHOTO)


async def test_without_the_camera_extra_only_video_is_refused(start_daemon, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['av'] = None")
    flags = f"--config={write_settings(tmp_path, {'door': {}})}", "--insecure"
    daemon = start_daemon(*flags, env={"PYTHONPATH": str(tmp_path)}, may_fork=False)
    assert daemon.events("cameras cannot be watched")
    async with evrun.connect(daemon.address) as client:
        with pytest.raises(Unsupported, match=r"pip install 'evrun\[camera\]' on its host"):
            async with client.watch(COUNT, recording(tmp_path, 0)):
                pass
        assert (await client.apply(COUNT, PHOTO)).size == (600, 400)
        assert [camera.name for camera in await client.cameras()] == ["door"]
