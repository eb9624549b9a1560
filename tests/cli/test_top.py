"""evrun top, on a terminal and in a pipe."""

import asyncio
import contextlib
import dataclasses
import json
import os
import pty
import re
import signal
import termios

import pytest
from rich.cells import cell_len

import evrun as sdk
from evrun.cli.common.overview import overview
from evrun.wire.status import CameraStatus, StageStatus, WatcherStatus
from tests.support import forks
from tests.support.daemon import EVRUN
from tests.support.histograms import HistogramJobs
from tests.support.scraping import scrape
from tests.support.waiting import eventually, eventually_sync

AWKWARD = "[red]a\n\x1b[2J\x9b\u202e倉庫:smile:"


def lines_of(status, clients, width=80, height=None):
    """Each of `clients` holds the fields in which it differs from an idle one."""
    idle = {field.name: field.type() for field in dataclasses.fields(status.clients[0])}
    made = [
        type(status.clients[0])(**idle | {"id": f"s{number}", "peer": "pid 1"} | fields)
        for number, fields in enumerate(clients)
    ]
    status = dataclasses.replace(status, clients=tuple(made))
    return [line.plain for line in overview("unix:/s", status, width, height)]


@pytest.fixture
async def status(near):
    return await near.status()


def test_a_row_has_the_clients_figures(status):
    camera = {"name": "camera", "jobs_per_second": 29.9, "bytes_per_second": 9.5 * 2**20}
    camera |= {"queue_p50_seconds": 0.00012, "queue_p99_seconds": 0.18, "device_share": 0.04}
    camera |= {"kernel_p50_seconds": 0.0013, "kernel_p99_seconds": 12.0, "claimed_bytes": 1 << 20}
    batch = {"name": "batch", "priority": "background", "device_share": 0.9, "loop_share": 0.4}
    batch |= {"refusals": 3, "last_refusal": "memory_bytes: no room", "waiting_seconds": 2.0}
    lines = lines_of(status, [camera, batch | {"jobs_in_flight": 7}])
    assert [" ".join(line.split()) for line in lines[8:] if not line.startswith("Clients")] == [
        "batch (bg) pid 1 - - - - - - 90 0.000 7 - 3",
        "camera pid 1 30 9.5M 0.12 180 1.3 12s 4 0.000 - 1.0M -",
        "",
        "s1 batch has 7 jobs in flight, the oldest for 2.0 s",
        "s1 batch keeps the event loop 40% busy",
        "s1 batch refused: memory_bytes: no room",
    ]


@pytest.mark.parametrize(("width", "height"), [(80, 24), (80, 14), (100, 40), (132, 20)])
def test_any_number_of_clients_fit(status, width, height):
    large = dict.fromkeys(("claimed_bytes", "refusals", "recent_refusals"), 999999999)
    large |= {"jobs_per_second": 99999.0, "queue_p99_seconds": 0.00999, "device_share": 1.0}
    large |= {"peer": "[2001:db8::1234:5678]:54321", "last_refusal": "倉庫 " * 60}
    clients = [large | {"name": name * 32} for name in ("倉庫", "ab", "📷e\u0301", "\x1b\n") * 80]
    lines = lines_of(
        status, [*clients, {"name": "victim", "queue_p99_seconds": 2.0}], width, height
    )
    assert len(lines) <= height
    assert max(map(cell_len, lines)) <= width
    rows = lines[7 : next(n for n, line in enumerate(lines) if line.startswith("and "))]
    assert len(set(map(cell_len, rows))) == 1
    assert f"and {321 - len(rows) + 1} more" in lines[7 + len(rows)]
    assert rows[-1].startswith("victim") or len(rows) < 4


def with_cameras(status, cameras, watchers):
    """Each holds the fields in which it differs from an idle one."""

    def made(kind, given):
        return kind(**{field.name: field.type() for field in dataclasses.fields(kind)} | given)

    return dataclasses.replace(
        status,
        cameras=tuple(made(CameraStatus, {"kind": "configured"} | each) for each in cameras),
        watchers=tuple(made(WatcherStatus, each) for each in watchers),
    )


def stages(**seconds):
    return tuple(StageStatus(name=name, seconds=each) for name, each in seconds.items())


