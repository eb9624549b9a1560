import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evrun import MlaCBlocked, MlaTiled, Strided, ops
from tests.ops.rig import DIRT
from tests.support.tensors import (
    blocked_layouts,
    linear_layouts,
    random_values,
    shapes,
    tiled_layouts,
)
from tests.support.transforms import DTYPE_PAIRS, Transform

ROUNDINGS = [str(rounding) for rounding in ops.Rounding]
EVERY_HALF = np.arange(65536, dtype=np.uint16)
EVERY_INT8 = np.arange(-128, 128, dtype=np.int8)
FLOAT32_MAX = float(np.finfo(np.float32).max)
ONE_TILE = MlaTiled((65536,), "compact")
FACTORS = st.sampled_from([0.5, 1.0, 2.0]) | st.floats(2**-149, FLOAT32_MAX, width=32)


def check(rig, case, every_worker_count=True):
    devices = None if every_worker_count else [key for key in rig.devices if key[1] == 1]
    rig.check(case.op, [case.input], [case.output], case.expected(holes=DIRT), devices)


def parameters(name):
    int8 = st.integers(-128, 127)
    fields = {}
    if "Dequant" in name:
        fields = {"scale": FACTORS, "zero_point": int8 | st.integers(-(2**31), 2**31 - 1)}
    elif "Quant" in name:
        fields = {"multiplier": FACTORS, "zero_point": int8, "rounding": st.sampled_from(ROUNDINGS)}
    elif name == "Tess":
        fields = {"int8_channel_padding": int8}
    return st.fixed_dictionaries(fields)


@st.composite
def transforms(draw, name):
    before, after = draw(st.sampled_from(DTYPE_PAIRS[name]))
    tiles, untiles = name.endswith("Tess"), name.startswith("Detess")
    blocked = untiles and name != "Detess" and draw(st.booleans())
    shape = draw(shapes(3 if blocked else int(tiles or untiles)))
    mla = blocked_layouts(shape) if blocked else tiled_layouts(shape)
    return Transform(
        name,
        random_values(shape, before),
        after,
        draw(mla if untiles else linear_layouts(shape, before)),
        draw(mla if tiles else linear_layouts(shape, after)),
        draw(parameters(name)),
    )


@pytest.mark.parametrize("name", DTYPE_PAIRS)
@settings(max_examples=40)
@given(data=st.data())
def test_any_dtype_layout_and_rank(rig, name, data):
    check(rig, data.draw(transforms(name)))


def with_mla_side(name, values, dtype, layout):
    side = "input_layout" if name.startswith("Detess") else "output_layout"
    return Transform(name, values, dtype, **{side: layout})


@pytest.mark.parametrize("channels", ["compact", "pad_to_16"])
@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
@pytest.mark.parametrize("name", ["Tess", "Detess"])
def test_every_channel_count_near_a_vector(rig, name, dtype, channels):
    for count in [*range(1, 19), 31, 32, 33, 47, 48, 49, 96]:
        values = random_values((3, 21, count), dtype, seed=count)
        layout = MlaTiled((2, 13, count), channels)
        check(rig, with_mla_side(name, values, dtype, layout), every_worker_count=False)


@pytest.mark.parametrize("name", ["Cast", "Quant", "Dequant"])
def test_every_tail(rig, name):
    for before, after in DTYPE_PAIRS[name]:
        for count in (
            1,
            2,
            15,
            16,
            17,
            31,
            32,
            33,
            48,
            49,
            63,
            64,
            65,
            96,
            4095,
            4096,
            4097,
            4111,
            4112,
            8193,
            8255,
            8256,
        ):
            case = Transform(name, random_values((count,), before, seed=count), after)
            check(rig, case, every_worker_count=False)


@pytest.mark.parametrize(
    ("name", "shape", "layout"),
    [
        ("QuantTess", (150, 170, 3), MlaTiled((32, 128, 3), "compact")),
        ("CastTess", (150, 170, 3), MlaTiled((150, 170, 3), "compact")),
        ("CastTess", (3, 150, 170), MlaTiled((64, 64, 3), "pad_to_16", axes=(1, 2, 0))),
        ("Tess", (70, 40, 30), MlaTiled((16, 40, 70), "pad_to_16", axes=(1, 2, 0))),
        ("Tess", (3, 8201), MlaTiled((2, 4100), "pad_to_16")),
        ("QuantTess", (9001, 1, 1), MlaTiled((9001, 1, 1), "pad_to_16")),
        ("DetessCast", (2001, 5, 3), MlaTiled((2001, 3, 3), "pad_to_16")),
        ("Tess", (70_001,), MlaTiled((4099,), "compact")),
        ("DetessCast", (150, 170, 3), MlaTiled((40, 170, 3), "pad_to_16")),
        ("DetessCast", (20, 30, 150), MlaCBlocked((20, 30, 150))),
        ("DetessDequant", (2, 20, 300, 20), MlaCBlocked((7, 300, 20))),
        ("QuantTess", (40, 20, 80), MlaTiled((30, 16, 48), "pad_to_16")),  # taller blocks
        ("DetessCast", (90, 30, 32), MlaCBlocked((90, 30, 32))),
        ("DetessCast", (90, 30, 48), MlaCBlocked((90, 30, 20))),  # only some are staged
        ("DetessDequant", (1, 2, 9001), MlaCBlocked((1, 2, 4200))),
    ],
)
def test_tensors_of_many_blocks(rig, name, shape, layout):
    before, after = DTYPE_PAIRS[name][0]
    check(rig, with_mla_side(name, random_values(shape, before), after, layout))


