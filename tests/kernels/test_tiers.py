import pytest

from evkernels.descriptor import ISA_NAMES


@pytest.mark.parametrize("isa", ISA_NAMES)
def test_the_kernel_tests_reach_every_tier_up_to_the_best(rig, isa):
    best = max(ISA_NAMES.index(name) for name, _ in rig.devices)
    if ISA_NAMES.index(isa) > best:
        pytest.skip(f"this CPU lacks {isa}, so no test has run that tier")
    assert all((isa, workers) in rig.devices for workers in (1, 2, 3, 4))