def test_rows_have_the_figures_of_cameras_and_watchers(status):
    counts = {"fps": 25.0, "age_seconds": 0.012, "done": 2500, "dropped": 7, "failed": 1}
    door = {"name": "door", "state": "running", "width": 1920, "height": 1080, "watchers": 1}
    door |= counts | {"reconnects": 3, "decode_seconds": 0.009}
    yard = {"name": "yard", "kind": "published", "state": "retrying", "error": AWKWARD}
    watcher = counts | {"client": "w1", "name": AWKWARD, "camera": "door", "pipeline": "shop"}
    watcher["stages"] = stages(levels=0.0004, input=0.003)
    lines = lines_of(with_cameras(status, [door, yard], [watcher]), [], width=200)
    escaped = r"[red]a\n\x1b[2J\x9b\u202e倉庫:smile:"
    assert [" ".join(line.split()) for line in lines[8:] if line] == [
        "Camera Kind State Size Watchers FPS Age ms Decode ms Done Dropped Failed Reconnects",
        "door configured running 1920x1080 1 25 12 9.0 2.5k 7 1 3",
        "yard published retrying - - - - - - - - -",
        "Watcher Id Camera Pipeline FPS Age ms Done Dropped Failed Stage ms",
        f"{escaped} w1 door shop 25 12 2.5k 7 1 input 3.0, levels 0.40",
        f"Camera yard (retrying): {escaped}",
    ]


@pytest.mark.parametrize(("width", "height"), [(80, 24), (80, 14), (64, 40), (132, 60)])
def test_any_number_of_cameras_and_watchers_fit(status, width, height):
    large = dict.fromkeys(("done", "dropped", "failed"), 10**12) | {"fps": 9999.0}
    camera = large | {"name": "倉庫" * 32, "state": "connecting", "width": 16384, "height": 16384}
    watcher = large | {"name": "\x1b" * 64, "camera": "倉庫" * 32, "pipeline": "p" * 64}
    watcher["stages"] = stages(**{f"{number:064}": number / 100 for number in range(16)})
    lost = {"name": "lost", "state": "retrying", "error": "倉庫 " * 300}
    stalled = {"name": "stalled", "camera": "door", "dropped": 5}
    crowded = with_cameras(status, [camera] * 127 + [lost], [watcher] * 255 + [stalled])
    lines = lines_of(crowded, [{"name": "client"}] * 50, width, height)
    assert len(lines) <= height
    assert max(map(cell_len, lines)) <= width
    if height >= 24:
        assert {"client", "lost", "stalled"} <= {line.partition(" ")[0] for line in lines}
        assert any(line.endswith("15 150") for line in lines)  # the slowest stage


@pytest.mark.parametrize("command", ["top", "status", "top --json", "status --json"])
def test_names_and_reasons_stay_text(connected, daemon, command, monkeypatch):
    monkeypatch.delenv("COLUMNS")
    with sdk.sync.connect(daemon.address, name=AWKWARD):
        outcome = connected(command)
    assert all(map(str.isprintable, outcome.stdout.split("\n")))
    if "--json" in command:
        assert AWKWARD in [client["name"] for client in outcome.json["clients"]]
    else:
        assert r"[red]a\n\x1b[2J\x9b\u202e倉庫:smile:" in outcome.stdout


def test_a_reason_stays_text(status):
    *_, note = lines_of(status, [{"refusals": 1, "last_refusal": AWKWARD}])
    assert note == r"s0 (unnamed) refused: [red]a\n\x1b[2J\x9b\u202e倉庫:smile:"


