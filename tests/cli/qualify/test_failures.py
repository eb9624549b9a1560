"""`evrun qualify` against a real daemon whose device misbehaves."""

import json
import re

import pytest

from evrun import Client
from tests.qualify.saboteur import Crash, Saboteur
from tests.support.daemon import Daemon

IMAGE, COUNTS = 0, 1  # Histogram's ports
TINY = "histogram/workloads/1x1"


@pytest.fixture(scope="module")
def sabotaged_daemon(tmp_path_factory):
    saboteur = Saboteur(tmp_path_factory.mktemp("saboteur"))
    with Daemon(tmp_path_factory.mktemp("daemon"), env=saboteur.env) as daemon:
        yield daemon, saboteur
    saboteur.close()


@pytest.fixture
def spoiled(sabotaged_daemon, evrun):
    """Runs `evrun qualify` on a device whose jobs go through `spoil`."""
    daemon, saboteur = sabotaged_daemon

    def run(spoil, flags):
        saboteur.arm(spoil)
        return evrun(f"qualify {flags} --connect {daemon.address}")

    return run


@pytest.fixture(autouse=True)
def _nothing_left_behind():
    """The saboteur's descriptors are in this process, and come and go with the daemon's pools."""


def on_job(wanted, act):
    return lambda number, ports: act(ports) if number == wanted else None


def failed_cases(outcome):
    report = json.loads(outcome.stdout)
    assert (outcome.status, report["verdict"]) == (1, "failed")
    return report["cases"]


@pytest.mark.parametrize(
    ("mode", "jobs"), [("--correctness-only", 2), ("--latency-only", 3 + 4), ("", 2 + 3 + 4)]
)
def test_the_jobs_of_each_mode(spoiled, mode, jobs):
    seen = []
    outcome = spoiled(lambda number, _: seen.append(number), f"{mode} --filter {TINY} --samples 4")
    assert (outcome.status, len(seen)) == (0, jobs)


def test_one_wrong_bit_fails_its_case_and_the_run(spoiled):
    flip = on_job(4, lambda ports: ports[COUNTS].flip(1023))
    status, stdout, stderr = spoiled(flip, "--filter histogram/ranks")
    assert (status, stderr) == (1, "evrun: qualification failed: 3 passed, 1 wrong\n")
    assert "\nWRONG histogram/ranks/4 on ev74: outputs[0]: SHA-256 must be " in stdout
    assert "\nPassed" not in stdout


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda ports: ports[COUNTS].undo(3), r"outputs\[0\]: SHA-256"),
        (lambda ports: ports[COUNTS].flip(-1), r"outputs\[0\]: .* but byte -1 went"),
        (lambda ports: ports[COUNTS].fill(1024, 0), r"outputs\[0\]: .* 1023, but byte 1024 went"),
        (lambda ports: ports[IMAGE].flip(5), r"inputs\[0\]: .* but byte 5 went"),
    ],
    ids=["skipped store", "before the span", "after the span", "into an input"],
)
def test_a_misplaced_store_is_found(spoiled, spoil, problem):
    outcome = spoiled(lambda _, ports: spoil(ports), "--json --filter histogram/ranks/3")
    (case,) = failed_cases(outcome)
    assert case["outcome"] == "wrong"
    assert re.match(problem, case["problem"])


def test_a_skipped_store_is_found_even_where_the_dirt_was_right(spoiled, monkeypatch):
    monkeypatch.setattr("evrun.qualify.checking.noise", lambda _, nbytes: b"\xff" * nbytes)
    seen = []

    def skip_a_zero(number, ports):
        seen.append(number)
        ports[COUNTS].undo(3)

    (case,) = failed_cases(spoiled(skip_a_zero, "--json --filter histogram/ranks/3"))
    assert (case["outcome"], seen) == ("wrong", [1, 2])


def test_a_small_job_must_spare_the_rest_of_a_large_result(spoiled):
    overrun = on_job(2, lambda ports: ports[COUNTS].flip(4000))
    (case,) = failed_cases(spoiled(overrun, "--json --filter histogram/reuse/large"))
    assert re.match(r"job 2 of 4: outputs\[0\]: .* 2047, but byte 4000 went", case["problem"])


def test_a_store_into_a_hole_is_found(spoiled):
    hole = on_job(1, lambda ports: ports[1].flip(37))
    on_ev74, on_a65 = failed_cases(spoiled(hole, "--json --filter detess/layouts/strided"))
    assert re.search(r"only the elements in .* but byte 37 went", on_ev74["problem"])
    assert on_a65["outcome"] == "passed"


def test_a_wrong_result_has_no_latency(spoiled):
    last_sample = on_job(3 + 2, lambda ports: ports[COUNTS].flip(0))
    (case,) = failed_cases(
        spoiled(last_sample, f"--json --latency-only --filter {TINY} --samples 2")
    )
    assert (case["outcome"], case["latency"]) == ("wrong", None)


def test_cases_go_on_after_faults_have_closed_the_session(spoiled):
    def crash_three_times(number, _):
        if number <= 3:
            raise Crash

    cases = failed_cases(spoiled(crash_three_times, "--json --filter histogram/ranks"))
    assert [case["outcome"] for case in cases] == ["fault", "fault", "fault", "passed"]


def test_a_case_that_cannot_get_its_memory_is_an_error(connected, monkeypatch):
    monkeypatch.setattr("evrun.qualify.checking.guarded_size", lambda *_: 1 << 31)
    (case,) = failed_cases(connected(f"qualify --json --filter {TINY}"))
    assert (case["outcome"], case["problem"].split(":")[0]) == ("error", "ResourceExhausted")


def test_a_daemon_that_dies_still_leaves_a_report(evrun, start_daemon, monkeypatch):
    daemon, prepare = start_daemon(), Client.prepare

    async def prepare_or_die(client, op, inputs, *rest):
        if len(inputs[0].shape) == 4:
            daemon.process.kill()
            daemon.process.wait()
        return await prepare(client, op, inputs, *rest)

    monkeypatch.setattr(Client, "prepare", prepare_or_die)
    outcome = evrun(f"qualify --json --filter histogram/ranks --connect {daemon.address}")
    outcomes = [case["outcome"] for case in failed_cases(outcome)]
    assert outcomes == ["passed", "error", "not_run", "not_run"]
