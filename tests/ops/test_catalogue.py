"""Every operation has cases of every kind, and each is fit for its use."""

import subprocess
import sys

import pytest

from evkernels.admission import admit
from evkernels.catalogue import EXACT, SEED, TIMED, WORST, cases_of, noise
from evkernels.ops import FIRMWARE_CONTRACTS
from evrun import ops
from evrun.qualify.suite import expected_digests

WAKES_WORKERS = 256 << 10  # the least job that firmware/ports/linux shares between threads
FUZZER_LIMIT = 1 << 20  # the most that firmware/fuzz maps for a job


def job_bytes(job):
    plan = admit(job.request)
    return sum(need.size for need in (*plan.inputs, *plan.outputs)) + plan.workspace_bytes


@pytest.mark.parametrize("contract", FIRMWARE_CONTRACTS, ids=lambda contract: contract.name)
def test_every_operation_has_every_kind_of_case(contract):
    def own(kinds):
        return [case for case in cases_of(kinds) if case.contract is contract]

    assert any(len(case.jobs) > 1 for case in own(EXACT)), "no exact case reuses its buffers"
    assert own(EXACT | TIMED), "no case is both exact and timed"
    assert own(WORST), "no worst case"
    sizes = [job_bytes(job) for case in own(SEED) for job in case.jobs]
    assert sizes, "no seed"
    assert max(sizes) >= WAKES_WORKERS, "no seed has 256 KiB of ports, as the races need"
    assert max(sizes) <= FUZZER_LIMIT, "a seed has over 1 MiB of ports, which the fuzzer refuses"


@pytest.mark.parametrize("kind", [TIMED, WORST], ids=lambda kind: kind.name)
def test_the_jobs_that_only_the_benchmarks_run_are_admitted(kind):
    assert all(job_bytes(job) for case in cases_of(kind) for job in case.jobs)


def test_each_exact_case_has_a_name_of_its_own_and_digests():
    names = [case.name for case in cases_of(EXACT)]
    assert len(set(names)) == len(names)
    assert set(expected_digests()) == set(names), "run: make digests"


def test_the_daemon_and_the_sdk_load_no_case():
    script = (
        "import sys, evrun.cli.preproc, evrun.daemon.server\n"
        "print('evkernels.catalogue' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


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
    requests = [job.op for case in cases_of(EXACT) if case.folder == "preproc" for job in case.jobs]
    assert {getattr(op, field) for op in requests} == set(choices)


def test_noise_is_shake_128():
    assert noise("", 8).hex() == "7f9c2ba4e88f827d"  # the standard's output for no input
