"""The benchmarks' own arithmetic and checks, on made-up results."""

import re
import shutil
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import typer

import evrun
from bench.leaks import grown
from bench.measure import Row, Unit, medians
from bench.peers import Comparison
from bench.pipeline_soak.numbered import FPS, Film, drawn
from bench.pipeline_soak.witness import Camera, Witness
from bench.pipelines.clip import Seen, places
from bench.publish import blocks
from bench.publish.pages import write_pages
from bench.publish.results import gather
from bench.publish.standings import standings
from bench.report import Report, Suite


async def test_only_a_peer_that_cannot_win_loses_its_turns():
    seconds, runs = {"ours": 9e-3, "best": 1e-3, "close": 1.9e-3, "slow": 3e-3}, Counter()

    def timer(name):
        async def run(count):
            runs[name] += count
            return [seconds[name]] * count

        return run

    timers = {name: timer(name) for name in seconds}
    assert await medians(timers, 0, rivals=("best", "close", "slow")) == seconds
    assert runs["ours"] == runs["best"] == runs["close"] > 10 * runs["slow"]


@pytest.mark.parametrize(
    ("on_every_tier", "isa", "is_limited", "required"),
    [
        (1.2, "avx512vbmi", False, 2),
        (1.2, "avx2", False, 1.2),
        (1.2, "avx2", True, 1.2),
        (None, "avx2", False, 2),
        (None, "avx2", True, 1),
    ],
)
def test_a_kernel_target_depends_on_the_tier(on_every_tier, isa, is_limited, required):
    comparison = Comparison(lambda _: {}, required=2, goal=3, on_every_tier=on_every_tier)
    assert comparison.required_on(isa, is_limited) == required


def test_runs_are_gathered_across_files_and_kept_apart_by_tier(tmp_path):
    def saved(suite, *rows):
        made = [
            Row.against_fastest({"ours": 1e-3, "peer": ratio * 1e-3}, required, 3).named("Job", isa)
            for isa, ratio, required in rows
        ]
        Report("", 1, "a CPU", {}, {suite: made}).save(tmp_path / "run.json")
        return Report.load(tmp_path / "run.json")

    results = gather(
        [
            saved(Suite.KERNELS, ("avx512", 2.5, 1), ("avx2", 1.25, 1)),
            saved(Suite.SERVICE, ("avx512", 0.5, None)),
            saved(Suite.KERNELS, ("avx512", 2, 1), ("avx2", 0.75, 1)),
        ]
    )
    tables = blocks.for_each_tier(blocks.full_table, results[Suite.KERNELS])
    best, avx2 = tables.replace("\N{EN DASH}", " to ").split("On the `avx2` tier")
    assert "| Job | 1 | 2.00 to 2.50 | 1000 / 2000 | peer |" in best
    assert "| Job | 1 | **0.75** to 1.25 | 1000 / 750 | peer |" in avx2
    rows = [row for tiers in results.values() for row in standings(blocks.suite_tables(tiers))]
    assert blocks.tally(rows) == (
        "Of the 2 rows that have a target, 1 met it in every run, 1 in some, and 0 in none."
    )
    assert rows[1] == ("Job, on avx2", 0.75, 0.75, 1.25, {True, False})


@pytest.fixture
def checkout(tmp_path):
    """A copy of the pages, and a run of one row on the machine that they describe."""
    (tmp_path / "docs").mkdir()
    for name in ("README.md", "docs/performance.md"):
        shutil.copy(Path(__file__).parents[1] / name, tmp_path / name)
    page = tmp_path / "docs/performance.md"
    cpu, versions = re.search(r"CPU:\*\* (.+), on .*\n.*:\*\* (.+)\.", page.read_text()).groups()
    row = Row.against_fastest({"ours": 3072, "own": 2048}, 1.1, 1, at_most=True)
    rows = {Suite.PIPELINES: [replace(row, case="Bytes", unit=Unit.KIB)]}
    Report("", 1, cpu, dict(map(str.split, versions.split(", "))), rows).save(tmp_path / "run.json")
    return page, Report.load(tmp_path / "run.json")


def test_one_suite_is_published_without_disturbing_the_others(checkout, tmp_path):
    def others(text):
        return re.sub(r"<!-- bench: (pipelines|tally) -->.*?<!-- end -->", "", text, flags=re.S)

    page, report = checkout
    before, readme = page.read_text(), (tmp_path / "README.md").read_text()
    charted = [row.case for row in write_pages([report], tmp_path)]
    after = page.read_text()
    assert (others(after), (tmp_path / "README.md").read_text()) == (others(before), readme)
    assert "| Bytes | ≤ 1.1 | **1.50** | 3 / 2 KiB | own |" in after
    with_target = re.findall(r"^\|[^|]+\| (?:≤ )?[\d.]+ \|[^|]+\|[^|]+ / ", after, flags=re.M)
    assert f"Of the {len(with_target)} rows" in after
    assert {"Bytes", "Tiny jobs, pipelined"} < set(charted)


def test_one_suite_from_another_machine_is_refused(checkout, tmp_path):
    with pytest.raises(typer.BadParameter, match="another CPU"):
        write_pages([replace(checkout[1], cpu="another")], tmp_path)


def test_each_result_must_be_that_of_its_own_frame():
    assert places([Seen(7, 30), Seen(9, 20)], [10, 20, 30]) == [2, 1]
    with pytest.raises(AssertionError, match="frame 8"):
        places([Seen(7, 30), Seen(8, 20)], [10, 20, 30])


def test_a_leak_lifts_every_later_reading():
    readings = [{"leak": 5 + number, "jump": jump} for number, jump in enumerate((5, 5, 9, 5))]
    assert grown(readings) == ["leak"]
    assert grown(readings, {"leak": 1}) == []
    assert grown([{"bytes": number << 20} for number in range(20)]) == ["bytes"]


def _observation(number, shown_camera=1, pixels=None, **changes):
    pixels = drawn(shown_camera, number, (64, 32)) if pixels is None else pixels
    fields = dict.fromkeys(("time", "format", "color_matrix", "discontinuity", "is_damaged"), False)
    fields |= {"camera": "door", "id": number, "pts": number / FPS, "size": (320, 240)}
    results = {"cells": SimpleNamespace(array=pixels)}
    return evrun.Observation(
        **fields | changes, results=results, devices={}, arrived=time.monotonic()
    )


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [
        (partial(_observation, 101, shown_camera=2), "shows camera 2"),
        (partial(_observation, 101, camera="till"), "shows camera 1"),
        (partial(_observation, 102, id=101), "came after"),
        (partial(_observation, 102, pts=10.1), "came after"),
        (partial(_observation, 99, id=101, discontinuity=True), "came after"),
        (partial(_observation, 20, id=101, discontinuity=True), "before its time"),
        (partial(_observation, 101, size=(64, 32)), "does not describe"),
        (partial(_observation, 101, pixels=np.zeros((32, 64, 3))), "no frame of any camera"),
    ],
)
def test_the_soak_notices_a_frame_of_another_camera_or_moment(wrong, complaint):
    witness = Witness("door", Camera(Film(1, [(320, 240)]), "", lambda: 103))
    for number in (97, 100):
        witness.see(_observation(number))
    assert witness.missed == 2
    with pytest.raises(AssertionError, match=complaint):
        witness.see(wrong())