async def test_the_device_times_agree_however_jobs_end(start_daemon, evrun, monkeypatch):
    monkeypatch.delenv("COLUMNS")
    daemon = start_daemon("--metrics", "127.0.0.1:0")
    async with sdk.connect(daemon.address, name="stays") as client:
        jobs = await HistogramJobs.prepare(client)
        first, second = await jobs.ports(1), await jobs.ports(2)
        with daemon.device_paused() as firmware:
            failing, cancelled = await jobs.submit(*first), await jobs.submit(*second)
            await daemon.holds_jobs(2)
            cancelled.cancel()
            await daemon.holds_jobs(1)
            firmware.kill()
        with pytest.raises(sdk.DeviceFault):
            await failing

        leaving = await HistogramJobs.prepare(await sdk.connect(daemon.address, name="leaves"))
        ports = await leaving.ports(3)
        with daemon.device_paused():
            abandoned = await leaving.submit(*ports)
            await daemon.holds_jobs(1)
            await leaving.client.close()
            await eventually(lambda: len(daemon.status().sessions) == 1)
        with pytest.raises(sdk.Unavailable):
            await abandoned
        await eventually(lambda: not daemon.status().jobs_in_flight)

        status, scraped = await client.status(), scrape(daemon)
        top, long = [
            (await asyncio.to_thread(evrun, f"{command} --connect {daemon.address}")).stdout
            for command in ("top", "status")
        ]
    total, own = status.devices[0].device_seconds, status.sessions[0].device_seconds
    assert scraped["evrun_device_seconds_total ev74"] == total > own > 0
    assert scraped["evrun_client_device_seconds_total stays"] == pytest.approx(own)
    assert scraped["evrun_client_device_seconds_total leaves"] == pytest.approx(total - own)
    assert scraped["evrun_client_jobs_total leaves"] == 2
    for text in (top, long):
        assert re.search(rf"^ev74 .* {total:.3f} s of device time, 1 restart$", text, re.M)
        assert re.search(rf"^stays .* {own:.3f} ", text, re.M)


@contextlib.contextmanager
def on_a_terminal(*arguments):
    """Gives the process, its keyboard, and a wait for some text to be drawn."""
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    modes, drawn = termios.tcgetattr(theirs), bytearray()

    def has_drawn(text):
        with contextlib.suppress(BlockingIOError):
            drawn.extend(os.read(ours, 1 << 16))
        return text.encode() in drawn

    def draws(text):
        eventually_sync(lambda: has_drawn(text), repr(text))
        del drawn[: drawn.index(text.encode())]

    with open(ours, "wb", 0) as keyboard, open(theirs, "wb") as terminal:
        ends = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
        top = forks.Process([*EVRUN, "top", *arguments], env=os.environ | {"TERM": "xterm"}, **ends)
        try:
            yield top, keyboard, draws
            draws("\x1b[?1049l")  # the screen from before is back
            assert top.wait() == 0
            assert not has_drawn("evrun: ")
            assert termios.tcgetattr(theirs) == modes
        finally:
            top.kill()
            top.wait()


def test_it_watches_a_full_daemon_and_the_next_one(start_daemon):
    first = start_daemon("--sessions", "1")
    with on_a_terminal("--connect", first.address, "--interval", "0.1") as (_, keyboard, draws):
        with sdk.sync.connect(first.address, name="takes all"):
            draws("1 of 1 sessions")
            draws("takes all")
        first.close()
        draws("Waiting for the daemon")
        start_daemon("--sessions", "7", listen=[first.address])
        draws("0 of 7 sessions")
        keyboard.write(b"q")


def test_ctrl_c_ends_it_cleanly(daemon):
    with on_a_terminal("--connect", daemon.address, "--interval", "3600") as (top, _, draws):
        draws("q quits")
        top.send_signal(signal.SIGINT)


def test_a_pipe_gets_every_update_until_it_closes(daemon):
    command = [*EVRUN, "top", "--json", "--interval", "0.1", "--connect", daemon.address]
    reader, writer = os.pipe()
    with open(reader) as pipe:
        with open(writer, "w") as stdout:
            top = forks.Process(command, stdout=stdout)
        first, second = (json.loads(pipe.readline()) for _ in range(2))
    assert top.wait() == 141
    assert first["window_seconds"] != second["window_seconds"]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--interval 0", "--interval: must be from 0.1 to 3600 seconds; got '0.0'"),
        ("--interval nan", "--interval: must be from"),
        ("--interval 1 --once", "--interval: cannot go with --once"),
        ("--interval 1", "no status came from a daemon at unix:none"),
    ],
)
def test_refusals(refused, flags, said):
    assert said in refused(f"top --connect unix:none {flags}")


def test_a_command_is_named_after_itself(connected, refused, daemon, photo):
    for flags in ("", "--name nightly --priority background"):
        assert connected(f"histogram photo.png {flags}").status == 0
    names = [event["name"] for event in daemon.events("session opened")[-2:]]
    assert names == ["evrun histogram", "nightly"]
    assert "--connect: is needed with --name" in refused(
        "histogram photo.png --priority background"
    )
    too_long = refused(f"histogram photo.png --connect {daemon.address} --name {'x' * 65}")
    assert "--name: must be text of at most 64 characters" in too_long
