"""A transform's refusal gives the field, the value and the rule."""

import math

import grpc
import numpy as np
import pytest

from evkernels.admission import Request, admit
from evrun import (
    Contiguous,
    InvalidRequest,
    MlaCBlocked,
    MlaTiled,
    Planar,
    Strided,
    TensorSpec,
    Unsupported,
    ops,
)
from evrun.v1 import job_pb2, runtime_pb2
from evrun.wire.convert import encode

SHAPE = (2, 3, 4)
LINEAR, TILED, BLOCKED = Contiguous(), MlaTiled((2, 2, 4)), MlaCBlocked((2, 2, 4))
PADDED = MlaTiled((2, 2, 4), "pad_to_16")
FLOAT32 = np.finfo(np.float32)


def spec(dtype, layout=LINEAR, shape=SHAPE):
    return TensorSpec(shape, dtype, layout)


def call(op, source, *outputs):
    return Request(op, (source,), outputs)


def tess(layout, dtype="int8", **params):
    return call(ops.Tess(**params), spec(dtype), spec(dtype, layout))


def scaled(name, factor=1.0, **params):
    if name.startswith("Quant"):
        op, specs = getattr(ops, name)(multiplier=factor, **params), [spec("float32")]
        return call(op, *specs, spec("int8", TILED if name == "QuantTess" else LINEAR))
    op = getattr(ops, name)(scale=factor, **params)
    return call(op, spec("int8", TILED if name == "DetessDequant" else LINEAR))


def refusal_of(request, kind=InvalidRequest):
    with pytest.raises(kind) as refusal:
        admit(request)
    return refusal.value.field, refusal.value.reason


REFUSALS = [
    (
        call(ops.DetessCast(), spec("float16")),
        "inputs[0].dtype",
        "DetessCast's input must be bfloat16, got float16",
    ),
    (
        call(ops.DetessCast(), spec("bfloat16", TILED), spec("float16")),
        "outputs[0].dtype",
        "DetessCast's output for bfloat16 must be float32 or bfloat16, got float16",
    ),
    (
        call(ops.Cast(), spec("float32"), spec("float32")),
        "outputs[0].dtype",
        "Cast's output for float32 must be bfloat16, got float32",
    ),
    (
        call(ops.Detess(), spec("int8", BLOCKED)),
        "inputs[0].layout",
        "Detess's input must be MlaTiled, got MlaCBlocked; DetessDequant can read it",
    ),
    (
        call(ops.Detess(), spec("bfloat16", BLOCKED)),
        "inputs[0].layout",
        "Detess's input must be MlaTiled, got MlaCBlocked; DetessCast can read it",
    ),
    (
        call(ops.Detess(), spec("int8")),
        "inputs[0].layout",
        "Detess's input must be MlaTiled, got Contiguous; "
        "an array is taken as values, so pass stored tiles as Tensor(spec, data)",
    ),
    (
        call(ops.Dequant(scale=1), spec("int8", TILED)),
        "inputs[0].layout",
        "Dequant's input must be Contiguous or Strided, got MlaTiled; "
        "Detess or DetessDequant can read it",
    ),
    (
        call(ops.Cast(), spec("float32", Planar())),
        "inputs[0].layout",
        "Cast's input must be Contiguous or Strided, got Planar",
    ),
    (
        call(ops.Cast(), spec("float32"), spec("bfloat16", TILED)),
        "outputs[0].layout",
        "Cast's output must be Contiguous or Strided, got MlaTiled; "
        "Tess, CastTess and QuantTess write tiles",
    ),
    (tess(BLOCKED), "outputs[0].layout", "Tess's output must be MlaTiled, got MlaCBlocked"),
    (
        call(ops.Cast(), spec("float32", Strided((48, 12, 4)))),
        "inputs[0].layout.byte_strides",
        "elements must not overlap, but (48, 12, 4) steps 12 bytes where 16 are in use",
    ),
    (
        call(ops.Tess(), spec("int8", Strided((0, 4, 1))), spec("int8", TILED)),
        "inputs[0].layout.byte_strides",
        "elements must not overlap, but (0, 4, 1) steps 0 bytes where 1 are in use",
    ),
    (
        call(ops.Detess(), spec("int8", TILED), spec("int8", Strided((11, 4, 1)))),
        "outputs[0].layout.byte_strides",
        "elements must not overlap, but (11, 4, 1) steps 11 bytes where 12 are in use",
    ),
    (
        call(ops.Cast(), spec("float32"), spec("bfloat16", shape=(6, 4))),
        "outputs[0].shape",
        "Cast's output must have the input's shape [2, 3, 4], got [6, 4]",
    ),
    (
        call(ops.Tess(), spec("int8"), spec("int8", TILED, (1, *SHAPE))),
        "outputs[0].shape",
        "Tess's output must have the input's shape [2, 3, 4], got [1, 2, 3, 4]",
    ),
    (
        tess(PADDED),
        "int8_channel_padding",
        "is required for int8 with pad_to_16 channels, got none; "
        "it is the byte that fills them, such as 0 or the zero point",
    ),
    (
        tess(PADDED, int8_channel_padding=128),
        "int8_channel_padding",
        "must be in -128..127, got 128",
    ),
    (
        tess(TILED, int8_channel_padding=-129),
        "int8_channel_padding",
        "must be in -128..127, got -129",
    ),
]


