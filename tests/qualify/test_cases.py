"""The cases are complete, and their digests are the models'."""

import dataclasses

import pytest

from evkernels.ops import CONTRACTS
from evrun import ops
from evrun.qualify.cases import CASES
from evrun.qualify.digests import expected_digests
from evrun.qualify.patterns import noise
from evrun.qualify.report import Mode, Options, Unchecked
from evrun.qualify.runner import run_cases
from evrun.qualify.selection import matching_cases, select
from tests.qualify.digests import modelled_digests


def test_the_digests_are_current():
    assert expected_digests() == modelled_digests(), "run: python -m tests.qualify.digests"
    assert list(expected_digests()) == [case.name for case in CASES], "names must be unique"


@pytest.mark.parametrize("contract", CONTRACTS, ids=lambda contract: contract.name)
def test_every_operation_has_a_timed_case_and_one_that_reuses_its_buffers(contract):
    own = [case for case in CASES if case.operation == contract.name]
    assert any(case.is_timed for case in own)
    assert any(len(case.steps) > 1 for case in own)


@pytest.mark.parametrize(
    ("field", "choices"),
    [
        ("input_format", ops.InputFormat),
        ("output_format", ops.OutputFormat),
        ("interpolation", ops.Interpolation),
        ("color_matrix", ops.ColorMatrix),
    ],
)
def test_every_choice_of_preproc_has_a_case(field, choices):
    requests = [step.op for case in CASES if case.operation == "preproc" for step in case.steps]
    assert {getattr(op, field) for op in requests} == set(choices)


def test_noise_is_shake_128():
    assert noise("", 8).hex() == "7f9c2ba4e88f827d"  # the standard's output for no input


def offering(status, **operations):
    devices = [dataclasses.replace(d, operations=operations[d.target]) for d in status.devices]
    return dataclasses.replace(status, devices=tuple(devices))


async def test_what_cannot_be_checked_is_named(near):
    status = offering(await near.status(), ev74=("histogram", "novelty"), a65=("histogram",))
    selection = select(
        matching_cases(["histogram/ranks/3", "preproc/ranks/3"], only_timed=False), status
    )
    assert [(case.name, target) for case, target in selection.runs] == [
        ("histogram/ranks/3", "ev74")
    ]
    assert selection.unchecked == (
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
