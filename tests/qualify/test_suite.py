"""Which cases a run takes, and what it says of the rest."""

import dataclasses

from evrun.qualify.report import Mode, Options, Unchecked
from evrun.qualify.runner import run_cases
from evrun.qualify.suite import assign_targets, matching_cases


def offering(status, **operations):
    devices = [dataclasses.replace(d, operations=operations[d.target]) for d in status.devices]
    return dataclasses.replace(status, devices=tuple(devices))


async def test_what_cannot_be_checked_is_named(near):
    status = offering(await near.status(), ev74=("histogram", "novelty"), a65=("histogram",))
    runs, unchecked = assign_targets(
        matching_cases(["histogram/ranks/3", "preproc/ranks/3"], only_timed=False), status
    )
    assert [(case.name, target) for case, target in runs] == [("histogram/ranks/3", "ev74")]
    assert unchecked == (
        Unchecked("histogram", "a65", "this version of evrun has no cases for it"),
        Unchecked("novelty", "ev74", "this version of evrun has no cases for it"),
        Unchecked("preproc", "ev74", "the device lacks it"),
    )


async def test_either_transport_passes_and_everything_is_freed(client):
    cases = matching_cases(["pitches/i420", "noise-to-flat"], only_timed=False)
    options = Options(mode=Mode.BOTH, filters=(), samples=1)
    report = await run_cases(client, cases, options, lambda *_: None)
    assert [result.outcome for result in report.cases] == ["passed", "passed"]
    assert report.daemon.shared_memory == client.shared_memory
    assert (await client.status()).allocated_bytes == 0