@pytest.mark.parametrize("name", ["Tess", "DetessCast"])
def test_a_job_that_is_large_enough_to_prefetch_the_next_block(rig, name):
    tiles, after = MlaTiled((32, 32, 3), "compact"), DTYPE_PAIRS[name][-1][1]
    values = random_values((851, 851, 3), "bfloat16")
    check(rig, with_mla_side(name, values, after, tiles), every_worker_count=False)


@pytest.mark.parametrize("name", ["Tess", "Detess"])
def test_every_row_length_of_compact_bfloat16_pixels(rig, name):
    for width in range(2, 24):
        values = random_values((2, width + 1, 3), "bfloat16", seed=width)
        layout = MlaTiled((2, width, 3), "compact")
        check(rig, with_mla_side(name, values, "bfloat16", layout), every_worker_count=False)


def test_a_lone_nan_in_any_lane_narrows(rig):
    bits = np.full((32, 32), 0x3F80_8001, np.uint32)
    np.fill_diagonal(bits, [0x7F80_0001, 0xFFFF_FFFF, 0x7FFF_8000])
    check(rig, Transform("Cast", bits.view(np.float32), "bfloat16"), every_worker_count=False)


@pytest.mark.parametrize(("name", "dtype"), [("Cast", "bfloat16"), ("Quant", "int8")])
def test_a_lone_extreme_in_any_lane_of_a_long_run(rig, name, dtype):
    nans = np.uint32([0x7F80_0001, 0xFFFF_FFFF, 0x7FFF_8000]).view(np.float32)
    extremes = np.append(nans, np.float32([np.inf, -np.inf, 3e9, -3e9, 4e4, -4e4]))
    values = np.tile(np.linspace(-140, 140, 64, dtype=np.float32), (len(extremes), 64, 1))
    values[:, range(64), range(64)] = extremes[:, None]
    params = {"multiplier": 1.0, "zero_point": 9} if name == "Quant" else {}
    check(rig, Transform(name, values, dtype, params=params))


@pytest.mark.parametrize("dtype", ["int8", "bfloat16"])
@pytest.mark.parametrize("name", ["Tess", "Detess"])
def test_many_tiles_along_the_channels(rig, name, dtype):
    for shape, tile in (((3, 7, 9, 208), (2, 4, 5, 32)), ((1, 2, 1072), (1, 1, 48))):
        check(rig, with_mla_side(name, random_values(shape, dtype), dtype, MlaTiled(tile)))


def test_a_transposition_of_many_blocks(rig):
    transposed = Strided((4, 4 * 200))
    values = random_values((200, 333), "float32")
    check(rig, Transform("Cast", values, "bfloat16", input_layout=transposed))
    values = random_values((200, 333), "int8")
    check(rig, Transform("Dequant", values, "float32", output_layout=transposed))


def test_every_bfloat16_keeps_its_bits(rig):
    for case in (
        Transform("Cast", EVERY_HALF, "float32"),
        Transform("DetessCast", EVERY_HALF, "float32", input_layout=ONE_TILE),
        Transform("DetessCast", EVERY_HALF, "bfloat16", input_layout=ONE_TILE),
        Transform("CastTess", EVERY_HALF, "bfloat16", output_layout=ONE_TILE),
    ):
        check(rig, case, every_worker_count=False)


def test_every_float16_narrows(rig):
    case = Transform("CastTess", EVERY_HALF.view(np.float16), "bfloat16", output_layout=ONE_TILE)
    check(rig, case, every_worker_count=False)


def test_float32_on_and_beside_every_tie_narrows_as_ml_dtypes_does(rig):
    dropped = np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)
    values = (EVERY_HALF.astype(np.uint32)[:, None] << 16 | dropped).view(np.float32)
    case = Transform("Cast", values, "bfloat16")
    with np.errstate(invalid="ignore"):
        theirs = values.astype(ml_dtypes.bfloat16).view(np.uint16)
    assert case.expected() == np.where(np.isnan(values), 0x7FC0, theirs).astype("u2").tobytes()
    check(rig, case, every_worker_count=False)


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_every_half_and_every_tie_quantizes(rig, rounding):
    ties = np.arange(-600, 601, dtype=np.float32) / 2
    beside = [np.nextafter(ties, side) for side in np.float32([-np.inf, np.inf])]
    for values, multiplier, zero_point in (
        (EVERY_HALF, 0.7, -128),
        (EVERY_HALF, 1.0, 127),  # sums just past what 16 bits hold
        (EVERY_HALF, FLOAT32_MAX, 0),  # subnormals become whole numbers
        (EVERY_HALF.view(np.float16), 3.0, 127),
        (np.concatenate([ties, *beside]), 1.0, 3),
        (np.concatenate([ties, *beside]), 2**-149, 0),  # the products are subnormal, or zero
    ):
        params = {"multiplier": multiplier, "zero_point": zero_point, "rounding": rounding}
        check(rig, Transform("Quant", values, "int8", params=params), every_worker_count=False)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_int8_dequantizes(rig, dtype):
    for scale in (2**-149, 0.0123, 1.0, FLOAT32_MAX):
        for zero_point in (0, -128, 127, -129, 128, 2**24 + 1, 2**31 - 1, -(2**31)):
            params = {"scale": scale, "zero_point": zero_point}
            case = Transform("Dequant", EVERY_INT8, dtype, params=params)
            check(rig, case, every_worker_count=False)
