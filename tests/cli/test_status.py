import dataclasses
import re
from pathlib import Path

from evrun import Pipeline, Status, ops, sync
from evrun.cli.common.connection import StatusFlags
from evrun.wire.status import PoolStatus, SessionStatus
from tests.support.waiting import eventually_sync

CLIP = Path(__file__).parents[2] / "examples/coffee.mp4"


def test_json(connected):
    report = connected("status --json").json
    assert set(report) == {"address", *(field.name for field in dataclasses.fields(Status))}
    device = report["devices"][0]
    assert (device["target"], device["emulated"]) == ("ev74", True)
    assert {"histogram", "preproc"} <= set(device["operations"])


def test_tables(connected):
    status, stdout, stderr = connected("status")
    assert (status, stderr) == (0, "")
    summary, *_, devices, operations, memory, limits = stdout.split("\n\n")
    assert (
        summary + devices + operations + memory + limits
    ).isascii()  # a client's name may not be
    for expected in ("ev74", "on host CPU", "histogram", "preproc", "Leased", "512 MiB"):
        assert expected in stdout


def test_clients_and_pools(connected, daemon):
    with sync.connect(daemon.address, shared_memory=False, name="keeper") as client:
        client.alloc(5 << 20).free()
        kept = client.alloc(5 << 20)
        report, stdout = client.status(), connected("status").stdout
        kept.free()
    session, idle = report.sessions[-1].id, sum(pool.idle_blocks for pool in report.pools)
    assert re.search(r"^keeper +pid \d+ .* 5.0M +-$", stdout, re.M)
    assert re.search(rf"^{session} +keeper +inline +1 +0 +0 +buffers +0.000 s", stdout, re.M)
    assert re.search(rf"^Pooled for reuse .*, {idle} idle; \d+% of allocations", stdout, re.M)


def test_a_busy_daemon_fits_80_columns_without_breaking_a_word(evrun, daemon, monkeypatch):
    with sync.connect(daemon.address) as client:
        report = client.status()
    operations = tuple(f"operation_{number}" for number in range(20))
    device = dataclasses.replace(
        report.devices[0], isa="avx512vbmi", busy=True, queued_jobs=16384, operations=operations
    )
    session = SessionStatus(
        id="s12345678",
        shared_memory=True,
        buffers=1024,
        plans=1024,
        jobs_in_flight=256,
        memory_bytes=123456789,
        device_seconds=31536000,
    )
    pool = PoolStatus(block_bytes=4096, idle_blocks=512, hits=10**12, misses=10**9)
    client = dataclasses.replace(
        report.clients[-1], id=session.id, name="camera", device_seconds=31536000, refusals=0
    )
    busy = dataclasses.replace(
        report, devices=(device,), sessions=(session,), pools=(pool,), clients=(client,)
    )
    monkeypatch.setattr(StatusFlags, "fetch_status", lambda _: (daemon.address, busy))
    stdout = evrun(f"status --connect {daemon.address}").stdout
    assert max(map(len, stdout.splitlines())) <= 80
    assert re.search(r"^ev74 +soft +on host CPU +avx512vbmi +\d +\d+ +busy +16384", stdout, re.M)
    assert re.search(r"^s12345678 +camera +shared +1024 +1024 .* 31536000.000 s", stdout, re.M)
    assert set(operations) <= set(re.findall(r"\w+", stdout))


def test_cameras_and_watchers(evrun, start_daemon, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    daemon, pipeline = start_daemon(), Pipeline(levels=ops.Histogram())
    assert not re.search("Camera|Watcher", evrun(f"status --connect {daemon.address}").stdout)
    with (
        sync.connect(daemon.address, name="shop") as client,
        client.publish(CLIP, name="door"),
        client.watch(pipeline, "door"),
    ):
        eventually_sync(lambda: (now := daemon.status()).watchers[0].done and now.cameras[0].done)
        stdout = evrun(f"status --connect {daemon.address}").stdout
        report = evrun(f"top --json --connect {daemon.address}").json
    (camera,), (watcher,) = report["cameras"], report["watchers"]
    assert (camera["name"], camera["watchers"], watcher["name"]) == ("door", 1, "shop")
    assert [stage["name"] for stage in watcher["stages"]] == ["levels"]
    for row in (
        r"door +published +running +480x270 +1 ",
        rf"shop +{watcher['client']} +door .* levels \d",
        rf"{watcher['client']} +shop +stream ",
        r"p1 +pipelines: publishers +shared ",
        rf"{watcher['client']} +door +- +\d+ +levels \d",
    ):
        assert re.search(f"^{row}", stdout, re.M), row
