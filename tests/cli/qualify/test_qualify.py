import dataclasses
import re
import statistics
import time
from importlib.metadata import version

import pytest

from evkernels.catalogue import EXACT, TIMED, cases_of
from evrun import Client

TINY = "histogram/workloads/1x1"


def test_every_case_passes_and_the_report_says_on_what(connected, daemon, monkeypatch):
    """The one test that runs them all. Others filter by an operation's name, so as not to grow."""
    monkeypatch.setattr("evrun.qualify.runner._DIRT_PATTERNS", 1)  # to keep the suite short
    report = connected("qualify --json --samples 3").json
    assert (report["verdict"], report["emulated"], report["unchecked"]) == ("passed", True, [])
    assert [(c["name"], c["outcome"], bool(c["latency"])) for c in report["cases"]] == [
        (case.name, "passed", TIMED in case.kinds)
        for case in cases_of(EXACT)
        for _ in case.contract.targets
    ]
    assert report["client"]["version"] == report["daemon"]["version"] == version("evrun")
    assert report["daemon"]["address"] == daemon.address
    assert [(d["target"], d["name"], d["isa"]) for d in report["devices"]] == [
        (target, "soft", daemon.status().devices[0].isa) for target in ("ev74", "a65")
    ]

    (batch,) = (c for c in report["cases"] if c["name"] == "histogram/workloads/16-of-224x224")
    assert batch["storage"] == {
        "input_bytes": 16 * 224 * 224,
        "output_bytes": 16 * 1024,
        "workspace_bytes": 16 * 4096,
    }
    latency = batch["latency"]
    assert len(latency["samples_seconds"]) == len(latency["kernel_seconds"]) == 3
    assert latency["median_seconds"] == statistics.median(latency["samples_seconds"])


def test_samples_are_in_the_order_taken(connected, monkeypatch):
    class Clock:
        monotonic = time.monotonic
        perf_counter = iter([0, 5, 10, 11, 20, 23]).__next__
        process_time = iter([1, 7]).__next__

    monkeypatch.setattr("evrun.qualify.runner.time", Clock)
    flags = f"--json --latency-only --filter {TINY} --samples 3"
    (case,) = connected(f"qualify {flags}").json["cases"]
    assert case["latency"]["samples_seconds"] == [5, 1, 3]
    assert case["latency"]["median_seconds"] == 3
    assert case["latency"]["client_cpu_seconds_per_job"] == 2


def test_the_tables(connected):
    flags = f"--filter {TINY} --filter preproc/ranks --samples 1"
    status, stdout, stderr = connected(f"qualify {flags}")
    assert (status, stderr) == (0, "")
    assert re.search(r"^preproc/ranks +ev74 +4 of 4$", stdout, re.M)
    assert re.search(r"^histogram 1x1 +ev74( +\d+\.\d{3}){4}$", stdout, re.M)
    assert re.search(r"^histogram 1x1 +ev74 +1 +1,024 +4,096$", stdout, re.M)
    assert "\nev74 is emulated" in stdout
    assert "\nPassed 5 of 5 in " in stdout


def test_a_run_that_checked_nothing_is_not_a_pass(connected, monkeypatch):
    real_status = Client.status

    async def without_operations(client):
        status = await real_status(client)
        devices = tuple(dataclasses.replace(device, operations=()) for device in status.devices)
        return dataclasses.replace(status, devices=devices)

    monkeypatch.setattr(Client, "status", without_operations)
    status, stdout, stderr = connected("qualify")
    assert status == 1
    assert "Not checked: preproc on ev74; the device lacks it" in stdout
    assert stderr.startswith("evrun: nothing was checked")


def test_listing_needs_no_daemon(evrun, monkeypatch):
    monkeypatch.setattr(
        "evrun.cli.common.connection.local", lambda: pytest.fail("started a daemon")
    )
    assert evrun("qualify --list-cases").stdout.split() == [case.name for case in cases_of(EXACT)]
    assert evrun("qualify --list-cases --latency-only --filter 'histogram/*flat' --json").json == {
        "cases": [{"name": "histogram/workloads/1080p-flat", "targets": ["ev74"], "timed": True}]
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--correctness-only --latency-only", "--latency-only: cannot go with --correctness-only"),
        ("--samples 0", "--samples: must be from 1 to 100000; got '0'"),
        ("--filter ranks --filter rnaks", "a case's name (see --list-cases); got 'rnaks'"),
        ("--latency-only --filter ranks", "--filter: must match part of a timed case's name"),
        ("--tls", "--connect: is needed"),
    ],
)
def test_refusals(refused, flags, message):
    assert message in refused(f"qualify {flags}")
