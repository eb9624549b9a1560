"""The operator's cameras and published ones, which many programs share."""

import asyncio
import logging
import os
import signal

import numpy as np
import pytest
import trustme

import evrun
from bench.cameras.rtsp import PASSWORD, USER, Publisher
from bench.servers import reserved_address
from evrun import InvalidRequest, Unavailable, media, ops, stages
from tests.media.recordings import recorder
from tests.media.videos import h264_packets, write
from tests.pipelines.cameras import (
    COUNT,
    LAP,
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
from tests.support import web_cameras
from tests.support.images import noise
from tests.support.relay import Relay
from tests.support.waiting import eventually


def camera_in(daemon, name):
    return next(camera for camera in daemon.status().cameras if camera.name == name)


async def test_a_recording_in_the_settings_is_a_live_camera(site, client):
    assert [(c.name, c.kind, c.state) for c in await client.cameras()] == [
        (name, "configured", "idle") for name in LEVELS
    ]
    async with client.watch("levels", ["door", "till"]) as results:
        seen = await until(lambda seen: seen.id > LAP + 2, results)
        seen += await until(lambda seen: seen.camera == "till", results)
        figures = await eventually(lambda: (door := camera_in(site, "door")).done and door)
    for name, first in LEVELS.items():
        own = [each for each in seen if each.camera == name]
        assert_own_frames(own, first)
        assert [each.pts * 30 for each in own] == pytest.approx([each.id for each in own])
        stats = results.stats[name]
        assert (stats.is_live, stats.state, stats.done) == (True, "ended", len(own))
        assert stats.sent == stats.done + stats.dropped
    assert not any(each.discontinuity for each in seen)
    assert (figures.state, figures.width, figures.watchers) == ("running", 64, 1)
    assert figures.decode_seconds > 0


@pytest.mark.parametrize("name", ["h264b.mkv", "hevc.mp4", "h264b.ts", "h264b.h264"])
async def test_a_loops_times_rise_from_lap_to_lap(client, tmp_path, name):
    (tmp_path / name).write_bytes(recorder(tmp_path)(name, range(6)))
    async with (
        client.publish(tmp_path / name, name="yard"),
        client.watch(COUNT, "yard", in_flight=64) as results,
    ):
        seen = await take(results, 9)
    if name.endswith(".h264"):  # it has no times, and its packets are not in the order of showing
        assert {each.pts for each in seen} == {None}
    else:
        assert np.ptp([each.pts * 25 - each.id for each in seen]) < 0.1


async def test_watchers_share_a_decoder_and_equal_stages_but_not_their_accounts(site, client):
    other = evrun.Pipeline(corners=ops.Fast(capacity=1), counts=ops.Histogram())
    async with (
        evrun.connect(site.address, name="second") as second,
        client.watch(COUNT, "door", in_flight=256) as ours,
        second.watch(other, "door", in_flight=256) as theirs,
    ):
        later = await take(theirs, 10)
        earlier = {seen.id: seen for seen in await until(lambda s: s.id >= later[-1].id, ours)}
        pairs = [(earlier[seen.id], seen) for seen in later if seen.id in earlier]
        assert pairs
        for one, two in pairs:  # to the nanosecond, so they are one job's
            assert one["levels"].timing == two["counts"].timing
        await eventually(lambda: all(watcher.done for watcher in site.status().watchers))
        status = site.status()
    assert [camera.watchers for camera in status.cameras] == [2, 0]
    assert [stage.name for stage in status.watchers[1].stages] == ["corners", "counts"]
    seconds = {client.id: client.device_seconds for client in status.clients}
    assert all(seconds[watcher.client] > 0 for watcher in status.watchers)


async def test_a_watcher_that_stops_reading_loses_only_its_own_frames(site, client):
    async with client.watch(COUNT, "door") as stalled, client.watch(COUNT, "door") as steady:
        seen = await take(steady, 20)
        await eventually(lambda: (it := site.status().watchers[0]).dropped and it.done == 2)
        resumed = await take(stalled, 3)
    assert_own_frames(seen, LEVELS["door"])
    assert_own_frames(resumed, LEVELS["door"])
    assert resumed[2].id >= seen[-1].id - 2
    assert stalled.stats["door"].dropped > 10


async def test_each_watcher_has_its_own_rate_and_age(client):
    async with (
        client.watch(COUNT, "door", fps=4) as slow,
        client.watch(COUNT, "door", max_age=0.1) as fresh,
    ):
        first, *_, last = await take(slow, 5)
        await eventually(lambda: fresh.stats["door"].dropped > 2)
        assert (await anext(fresh)).id > first.id + 2
    assert (last.time - first.time).total_seconds() > 0.49


async def test_a_heavy_watch_has_few_jobs_and_pays_for_what_it_holds(site, client, tmp_path):
    """Its previews are far larger than their estimate, and it falls behind its camera."""
    rough = [noise((256, 512, 1)), *[noise((128, 256, 1))] * 2]
    previews = {f"q{q}": stages.Preview(width=512, quality=q) for q in range(85, 101)}

    def watch():
        return next(c for c in site.status().clients if (c.name, c.id[0]) == ("heavy", "w"))

    async with (
        client.publish(write(tmp_path / "rough.mp4", [rough]), name="yard"),
        evrun.connect(site.address, name="heavy") as heavy,
        heavy.watch(evrun.Pipeline(**previews), "yard", in_flight=8) as results,
    ):
        result_bytes = sum(map(len, (await anext(results)).results.values()))
        assert watch().job_bytes > 16 * result_bytes
        with site.device_paused():
            reading = asyncio.ensure_future(take(results, 20))
            await eventually(lambda: watch().jobs_in_flight == 4)
            dropped = site.status().watchers[0].dropped
            await eventually(lambda: site.status().watchers[0].dropped > dropped)
            assert watch().jobs_in_flight == 4
            reading.cancel()


async def test_publishing(site, client, tmp_path):
    async with evrun.connect(site.address) as other:
        async with other.publish(recording(tmp_path, 100), name="side gate"):
            assert [(c.name, c.kind) for c in await client.cameras()][2] == (
                "side gate",
                "published",
            )
            for name in ("side gate", "door"):
                with pytest.raises(InvalidRequest, match=f"^name: '{name}' is taken"):
                    async with client.publish(tmp_path / "100.mp4", name=name):
                        pass
            async with client.watch(COUNT, "side gate") as results:
                assert_own_frames(await take(results, 8), 100)
        await eventually(lambda: len(site.status().cameras) == 2)


async def test_a_network_camera_that_changes_size_stalls_and_drops(client, rtsp, caplog):
    caplog.set_level(logging.INFO)
    sizes = [(64, 48), (160, 96)]
    frames = flat_frames(100, sizes[0], 10) + flat_frames(110, sizes[1], 10)
    url = rtsp.new_url("private")
    source = media.Source(url.replace("//", f"//{USER}:{PASSWORD}@"), name="own")
    with Publisher(url, h264_packets(frames)) as camera:
        async with (
            client.publish(source, name="yard", timeout=1),
            client.watch(COUNT, ["yard", source], timeout=1) as results,
        ):

            async def each_until(condition):
                for name in ("yard", "own"):
                    seen.extend(
                        await until(lambda s, n=name: s.camera == n and condition(s), results)
                    )

            seen = []
            for size in (*sizes, sizes[0]):
                await each_until(lambda each, size=size: each.size == size)
            camera.sending.clear()
            await eventually(lambda: results.stats["own"].state == "retrying")
            await eventually(lambda: "'yard' stalled" in caplog.text)
            before = len(seen)
            camera.sending.set()
            while len({each.camera for each in seen[before:] if each.discontinuity}) < 2:
                seen.append(await anext(results))
    for name in ("yard", "own"):
        assert_own_frames([each for each in seen if each.camera == name], 100)
        assert results.stats[name].reconnects >= 1
    assert all(each.size == sizes[level_of(each) >= 110] for each in seen)
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize(("kind", "arrives_as"), [("JPEG", "i420"), ("PNG", "rgb")])
async def test_a_web_camera_sends_packets_or_planes(client, kind, arrives_as):
    def answer(request):
        request.reply(body=web_cameras.picture(90, kind), Content_Type=f"image/{kind.lower()}")

    with web_cameras.Server(answer) as server:
        source = media.Source(f"http://{server.address}/still", fps=50)
        async with client.watch(COUNT, source) as results:
            seen = await take(results, 3)
    assert {(level_of(each), each.format) for each in seen} == {(90, arrives_as)}


async def test_no_frame_that_waited_through_an_outage_is_taken_for_new(site):
    def answer(request):
        request.reply(body=web_cameras.picture(level), Content_Type="image/jpeg")

    level = 50
    with web_cameras.Server(answer) as server:
        source = media.Source(f"http://{server.address}/still", fps=50, name="own")
        async with (
            Relay(site) as relay,
            evrun.connect(relay.address, shared_memory=False) as client,
            client.watch(COUNT, source) as results,
        ):
            await anext(results)
            relay.flowing.clear()
            await relay.cut()
            for level in (100, 150):  # noqa: B007 (the camera shows it)
                asked = len(server.requests)
                await eventually(lambda asked=asked: len(server.requests) > asked + 3)
            relay.flowing.set()
            assert level_of((await until(lambda seen: seen.discontinuity, results))[-1]) == 150


async def test_mistakes_are_refused_on_entry(client):
    url = f"rtsp://{USER}:{PASSWORD}@127.0.0.1/main"
    for pipeline, cameras, options, said in [
        (COUNT, ["door", "dor"], {}, "cameras: the daemon has no camera 'dor'; it has 'door', 'ti"),
        (COUNT, url, {}, "cameras: must be a name .* got a URL or a path; .* media.Source$"),
        (COUNT, ["door", "door"], {}, "cameras: must all differ, got 'door' twice"),
        (COUNT, [], {}, "cameras: must name at least one"),
        ("shop", "door", {}, "pipeline: the daemon has no pipeline 'shop'; it has 'levels'"),
        (ops.Histogram(), "door", {}, "pipeline: must be an evrun.Pipeline"),
        (COUNT, "door", {"fps": 0}, "fps: must be from 0.001"),
        (COUNT, "door", {"max_age": -1}, "max_age: must be above 0"),
        (COUNT, "door", {"in_flight": 0}, "in_flight: must be from 1 to 256"),
    ]:
        with pytest.raises(InvalidRequest, match=f"^{said}") as refusal:
            async with client.watch(pipeline, cameras, **options):
                pass
        assert PASSWORD not in str(refusal.value)


async def test_a_source_that_cannot_be_reached(client):
    with reserved_address() as nowhere:
        source = media.Source(f"rtsp://{nowhere}/main")
        with pytest.raises(Unavailable, match="cannot be reached"):
            async with client.publish(source, name="yard"):
                pass
        async with client.watch(COUNT, source) as results:
            with pytest.raises(Unavailable, match="cannot be reached"):
                await anext(results)


def test_the_blocking_client(site, tmp_path):
    with evrun.sync.connect(site.address) as client:
        with client.publish(path := recording(tmp_path, 100), name="yard"):
            assert [camera.name for camera in client.cameras()] == ["door", "till", "yard"]
            with client.watch("levels", "yard") as results:
                assert_own_frames([next(results) for _ in range(3)], 100)
        with client.watch(COUNT, path) as results:
            assert [*map(level_of, results)] == [*range(100, 100 + LAP)]
        assert results.stats[str(path)].done == LAP
        with pytest.raises(InvalidRequest, match="no camera 'x'"), client.watch(COUNT, "x"):
            pass


async def test_the_operators_network_camera_keeps_its_secrets(start_daemon, rtsp, tmp_path, caplog):
    url = rtsp.new_url("private")
    cameras = {
        name: {"location": url.replace("//", f"//{USER}:{password}@")}
        for name, password in (("yard", PASSWORD), ("locked", "wrong-secret"))
    }
    cameras["gone"] = {"location": "gone.mp4"}
    cameras["sealed"] = {"location": f"rtsps://{rtsp.address}/a", "ca": "ours.pem"}
    trustme.CA().cert_pem.write_to_path(tmp_path / "ours.pem")
    config = write_settings(tmp_path, cameras)
    daemon = start_daemon(f"--config={config}", "--insecure", env={"EVRUN_WORKERS": "1"})
    async with evrun.connect(daemon.address) as client, client.watch(COUNT, "yard") as results:
        await eventually(lambda: results.stats["yard"].state == "retrying")
        with Publisher(url, packets(100)):
            async with client.watch(COUNT, "yard") as second:
                assert_own_frames(await take(results, 5) + await take(results, 1), 100)
                assert_own_frames(await take(second, 5), 100)
            assert rtsp.log().count("is reading from path") == 1
        (tmp_path / "ours.pem").unlink()
        reasons = {"locked": "refused the user", "gone": "does not", "sealed": "cannot be opened"}
        for name, said in reasons.items():
            with pytest.raises(InvalidRequest, match=f"^cameras: '{name}' {said}"):
                await first_of(client, name)
        shown = f"{await client.cameras()} {await client.status()} {caplog.text}"
    assert "ours.pem" not in shown
    assert "ours.pem" in (shown := shown + daemon.log())
    assert "'gone' does not exist" in shown
    for secret in (PASSWORD, "wrong-secret", rtsp.address, "gone.mp4"):
        assert secret not in shown
    (process,) = daemon.pipeline_processes("cameras")
    assert not [name for name in process.environ() if name.startswith("EVRUN_")]
    await eventually(lambda: process.num_threads() == 1, "the decoders to stop")


async def test_sighup_changes_only_what_the_file_does(start_daemon, tmp_path):
    def reload(event, *settings):
        done = len(daemon.events(event))
        write_settings(tmp_path, *settings)
        os.kill(daemon.process.pid, signal.SIGHUP)
        return eventually(lambda: daemon.events(event)[done:])

    files = {first: {"location": recording(tmp_path, first).name} for first in (20, 100, 150)}
    config = write_settings(tmp_path, {"door": files[20], "till": files[100], "old": files[100]})
    daemon = start_daemon(f"--config={config}", "--insecure")
    async with (
        evrun.connect(daemon.address) as client,
        client.watch(COUNT, "door") as same,
        client.watch("levels", "door") as named,
        client.watch(COUNT, "till") as moved,
        client.watch(COUNT, "old") as removed,
    ):
        steady, before = await take(same, 2), await take(moved, 2)
        (refusal,) = await reload("settings not reloaded", {"door": {"locaton": "a.mp4"}})
        assert "cameras.door: must be a table with the key location" in refusal["reason"]
        renamed = '[pipelines.levels.counts]\nstage = "histogram"'
        await reload(
            "reloaded", {"door": files[20], "till": files[150], "new": files[100]}, renamed
        )
        assert [camera.name for camera in await client.cameras()] == ["door", "till", "new"]

        *last, changed = await until(lambda seen: level_of(seen) >= 150, moved)
        assert_own_frames(before + last, 100)
        assert changed.discontinuity
        assert (await until(lambda seen: "counts" in seen.results, named))[-1].discontinuity
        with pytest.raises(InvalidRequest, match="'old' was removed from the daemon's settings"):
            await take(removed, 10)
        steady += await take(same, 6)
    assert_own_frames(steady, LEVELS["door"])
    assert not any(seen.discontinuity for seen in steady)
