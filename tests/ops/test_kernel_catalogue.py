"""The catalogue's exact cases: the model gives their digests, and every tier gives its bytes."""

import itertools

import pytest

from evkernels.catalogue import EXACT, TIMED, cases_of
from evkernels.ops import FIRMWARE_CONTRACTS
from evkernels.spec import has_holes
from evrun import Tensor
from evrun.qualify.suite import digest, expected_digests
from reference.jobs import modelled_outputs
from reference.storage import stored_bytes, stored_values
from tests.ops.rig import DIRT


def with_dirty_holes(spec, data):
    if not has_holes(spec):
        return data
    values = stored_values(data, spec.shape, f"u{spec.dtype.itemsize}", spec.layout)
    return stored_bytes(values, spec.layout, DIRT)


@pytest.mark.parametrize("contract", FIRMWARE_CONTRACTS, ids=lambda contract: contract.name)
def test_exact_cases(rig, contract):
    worker_counts = itertools.cycle(sorted({workers for _, workers in rig.devices}))
    for case in (case for case in cases_of(EXACT) if case.contract is contract):
        for job, digests in zip(case.jobs, expected_digests()[case.name], strict=True):
            data = job.input_bytes()
            results = modelled_outputs(case.folder, job, data)
            assert list(map(digest, results)) == digests, f"{case.name}: run make digests"
            if TIMED in case.kinds:
                continue  # too slow under emulation; the test of `evrun qualify` runs it
            workers = next(worker_counts)
            devices = [device for device in rig.devices if device[1] == workers]
            inputs = list(map(Tensor, job.inputs, data))
            expected = b"".join(map(with_dirty_holes, job.output_specs, results))
            try:
                rig.check(job.op, inputs, job.outputs, expected, devices, job.ports)
            except AssertionError as failure:
                failure.add_note(f"in {case.name}")
                raise
