"""The metrics of cameras and watchers: a real daemon's, and then their labels' bounds."""

import asyncio
import contextlib
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

import evrun
from evrun import ops
from evrun.daemon.telemetry import camera_labels, camera_metrics
from evrun.daemon.telemetry.camera_labels import MOST_PUBLISHED, MOST_WATCHERS
from evrun.daemon.telemetry.camera_metrics import MOST_STAGES, STATES, CameraMetrics
from evrun.media.video.stats import State
from tests.support.scraping import metrics_text, scrape
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[3]


async def test_the_figures_follow_a_watch(start_daemon, tmp_path):
    (settings := tmp_path / "evrun.toml").write_text(
        f'cameras.door.location = "{ROOT}/examples/coffee.mp4"\n'
        f'cameras.spare.location = "{ROOT}/examples/coffee.mp4"\n'
        'pipelines.shop.levels.stage = "histogram"\n'
    )
    daemon = start_daemon(f"--config={settings}", "--metrics=127.0.0.1:0", "--insecure")
    client = 'a"} 1\\n'
    figures = (
        "camera_frames_total door done",
        "camera_fps door",
        "camera_age_seconds door",
        "camera_decode_seconds door",
        f"watcher_frames_total door {client} done shop",
        f"watcher_frames_total door {client} dropped ",
        f"watcher_age_seconds door {client} shop",
        f"watcher_stage_seconds door {client} shop levels",
    )

    async def take_all(results):
        async for _ in results:
            pass

    def with_every_figure():
        scraped = scrape(daemon)
        return all(scraped.get(f"evrun_{name}") for name in figures) and scraped

    async with (
        evrun.connect(daemon.address, name='a"} 1\n') as connected,
        connected.watch("shop", "door") as read,
        connected.watch(evrun.Pipeline(own=ops.Histogram()), "door"),  # which never reads
    ):
        reading = asyncio.create_task(take_all(read))
        during = await eventually(with_every_figure)
        reading.cancel()
    assert during["evrun_cameras door running"] == during["evrun_cameras spare idle"] == 1
    assert during[f"evrun_watchers door {client} shop"] == 1

    await eventually(lambda: not daemon.status().watchers)
    after, text = scrape(daemon), metrics_text(daemon)
    assert (after["evrun_cameras door idle"], after[f"evrun_watchers door {client} shop"]) == (1, 0)
    assert all(after[name] >= value for name, value in during.items() if "_total" in name)
    assert "coffee" not in text
    manual = (ROOT / "docs/reference/monitoring.md").read_text()
    served = re.findall(r"^# TYPE (evrun_\w+)", text, re.M)
    assert sorted(served) == sorted(re.findall(r"^\| `(evrun_\w+)`", manual, re.M))


def test_every_state_is_counted():
    assert set(STATES) == {"idle", *State}


class Member:
    """A camera or a watcher, whose figures the test sets."""

    def __init__(self, **figures):
        vars(self).update(figures)

    def figures(self):
        return dict(vars(self))


class Rig:
    def __init__(self):
        self.now, self.cameras, self.watchers = 0, {}, {}
        self.metrics = CameraMetrics(SimpleNamespace(cameras=self.cameras, watchers=self.watchers))

    def camera(self, name, kind="configured", **figures):
        self.cameras[name] = Member(name=name, kind=kind, state="running", **figures)
        return self.cameras[name]

    def watcher(self, name, camera="door", **figures):
        self.watchers[watcher := Member(name=name, camera=camera, pipeline="", **figures)] = None
        return watcher

    def series(self, name, **labels):
        """By the values of its other labels, in the order of their names."""
        text = b"".join(self.metrics.pieces()).decode()
        lines = [line.rpartition(" ")[0] for line in text.splitlines()]
        assert len(set(lines)) == len(lines)
        own = "\n".join(re.findall(rf"^evrun_{name}{{.*", text, re.M))
        return {
            " ".join(v for k, v in sorted(s.labels.items()) if v and k not in labels): s.value
            for family in text_string_to_metric_families(own)
            for s in family.samples
            if labels.items() <= s.labels.items()
        }


@pytest.fixture
async def rig(monkeypatch):
    made = Rig()
    monkeypatch.setattr(camera_labels, "monotonic", lambda: made.now)
    monkeypatch.setattr(camera_metrics, "REPORT_SECONDS", 0)
    made.camera("door")
    with contextlib.closing(made.metrics):
        yield made


async def test_counters_outlast_watchers_and_their_decoders(rig):
    def done():
        return rig.series("watcher_frames_total", outcome="done")

    first, second = rig.watcher("a\n", done=5, fps=1), rig.watcher("a\\n", done=7, fps=2)
    assert (done(), rig.series("watcher_fps")) == ({"door a\\n": 12}, {"door a\\n": 3})
    first.done = 2  # its process was replaced
    del rig.watchers[second]
    assert done() == {"door a\\n": 14}
    rig.watcher("a\n", done=1)
    assert done() == {"door a\\n": 15}
    rig.watchers.clear()
    assert (done(), rig.series("watcher_fps")) == ({"door a\\n": 15}, {})


async def test_a_watcher_that_no_scrape_sees_is_counted(rig):
    rig.watcher("brief", dropped=3)
    rig.metrics.follow()
    await eventually(lambda: rig.metrics._labels.watchers.totals)
    rig.watchers.clear()
    await rig.metrics._counting  # so an idle daemon is not woken
    assert rig.series("watcher_frames_total", outcome="dropped") == {"door brief": 3}


async def test_cameras_have_few_labels(rig):
    for number in range(MOST_PUBLISHED + 3):
        rig.camera(f"p{number}", "published", done=1)
        rig.camera(f"#{number}", "private", done=1)
    rig.camera("late", done=9)
    done = rig.series("camera_frames_total", outcome="done")
    assert len(done) == MOST_PUBLISHED + 4
    assert (done["(other)"], done["(private)"], done["late"]) == (3, MOST_PUBLISHED + 3, 9)
    del rig.cameras["p0"], rig.cameras["late"]
    for rig.now, has_p0 in ((599, True), (601, False)):
        done = rig.series("camera_frames_total", outcome="done")
        assert ("p0" in done, f"p{MOST_PUBLISHED}" in done) == (has_p0, not has_p0)
        assert (done["(other)"], done["p1"], "late" in done) == (3, 1, False)


async def test_watchers_have_few_labels_and_come_in_small_pieces(rig):
    for number in range(MOST_WATCHERS + 2):
        stages = [{"name": f"s{index}", "seconds": index} for index in range(16)]
        rig.watcher(f"w{number}", done=1, stages=stages)
    done = rig.series("watcher_frames_total", outcome="done")
    assert (len(done), done["(other) (other) (other)"]) == (MOST_WATCHERS + 1, 2)
    times = rig.series("watcher_stage_seconds")
    assert MOST_STAGES < len(times) <= MOST_STAGES + MOST_WATCHERS + 1
    assert (times["door w0 s3"], times["door w255 (other)"]) == (3, 15)
    assert max(piece.count(b"\n") for piece in rig.metrics.pieces()) < 70
