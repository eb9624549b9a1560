"""The benchmarks' own arithmetic, on made-up times."""

from collections import Counter

import pytest

from bench.measure import Row, medians
from bench.peers import Comparison
from bench.publish import blocks
from bench.publish.results import gather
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
    assert blocks.tally(results).startswith(
        "Of the 2 rows that have a target, 1 met it in every run, 1 in some, and 0 in none."
    )
