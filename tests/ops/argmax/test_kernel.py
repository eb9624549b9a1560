import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evkernels.admission import Request, admit
from evkernels.ops.argmax.contract import ArgmaxDesc
from evrun import DeviceFault, MlaCBlocked, MlaTiled, Strided, TensorSpec, ops
from reference.argmax import argmax
from reference.transforms import CARRIERS
from tests.ops.rig import Bound
from tests.support.tensors import (
    blocked_layouts,
    linear_layouts,
    random_values,
    shapes,
    stored,
    tiled_layouts,
)

DTYPES = ["int8", "uint8", "bfloat16", "float32"]
# As bfloat16 bits: zeros, the least subnormals, ones, the greatest finite values, infinities, NaNs.
MAGNITUDES = [0, 1, 0x3F80, 0x7F7F, 0x7F80, 0x7F81, 0x7FC0, 0x7FFF]
SPECIALS = np.array([sign | bits for bits in MAGNITUDES for sign in (0, 0x8000)], np.uint16)


def check(rig, values, axis=-1, layout=None, keepdims=False, every_worker_count=False):
    expected, op = argmax(values, axis, keepdims), ops.Argmax(axis=axis, keepdims=keepdims)
    devices = [key for key in rig.devices if every_worker_count or key[1] == 1]
    output = TensorSpec(expected.shape, "int32")
    rig.check(op, [stored(values, layout)], [output], expected.tobytes(), devices)


def specials(dtype):
    if dtype == "bfloat16":
        return SPECIALS
    if dtype == "float32":
        beside = np.uint32([1, 0x8000_0001, 0x7F80_0001, 0xFF80_0001])
        return np.append(SPECIALS.astype(np.uint32) << 16, beside).view(np.float32)
    return np.uint8([0, 1, 127, 128, 129, 255]).view(dtype)


def without_nans(values):
    if values.itemsize == 1:
        return values
    bits = values.view(f"u{values.itemsize}")
    infinity = 0x7F80 << 8 * (values.itemsize - 2)
    return np.where(bits & infinity == infinity, 0, bits).view(values.dtype)


@st.composite
def contents(draw, shape, dtype):
    values = random_values(shape, dtype)
    kind = draw(st.sampled_from(["numbers", "numbers", "any bits", "ties"]))
    if kind == "ties":
        few = draw(st.lists(st.integers(0, len(specials(dtype)) - 1), min_size=1, max_size=3))
        return specials(dtype)[np.random.default_rng(0).choice(few, shape)]
    return without_nans(values) if kind == "numbers" else values


@pytest.mark.parametrize("storage", ["linear", "tiled", "blocked"])
@settings(max_examples=50)
@given(data=st.data())
def test_any_dtype_layout_and_axis(rig, storage, data):
    dtype = data.draw(st.sampled_from(DTYPES if storage == "linear" else DTYPES[:3]))
    shape = data.draw(shapes(3 if storage == "blocked" else 1, most_elements=2500))
    if storage == "linear":
        layout = data.draw(linear_layouts(shape, dtype))
    else:
        layout = data.draw(tiled_layouts(shape) if storage == "tiled" else blocked_layouts(shape))
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    values, keepdims = data.draw(contents(shape, dtype)), data.draw(st.booleans())
    check(rig, values, axis, layout, keepdims, every_worker_count=True)


def staircase(count, dtype):
    """Row i is greatest from i on. The last is all least, so that any junk would beat it."""
    least, greater = {
        "int8": (-128, -127),
        "uint8": (0, 1),
        "bfloat16": (0xFF80, 0xFF7F),
        "float32": (-np.inf, -1),
    }[dtype]
    return np.where(np.tri(count + 1, count, -1), least, greater).astype(CARRIERS[dtype])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_tail_and_every_position(rig, dtype):
    for count in [*range(1, 34), 255, 256, 257, 530]:
        check(rig, staircase(count, dtype))


@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
def test_every_tail_of_the_mla_layouts(rig, dtype):
    for count in range(17, 33):
        values, tile = staircase(count, dtype)[None], (1, 16, count)
        check(rig, values, layout=MlaTiled(tile, "compact"))
        check(rig, values, layout=MlaCBlocked(tile))


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_every_tail_of_lanes(rig, dtype):
    for lanes in [*range(2, 18), 31, 32, 33, 63, 64, 65, 127]:
        check(rig, random_values((3, lanes), dtype, seed=lanes), axis=0)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_pair_of_special_values(rig, dtype):
    """The second is in the same lane as the first, in another lane, and in the tail."""
    kinds = specials(dtype)
    values = np.empty((len(kinds), len(kinds), 4, 37), kinds.dtype)
    values[...] = kinds[:, None, None, None]
    for case, position in enumerate((0, 11, 16, 36)):
        values[:, :, case, position] = kinds
    check(rig, values)
    check(rig, np.ascontiguousarray(values.T), axis=0)
    if dtype != "float32":
        check(rig, values, layout=MlaTiled((4, 11), "pad_to_16"))


def test_every_bfloat16_against_the_next(rig):
    bits = np.arange(65536, dtype=np.uint16)
    pairs = np.stack([bits, bits + 1])
    check(rig, pairs, axis=0)
    check(rig, np.ascontiguousarray(pairs.T))


@pytest.mark.parametrize(
    ("dtype", "shape", "axis", "layout"),
    [
        ("float32", (4200, 21), 1, None),
        ("int8", (40, 8300), 0, None),
        ("bfloat16", (70, 9, 250), 1, None),
        ("float32", (50, 3, 700), 1, Strided((4, 140_000, 200))),
        ("int8", (40, 70, 100), 2, MlaCBlocked((40, 70, 100))),
        ("uint8", (2, 3, 600), 2, MlaCBlocked((2, 3, 300))),
        ("bfloat16", (9, 150, 100), 0, MlaCBlocked((4, 150, 40))),
        ("uint8", (21, 70, 190), 0, MlaTiled((64, 64, 21), "pad_to_16", axes=(1, 2, 0))),
    ],
)
def test_tensors_of_many_blocks(rig, dtype, shape, axis, layout):
    check(rig, without_nans(random_values(shape, dtype)), axis, layout, every_worker_count=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_an_index_beyond_16_bits(rig, dtype):
    values = np.zeros(70_001, CARRIERS[dtype])
    values[[66_000, 66_016, 70_000]] = 1
    check(rig, values)


@pytest.mark.parametrize("layout", [None, MlaTiled((2, 2))])
def test_another_axis_may_be_empty(rig, layout):
    check(rig, np.zeros((0, 3), np.int8), layout=layout)


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("axis = 9", "axis"),
        ("axis = 7", "span.size"),
        ("input.type = 3", "tensor.type"),
        ("shape[8] = 0", "reduced axis"),
        ("shape[7] = 1; desc.shape[8] = 2**31", "reduced axis"),
        ("index_strides[7] = 0", "overlap"),
        ("index_strides[7] = 8", "span.size"),
    ],
)
def test_a_damaged_field_is_refused_by_name(rig, damage, named):
    tensor = stored(random_values((5, 40), "int8"))
    with Bound(admit(Request(ops.Argmax(), (tensor.spec,))), [tensor]) as ports:
        desc = ArgmaxDesc.from_buffer_copy(ports.plan.steps[0].descriptor)
        exec(f"desc.{damage}", {"desc": desc})
        with pytest.raises(DeviceFault, match=f"refused.*{named}"):
            rig.wait(ports.run(next(iter(rig.devices.values())), bytes(desc)))
