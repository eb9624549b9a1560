"""Tensors with no elements, whose spans get no address, and with no axes."""

import pytest

from evrun import Contiguous, MlaTiled
from tests.support.tensors import random_values
from tests.support.transforms import DTYPE_PAIRS, Transform


@pytest.mark.parametrize("name", DTYPE_PAIRS)
def test_empty_tensors_and_scalars(rig, name):
    before, after = DTYPE_PAIRS[name][0]
    is_mla = name.startswith("Detess"), name.endswith("Tess")
    layouts = [MlaTiled((2,)) if side else Contiguous() for side in is_mla]
    devices = [key for key in rig.devices if key[1] == 1]
    for shape in [(3, 0), (1,) if any(is_mla) else ()]:
        case = Transform(name, random_values(shape, before), after, *layouts)
        rig.check(case.op, [case.input], [case.output], case.expected(), devices)