@pytest.mark.parametrize(
    ("request_", "field", "reason"), REFUSALS, ids=[row[1] for row in REFUSALS]
)
def test_the_daemon_refuses_as_admission_does(daemon, request_, field, reason):
    assert refusal_of(request_) == (field, reason)
    with pytest.raises(grpc.RpcError) as remote:
        daemon.stub.Execute(runtime_pb2.ExecuteRequest(request=encode(request_, job_pb2.Request())))
    assert remote.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert remote.value.details() == f"{field}: {reason}"


def test_float16_cannot_be_tiled_for_detess_cast():
    with pytest.raises(InvalidRequest) as refusal:
        spec("float16", TILED)
    assert str(refusal.value) == "layout: MlaTiled holds uint8, int8 or bfloat16, got float16"


FACTORS = {
    "Quant": "multiplier",
    "QuantTess": "multiplier",
    "Dequant": "scale",
    "DetessDequant": "scale",
}


@pytest.mark.parametrize(("name", "field"), FACTORS.items())
def test_a_factor_is_a_positive_float32(name, field):
    rule = "must be positive and finite as a float32"
    for factor in (0.0, -0.0, -0.5, math.nan, math.inf, -math.inf):
        assert refusal_of(scaled(name, factor)) == (field, f"{rule}, got {factor}")
    for factor, rounded in ((1e-46, "0.0"), (2.0**-150, "0.0"), (3.5e38, "inf")):
        reason = f"{rule}, got {factor}, which rounds to {rounded}"
        assert refusal_of(scaled(name, factor)) == (field, reason)
    for factor in (FLOAT32.smallest_subnormal, FLOAT32.max):
        admit(scaled(name, factor))


@pytest.mark.parametrize("name", FACTORS)
def test_the_range_of_a_zero_point(name):
    least, greatest = (-128, 127) if name.startswith("Quant") else (-(2**31), 2**31 - 1)
    for inside, outside in ((least, least - 1), (greatest, greatest + 1)):
        admit(scaled(name, zero_point=inside))
        reason = f"must be in {least}..{greatest}, got {outside}"
        assert refusal_of(scaled(name, zero_point=outside)) == ("zero_point", reason)


@pytest.mark.parametrize(
    ("params", "said"),
    [
        (
            {"rounding": "half_up"},
            "rounding: must be one of nearest_even, toward_zero, toward_positive, "
            "toward_negative; got 'half_up'",
        ),
        ({"zero_point": 0.5}, "zero_point: must be an integer, got 0.5"),
        ({"factor": [1, 2]}, "multiplier: must be a number, got [1, 2]"),
    ],
)
def test_a_parameter_of_the_wrong_kind(params, said):
    with pytest.raises(InvalidRequest) as refusal:
        scaled("Quant", **params)
    assert str(refusal.value) == said


@pytest.mark.parametrize(
    ("op", "source", "result"),
    [
        (ops.Tess(), "bfloat16", "bfloat16"),
        (ops.CastTess(), "float16", "bfloat16"),
        (ops.QuantTess(multiplier=1), "float32", "int8"),
    ],
)
def test_tiles_need_outputs(op, source, result):
    assert refusal_of(call(op, spec(source))) == (
        "outputs",
        f"{type(op).__name__} takes its tile from the output's spec, got none; "
        f'pass outputs=[TensorSpec((2, 3, 4), "{result}", MlaTiled(tile=...))]',
    )


def test_only_padded_int8_needs_a_fill():
    admit(tess(TILED))
    admit(tess(PADDED, "bfloat16"))


def test_a_tensor_of_4_gib_is_unsupported():
    field, reason = refusal_of(call(ops.Cast(), spec("bfloat16", shape=(2**30,))), Unsupported)
    assert (field, reason.split(";")[0]) == ("outputs[0]", "spans 4294967296 bytes")


def test_a_tile_of_4_gib_is_unsupported():
    source = spec("int8", MlaTiled((2**32,)), (2**32,))
    field, reason = refusal_of(call(ops.Detess(), source), Unsupported)
    assert (field, reason.split(";")[0]) == ("inputs[0]", "spans 4294967296 bytes")
