from itertools import product

import pytest

from evkernels.descriptor import ISA_LADDERS, ISA_NAMES
from evrun.daemon.devices.capabilities import query_capabilities
from evrun.daemon.devices.soft.device import SoftDevice
from tests.ops.rig import ONLY_TIERS, ONLY_WORKERS


def tier_given(rig, *asked):
    device = SoftDevice(1, *asked)
    try:
        return rig.wait(query_capabilities(device)).isa
    finally:
        rig.wait(device.stop())


@pytest.fixture(scope="module")
def best(rig):
    return tier_given(rig)


@pytest.fixture(scope="module")
def ladder(best):
    return next(ladder for ladder in ISA_LADDERS if best in ladder)


def test_the_kernel_tests_reach_every_tier_up_to_the_best(rig, best, ladder):
    tiers = ONLY_TIERS or ladder[: ladder.index(best) + 1]
    assert tiers[-1] == best
    assert list(rig.devices) == list(product(tiers, ONLY_WORKERS or (1, 2, 3, 4)))
    if not ONLY_TIERS and (lacking := ladder[len(tiers) :]):
        pytest.skip(f"this CPU lacks {', '.join(lacking)}, which no test has run")


def test_asked_for_a_tier_that_it_cannot_run_the_firmware_names_its_best(rig, best, ladder):
    runnable = ladder[: ladder.index(best) + 1]
    for isa in ISA_NAMES:
        assert tier_given(rig, isa) == (isa if isa in runnable else best)
