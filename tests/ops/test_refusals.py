"""Each refusal names its field, from the SDK and from the daemon alike."""

import math

import grpc
import numpy as np
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from evkernels.admission import Request, admit
from evkernels.plan import Target
from evrun import (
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
from tests.support.images import plane_shapes


def u8(*shape, layout=None):
    return TensorSpec(shape, "uint8", *[layout] * bool(layout))


def histogram(image, *outputs, target=None):
    return Request(ops.Histogram(), (image,), outputs, target)


RGB, CANVAS, INT8 = u8(48, 64, 3), u8(16, 16, 3), TensorSpec((16, 16, 3), "int8")
FP32 = TensorSpec((16, 16, 3), "float32")


def preproc(*inputs, output=CANVAS, target=None, **params):
    op = ops.Preproc(**{"destination": (0, 0, 16, 16), **params})
    return Request(op, inputs or (RGB,), (output,) if output else (), target)


def clipped(destination=(0, 0, 16, 16), **params):
    return preproc(destination=destination, clip_destination=True, **params)


def yuv(input_format, size):
    shapes = plane_shapes(input_format, size)
    return preproc(*(u8(*shape) for shape in shapes), input_format=input_format)


def int8(multiplier_q=1.0, zero_point=0, **params):
    quantization = ops.Quantization(multiplier=multiplier_q, zero_point=zero_point)
    return preproc(output=INT8, quantization=quantization, **params)


def strided(shape, strides):
    return preproc(u8(*shape, layout=Strided(strides)), output=u8(*shape[:-3], 16, 16, 3))


def tiled(layout):
    return preproc(output=u8(16, 16, 3, layout=layout))


STRIDES = "inputs[0].layout.byte_strides"
ROI = (0, 0, 0, 16, 16)

INVALID = [
    (histogram(u8(8, 8)), "inputs[0].shape", r"got \[8, 8\].*\[\.\.\., None\]"),
    (histogram(u8()), "inputs[0].shape", r"H, W, 1\], got \[\]"),
    (histogram(u8(8, 8, 3)), "inputs[0].shape", "never converted"),
    (histogram(u8(5, 8, 8)), "inputs[0].shape", "gray planes"),
    (histogram(u8(1, 8, 8)), "inputs[0].shape", "CHW"),
    (histogram(u8(0, 8, 8, 1)), "inputs[0].shape", "positive"),
    (histogram(u8(46341, 46341, 1)), "inputs[0].shape", "2147488281 pixels.*2147483647"),
    (histogram(TensorSpec((8, 8, 1), "uint16")), "inputs[0].dtype", "got uint16.*astype"),
    (histogram(TensorSpec((8, 8, 1), "int8")), "inputs[0].dtype", "got int8"),
    (histogram(u8(8, 8, 1, layout=Strided((8, 1, 1)))), "inputs[0].layout", "got Strided"),
    (histogram(u8(8, 8, 1, layout=MlaTiled((8, 8, 1)))), "inputs[0].layout", "got MlaTiled"),
    (histogram(u8(8, 8, 1), TensorSpec((256,), "uint32")), "outputs[0].dtype", "got uint32"),
    (histogram(u8(8, 8, 1), TensorSpec((1, 256), "int32")), "outputs[0].shape", r"\[1, 256\]"),
    (
        histogram(u8(8, 8, 1), TensorSpec((256,), "int32", Strided((8,)))),
        "outputs[0].layout",
        "Strided",
    ),
    (histogram(u8(8, 8, 1), CANVAS, CANVAS), "outputs", r"1 \(counts\), got 2"),
    (Request(ops.Histogram(), ()), "inputs", r"1 \(image\), got 0"),
    # Planes
    (preproc(input_format="nv12"), "inputs", r"2 \(y, uv\), got 1; split"),
    (yuv("nv12", (641, 480)), "inputs[0].shape", "NV12 needs an even width, got 641"),
    (yuv("nv12", (640, 481)), "inputs[0].shape", "NV12 needs an even height, got 481"),
    (yuv("i420", (640, 481)), "inputs[0].shape", "I420 needs an even height"),
    (yuv("nv16", (641, 481)), "inputs[0].shape", "NV16 needs an even width"),
    (preproc(u8(8, 8, 1), u8(8, 4, 2), input_format="nv12"), "inputs[1].shape", r"\[4, 4, 2\]"),
    (preproc(u8(8, 8, 1), u8(4, 8), input_format="nv12"), "inputs[1].shape", "reshape"),
    (preproc(u8(8, 8, 1), u8(1, 4, 4, 2), input_format="nv12"), "inputs[1].shape", "go with y"),
    (preproc(u8(48, 64)), "inputs[0].shape", "None.*gray"),
    (preproc(u8(3, 48, 64)), "inputs[0].shape", "CHW.*moveaxis"),
    (preproc(u8(48, 64, 4)), "inputs[0].shape", "alpha"),
    (preproc(u8(0, 64, 3)), "inputs[0].shape", "positive"),
    (preproc(TensorSpec((48, 64, 3), "float32")), "inputs[0].dtype", "float32.*astype"),
    (preproc(u8(48, 64, 3, layout=Planar())), "inputs[0].layout", "got Planar"),
    (strided((4, 4, 3), (16, 4, 1)), STRIDES, r"packed.*\(16, 4, 1\)"),
    (strided((4, 4, 3), (24, 3, 2)), STRIDES, "packed"),
    (strided((4, 4, 3), (11, 3, 1)), STRIDES, "row pitch.*12"),
    (strided((4, 4, 3), (0, 3, 1)), STRIDES, "row pitch"),
    (strided((1, 4, 3), (0, 3, 1)), STRIDES, "row pitch"),
    (strided((2, 1, 3), (3, 99, 1)), STRIDES, "packed"),
    (strided((2, 4, 4, 3), (59, 16, 3, 1)), STRIDES, "overlap.*60"),
    (strided((2, 2, 4, 4, 3), (129, 64, 16, 3, 1)), STRIDES, "129 should be 128"),
    # Output
    (preproc(output=None), "outputs", "canvas"),
    (preproc(output_format="gray", output=u8(16, 16, 1)), "output_format", "got rgb"),
    (preproc(output=u8(16, 16, 1)), "outputs[0].shape", r"H, W, 3\]"),
    (preproc(output=u8(3, 16, 16)), "outputs[0].shape", r"\[16, 16, 3\] with.*Planar"),
    (preproc(output=u8(1, 16, 16, 3)), "outputs[0].shape", r"leading axes.*\[1\]"),
    (preproc(output=TensorSpec((16, 16, 3), "int32")), "outputs[0].dtype", "got int32"),
    (tiled(Strided((64, 3, 1))), "outputs[0].layout", "got Strided"),
    (tiled(MlaCBlocked((8, 8, 3))), "outputs[0].layout", "got MlaCBlocked"),
    (tiled(MlaTiled((8, 8, 2))), "outputs[0].layout.tile", "all channels"),
    (tiled(MlaTiled((8, 8, 4))), "outputs[0].layout.tile", r"\(8, 8, 4\)"),
    (tiled(MlaTiled((17, 8, 3))), "outputs[0].layout.tile", "at most 16"),
    (tiled(MlaTiled((8, 17, 3))), "outputs[0].layout.tile", "at most 16"),
    (tiled(MlaTiled((8, 3))), "outputs[0].layout.tile", r"\(8, 3\)"),
    (tiled(MlaTiled((8, 8, 3), axes=(1, 0, 2))), "outputs[0].layout.axes", "trailing"),
    # Rectangles
    (preproc(destination=(0, 0, 0, 0)), "destination", "positive.*0x0"),
    (preproc(destination=(1, 0, 16, 16)), "destination", r"16x16 canvas.*at \(1, 0\)"),
    (preproc(destination=(0, -1, 16, 16)), "destination", r"\(0, -1\)"),
    (preproc(source_roi=(-1, 0, 8, 8)), "source_roi", r"\(-1, 0\)"),
    (preproc(source_roi=(0, 41, 8, 8)), "source_roi", "64x48 source"),
    (preproc(source_roi=(0, 0, 0, 8)), "source_roi", "positive"),
    (preproc(source_roi=(2**63 - 1, 0, 2**63 - 1, 8)), "source_roi", "source"),
    (preproc(interpolation="identity"), "interpolation", "64x48 to 16x16"),
    (preproc(source_roi=(0, 0, 8, 8), source_rois=[]), "source_roi", "source_rois"),
    (preproc(source_rois=[ROI] * 4097), "source_rois", "at most 4096 entries, got 4097"),
    (preproc(source_rois=[], output=u8(3, 17, 16, 16, 3)), "outputs[0].shape", "50 slots, got 51"),
    (
        preproc(source_rois=[(7, 0, 0, 1, 1), (0, 0, 0, 8, 8)], interpolation="identity"),
        "source_rois[1]",
        "identity",
    ),
    # Coefficients
    (preproc(offset=(0, 0, 1)), "offset[2]", "raw pixels.*got 1"),
    (
        preproc(
            u8(8, 8, 1),
            input_format="gray",
            output_format="gray",
            output=u8(16, 16, 1),
            multiplier=(1, 2, 1),
        ),
        "multiplier[1]",
        "must be 1",
    ),
    (preproc(output=FP32, offset=(0, math.nan, 0)), "offset[1]", "finite.*nan"),
    (preproc(output=FP32, multiplier=(1e39, 1, 1)), "multiplier[0]", r"finite.*1e\+39"),
    (preproc(destination=(-1, 0, 16, 16)), "destination", "16x16 canvas.*set clip_destination"),
    (clipped((0, 0, 16, 0)), "destination", "positive size, got 16x0"),
    (preproc(padding=(0, 256, 0)), "padding[1]", "0..255, got 256"),
    (preproc(padding=(-1, 0, 0)), "padding[0]", "got -1"),
    (preproc(output=INT8), "quantization", "required"),
    (preproc(output=FP32, quantization=ops.Quantization(multiplier=1)), "quantization", "float32"),
    (int8(0.0), "quantization.multiplier", "positive"),
    (int8(-2.0), "quantization.multiplier", "got -2.0"),
    (int8(65505.0), "quantization.multiplier", "65504"),
    (int8(math.inf), "quantization.multiplier", "finite"),
    (int8(zero_point=128), "quantization.zero_point", "-128..127, got 128"),
    (int8(zero_point=-129), "quantization.zero_point", "got -129"),
    (int8(multiplier=(1, 1, 2**-25)), "multiplier[2]", r"2\*\*-24"),
    (int8(offset=(65505, 0, 0)), "offset[0]", "65504"),
    (int8(offset=(-65249, 0, 0)), "offset[0]", "at least -65248"),
]

UNSUPPORTED = [
    (histogram(u8(8, 8, 1), target=Target.A65), "target", "ev74 only, got a65"),
    (preproc(target=Target.A65), "target", "ev74 only"),
    (histogram(u8(4, 2**15, 2**15, 1)), "inputs[0]", "4294967296 bytes.*32-bit"),
    (histogram(u8(2**20, 1, 1, 1)), "workspace", "32-bit"),
    (preproc(u8(2, 4097, 3)), "inputs[0].shape", "4096.*4097x2.*reduce"),
    (preproc(output=u8(4097, 16, 3)), "outputs[0].shape", "16x4097"),
    (strided((2, 4, 4, 3), (2**32, 12, 3, 1)), "inputs[0]", "32-bit"),
    (preproc(u8(99, 1, 1, 3), output=u8(99, 4096, 4096, 3)), "outputs[0]", "32-bit"),
    (
        preproc(u8(16, 129, 3), interpolation="box_average"),
        "interpolation",
        "9x1.*use bilinear_antialias",
    ),
    (preproc(u8(127, 16, 3), interpolation="box_average"), "interpolation", "1x9"),
    (
        preproc(source_rois=[(0, 0, 0, 200, 16)], interpolation="box_average"),
        "source_rois[0]",
        "13x1",
    ),
    (clipped((0, 0, 2**21 + 1, 16)), "destination", "at most 2097152.*2097153x16"),
    (clipped((0, -(2**21) - 1, 16, 16)), "destination", "origin within 2097152.*-2097153"),
    (
        clipped(source_rois=[(0, 0, 0, 0, 0), (0, 0, 0, 8, 8, (0, 0, 1, 2**40))]),
        "source_rois[1].destination",
        "at most 2097152",
    ),
]


@pytest.mark.parametrize(
    ("error", "code", "call", "field", "said"),
    [
        pytest.param(error, code, *row, id=f"{row[1]} {row[2]}")
        for error, code, rows in [
            (InvalidRequest, grpc.StatusCode.INVALID_ARGUMENT, INVALID),
            (Unsupported, grpc.StatusCode.UNIMPLEMENTED, UNSUPPORTED),
        ]
        for row in rows
    ],
)
async def test_refusal(client, daemon, error, code, call, field, said):
    with pytest.raises(error, match=said) as local:
        await client.prepare(call.operation, call.inputs, call.outputs, call.target)
    assert local.value.field == field

    with pytest.raises(grpc.RpcError) as remote:
        daemon.stub.Execute(runtime_pb2.ExecuteRequest(request=encode(call, job_pb2.Request())))
    assert (remote.value.code(), remote.value.details()) == (code, str(local.value))
    details = error_details_pb2.BadRequest()
    assert rpc_status.from_call(remote.value).details[0].Unpack(details)
    assert details.field_violations[0].field == field

    (counts,) = await client.run(ops.Histogram(), np.zeros((1, 1, 1), np.uint8))
    assert np.asarray(counts)[0] == 1
    assert daemon.status().leased_bytes == 0


@pytest.mark.parametrize(
    "call",
    [
        histogram(u8(1, 2**31 - 1, 1)),
        yuv("nv16", (640, 481)),
        preproc(u8(1, 1, 3)),
        preproc(u8(4096, 4096, 3), output=u8(4096, 4096, 3)),
        preproc(u8(128, 128, 3), interpolation="box_average"),
        preproc(source_rois=[ROI] * 4096, output=u8(50, 16, 16, 3)),
        preproc(u8(4096, 4096, 3), interpolation="bicubic_antialias"),
        clipped((-(2**21), 2**21, 2**21, 2**21), interpolation="box_average"),
        preproc(offset=(-0.0, 0, 0)),
        strided((2, 4, 4, 3), (60, 16, 3, 1)),
        strided((1, 2, 1, 4, 3), (0, 12, 12, 3, 1)),
        tiled(MlaTiled((16, 16, 3), axes=(0, 1, 2))),
        int8(2**-24, -128, offset=(-65248, 65504, 0), multiplier=(0, -(2**-24), 65504)),
    ],
)
async def test_the_limits_themselves_are_admitted(client, call):
    plan = await client.prepare(call.operation, call.inputs, call.outputs)
    assert plan.outputs == (call.outputs or (TensorSpec((256,), "int32"),))


@pytest.mark.parametrize("field", ["offset", "multiplier"])
def test_tiny_coefficients_lengthen_the_worst_case_and_ordinary_ones_do_not(field):
    zero, small, tiny = (
        admit(preproc(output=FP32, **{field: (1, -value, 1)})).steps[0].worst_seconds
        for value in (0, 1e-6, 1e-42)
    )
    assert zero == small < tiny


@pytest.mark.parametrize(
    ("params", "field", "said"),
    [
        ({"input_format": "nv21"}, "input_format", "gray, rgb, bgr, nv12, i420, nv16; got 'nv21'"),
        ({"interpolation": 1}, "interpolation", "got 1"),
        ({"color_matrix": "x" * 10**6}, "color_matrix", "bt601_full"),
        ({"destination": (0, 0, 16)}, "destination", "Rect"),
        ({"destination": (0, 0, 16.5, 16)}, "destination.width", "integer, got 16.5"),
        ({"destination": None}, "destination", "got None"),
        ({"offset": 0.5}, "offset", "3 values, got 0.5"),
        ({"multiplier": (1, 1, "1")}, "multiplier[2]", "number"),
        ({"padding": (True, 0, 0)}, "padding[0]", "integer"),
        ({"clip_destination": 1}, "clip_destination", "bool, got 1"),
        ({"quantization": 255}, "quantization", "Quantization"),
        ({"source_rois": [(0, 0.5, 0, 1, 1)]}, "source_rois[0].x", "integer"),
    ],
)
def test_a_parameter_of_the_wrong_kind(params, field, said):
    with pytest.raises(InvalidRequest, match=said) as refusal:
        preproc(**params)
    assert refusal.value.field == field
    assert len(str(refusal.value)) < 250
