"""What the manual says of the transforms beside other libraries, and the layouts' known offsets."""

import platform

import numpy as np
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto

import evrun
from evrun import MlaCBlocked, MlaTiled, Tensor, TensorSpec, ops
from tests.reference.known_layouts import BLOCKED, TILED

EVERY_HALF = np.arange(2**16, dtype=np.uint16)
EVERY_INT8 = np.arange(-128, 128, dtype=np.int8)


@pytest.fixture
def run(daemon):
    """Runs a transform on both targets, which must agree."""

    def run(op, source, *outputs):
        (first,), (second,) = (
            client.run(op, source, outputs=outputs or None, target=target)
            for target in ("ev74", "a65")
        )
        assert first.tobytes() == second.tobytes()
        return first

    with evrun.sync.connect(daemon.address) as client:
        yield run


def bits(tensor):
    values = np.asarray(tensor)
    return values.view(f"u{values.itemsize}")


def onnx_operator(*arguments, **attributes):
    peer = pytest.importorskip("bench.peers.onnx_runtime")  # the newest Python may have none
    return peer.onnx_operator(*arguments, **attributes)


def onnx_linear(name, values, dtype, scale, zero_point):
    constants = [np.float32(scale), np.int8(zero_point)]
    return onnx_operator(name, values, np.empty(values.shape, dtype), constants)()


def both_quantize(run, values, multiplier, zero_point=0):
    ours = run(ops.Quant(multiplier=multiplier, zero_point=zero_point), values)
    widened = values.astype(np.float32)
    theirs = onnx_linear("QuantizeLinear", widened, np.int8, 1 / multiplier, zero_point)
    return np.asarray(ours), theirs


def test_narrowing_differs_only_for_nan(run):
    dropped = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    values = (EVERY_HALF.astype(np.uint32)[:, None] << 16 | dropped).view(np.float32)
    ours = bits(run(ops.Cast(), values))
    with np.errstate(invalid="ignore"):
        nan, theirs = np.isnan(values), bits(values.astype(bfloat16))
    onnx = onnx_operator("Cast", values, np.empty(values.shape, bfloat16), to=TensorProto.BFLOAT16)
    assert np.array_equal(ours[~nan], theirs[~nan])
    assert np.array_equal(ours[~nan], bits(onnx())[~nan])
    assert np.all(ours[nan] == 0x7FC0)
    assert np.array_equal(theirs[nan], np.where(np.signbit(values[nan]), 0xFFC0, 0x7FC0))


def test_widening_keeps_nan_payloads_as_ml_dtypes_does(run):
    values = EVERY_HALF.view(bfloat16)
    ours = bits(run(ops.Cast(), values))
    assert np.array_equal(ours, bits(values.astype(np.float32)))
    assert ours[0xFF81] == 0xFF810000


@pytest.mark.parametrize("scale", [1e-42, 0.0123, 0.1, 3e38])
def test_dequant_is_dequantize_linear(run, scale):
    for zero_point in (-128, 0, 5, 127):
        op = ops.Dequant(scale=scale, zero_point=zero_point)
        theirs = onnx_linear("DequantizeLinear", EVERY_INT8, np.float32, scale, zero_point)
        assert np.array_equal(bits(run(op, EVERY_INT8)), bits(theirs))
        narrow = run(op, EVERY_INT8, TensorSpec((256,), "bfloat16"))
        assert np.array_equal(bits(narrow), bits(theirs.astype(bfloat16)))


@pytest.mark.parametrize(("multiplier", "zero_point"), [(1, 0), (2**-3, 3), (128, -128), (2, 127)])
def test_quant_is_quantize_linear_for_a_power_of_two(run, multiplier, zero_point):
    ties = np.arange(-600, 601, dtype=np.float32) / 2 / multiplier
    floats = np.concatenate([ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
    for values in (floats, EVERY_HALF.view(np.float16), EVERY_HALF.view(bfloat16)):
        with np.errstate(invalid="ignore"):
            numbers = values[~np.isnan(values)]
        assert np.array_equal(*both_quantize(run, numbers, multiplier, zero_point))


def test_a_multiplier_is_not_a_divisor(run):
    assert both_quantize(run, np.float32([1.55]), 10) == (16, 15)


@pytest.mark.parametrize("multiplier", [10, 50, 255, 1 / 0.3])
def test_but_it_seldom_differs_from_one(run, multiplier):
    values = np.random.default_rng(0).uniform(-128, 127, 10**6) / multiplier
    ours, theirs = both_quantize(run, values.astype(np.float32), multiplier)
    assert np.abs(ours.astype(np.int16) - theirs).max() <= 1
    assert np.count_nonzero(ours != theirs) < 10


def test_nan_quantizes_to_the_zero_point(run):
    ours, theirs = both_quantize(run, np.float32([np.nan, -np.nan] * 9), 1, zero_point=3)
    assert set(ours) == {3}
    if platform.machine() == "x86_64":  # ONNX leaves it undefined
        assert set(theirs) == {-128}


def test_the_zero_point_is_added_after_rounding(run):
    assert both_quantize(run, np.float32([0.5]), 1, zero_point=3) == (3, 3)
    assert np.rint(0.5 + 3) == 4


def probes_of(known):
    """Each probe's values, and the Tensor that must store them."""
    layout = MlaTiled(known.tile, known.channels) if known.channels else MlaCBlocked(known.tile)
    spec = TensorSpec(known.shape, known.dtype, layout)
    for values, storage in known.probes():
        yield values.view(spec.dtype.numpy), Tensor(spec, storage)


@pytest.mark.parametrize("known", TILED, ids=str)
def test_tess_and_detess_use_the_known_offsets(run, known):
    for values, tiled in probes_of(known):
        written = run(ops.Tess(int8_channel_padding=0), values, tiled.spec)
        assert written.tobytes() == tiled.tobytes()
        assert run(ops.Detess(), tiled).tobytes() == values.tobytes()


@pytest.mark.parametrize("known", TILED + BLOCKED, ids=str)
def test_the_fused_readers_use_the_known_offsets(run, known):
    op = ops.DetessDequant(scale=1) if known.dtype == "int8" else ops.DetessCast()
    for values, tiled in probes_of(known):
        assert run(op, tiled).tobytes() == values.astype(np.float32).tobytes()


def test_only_tess_on_int8_pads_with_anything_but_zero(run):
    def one_pixel(op, value, dtype):
        spec = TensorSpec((1,), dtype, MlaTiled((1,), "pad_to_16"))
        return list(run(op, np.array([value]), spec).tobytes())

    tess = ops.Tess(int8_channel_padding=-2)
    assert one_pixel(tess, np.int8(1), "int8") == [1] + [254] * 15
    assert one_pixel(tess, bfloat16(2), "bfloat16") == [0] * 16 + [0x40] + [0] * 15
    quant = ops.QuantTess(multiplier=1, zero_point=5)
    assert one_pixel(quant, np.float32(1), "int8") == [6] + [0] * 15
