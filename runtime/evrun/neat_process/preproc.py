"""Preproc as the vendor's node, which has fewer options."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from evkernels.dtypes import DType
from evkernels.geometry import Rect
from evkernels.ops.preproc.descriptor import DTYPES, PreprocDesc, PreprocRect, WireLayout
from evkernels.ops.preproc.parameters import ColorMatrix, InputFormat, Interpolation, OutputFormat
from evkernels.ops.preproc.planes import PLANES, is_yuv
from evrun.neat_process.call import Array, Call, output, refusal, source, tensor, view

_SCALING = {
    Interpolation.IDENTITY: "NO_SCALING",
    Interpolation.NEAREST: "NEAREST_NEIGHBOUR",
    Interpolation.BILINEAR: "BILINEAR",
    Interpolation.BICUBIC: "BICUBIC",
    Interpolation.BOX_AVERAGE: "INTERAREA",
}
_DTYPES = {DType.UINT8: "EVXX_INT8", DType.INT8: "EVXX_INT8", DType.BFLOAT16: "EVXX_BFLOAT16"}
_BUFFERS = 4  # as in the vendor's own test


def preproc(desc: PreprocDesc) -> Call:
    kind, dtype = [*InputFormat][desc.input_format], DTYPES[desc.dtype]
    result, interpolation = (
        [*OutputFormat][desc.output_format],
        [*Interpolation][desc.interpolation],
    )
    _require_one_image(desc, kind)
    if interpolation not in _SCALING:
        raise refusal("interpolation", f"it must be one of {', '.join(_SCALING)}", interpolation)
    if dtype not in _DTYPES:
        raise refusal("outputs[0].dtype", f"it must be one of {', '.join(_DTYPES)}", dtype)
    if desc.layout != WireLayout.CONTIGUOUS:
        got = WireLayout(desc.layout).name.lower()
        raise refusal("outputs[0].layout", "it must be Contiguous", got)
    width, height, planes = desc.source_width, desc.source_height, PLANES[kind]
    canvas = desc.canvas_height, desc.canvas_width, 1 if result is OutputFormat.GRAY else 3
    shapes = [(height // p.height_divisor, width // p.width_divisor, p.channels) for p in planes]

    def gather() -> list[Array]:
        parts = [
            view(plane.span, np.uint8, shape, (plane.row_pitch, shape[2], 1))
            for plane, shape in zip(desc.planes, shapes, strict=False)
        ]
        return [np.concatenate(parts, axis=None)]

    def scatter(data: Sequence[bytes]) -> None:
        room = view(desc.output, np.uint8, (desc.output.size,))
        room[...] = output(data, 0, np.uint8, room.shape)

    options = {
        "input_shape": [height, width, 1 if kind is InputFormat.GRAY else 3],
        "output_shape": canvas,
        "input_img_type": kind.upper(),
        "output_img_type": result.upper(),
        "output_dtype": _DTYPES[dtype],
        "scaling_type": _SCALING[interpolation],
        "tessellate": False,
        "next_cpu": "APU",
        "upstream_name": "decoder",
        "num_buffers": _BUFFERS,
        **_placing(desc, canvas[2]),
        **_conversion(desc, dtype, result),
    }
    format = "GRAY8" if kind is InputFormat.GRAY else kind.upper()
    pool = {"buffer_name": "decoder", "pool_min_buffers": _BUFFERS, "pool_max_buffers": _BUFFERS}
    inlet = source("Image", format, width, height, shapes[0][2]) | pool
    image = _image(kind, format, shapes)
    return Call("preproc", "PreprocOptions", options, inlet, [image], gather, scatter)


def _require_one_image(desc: PreprocDesc, kind: InputFormat) -> None:
    if desc.is_roi_list:
        raise refusal("source_rois", "Preproc takes no list of crops", "one")
    if desc.frames != 1:
        raise refusal("inputs[0].shape", "Preproc takes one frame", desc.frames)
    if (roi := _rect(desc.crops[0].source)) != Rect(0, 0, desc.source_width, desc.source_height):
        raise refusal("source_roi", "Preproc takes the whole frame", roi)
    if kind is InputFormat.NV16:
        raise refusal("input_format", "it must be gray, rgb, bgr, nv12 or i420", kind)
    matrix = [*ColorMatrix][desc.color_matrix]
    if is_yuv(kind) and matrix is not ColorMatrix.BT601_FULL:
        raise refusal("color_matrix", f"it must be {ColorMatrix.BT601_FULL}", matrix)


def _placing(desc: PreprocDesc, channels: int) -> dict[str, Any]:
    """The node fills the canvas, or centres the image on it with its short side rounded up."""
    wanted, (width, height) = (
        _rect(desc.crops[0].destination),
        (desc.canvas_width, desc.canvas_height),
    )
    sides = {"scaled_width": width, "scaled_height": height}
    if wanted == (whole := Rect(0, 0, width, height)):
        return sides | {"aspect_ratio": False}
    across = min(width, -(-desc.source_width * height // desc.source_height))
    down = min(height, -(-desc.source_height * width // desc.source_width))
    if wanted != (fitted := Rect((width - across) // 2, (height - down) // 2, across, down)):
        raise refusal("destination", f"it must be {whole}, or {fitted}", wanted)
    if len(set(padding := desc.padding[:channels])) > 1:
        raise refusal("padding", "its three values must be equal", tuple(padding))
    return sides | {"aspect_ratio": True, "padding_type": "CENTER", "pad_value": padding[0]}


def _conversion(desc: PreprocDesc, dtype: DType, result: OutputFormat) -> dict[str, Any]:
    """The node's value is (pixel / 255 - mean) / stddev. Without that, it passes the bytes on."""
    if dtype is DType.UINT8:
        return {"normalize": False, "q_scale": 1.0, "q_zp": 0}
    coefficients = {"offset": desc.offset[:], "multiplier": desc.multiplier[:]}
    for field, values in coefficients.items():
        if result is OutputFormat.GRAY:
            values[1:] = values[:1] * 2
        # The vendor's source does not show whether they go by colour or by position.
        if result is OutputFormat.BGR and values[0] != values[2]:
            raise refusal(field, "for bgr output, those of R and B must be equal", tuple(values))
    if dtype is DType.BFLOAT16 and coefficients == {"offset": [0] * 3, "multiplier": [1] * 3}:
        return {"normalize": False}
    if not all(1e-30 <= abs(each) <= 1e30 for each in coefficients["multiplier"]):
        raise refusal(
            "multiplier",
            "each magnitude must be from 1e-30 to 1e30",
            tuple(coefficients["multiplier"]),
        )
    options: dict[str, Any] = {
        "normalize": True,
        "channel_mean": [offset / 255 for offset in coefficients["offset"]],
        "channel_stddev": [1 / (255 * each) for each in coefficients["multiplier"]],
    }
    if dtype is DType.INT8:
        if (scale := desc.quantization_multiplier) != 1:  # which the node would round otherwise
            rule = "it must be 1, so fold it into multiplier"
            raise refusal("quantization.multiplier", rule, scale)
        options |= {"q_scale": 1.0, "q_zp": desc.zero_point}
    return options


def _image(
    kind: InputFormat, format: str, shapes: Sequence[tuple[int, int, int]]
) -> dict[str, Any]:
    """A YUV frame is one tensor, whose planes follow each other."""
    height, width, channels = shapes[0]
    keywords = {
        "image_format": f"pyneat.PixelFormat.{format}",
        "layout": f"pyneat.TensorLayout.{'HW' if channels == 1 else 'HWC'}",
    }
    if not is_yuv(kind):
        return tensor("uint8", shapes[0] if channels > 1 else (height, width), {}, (), **keywords)
    planes, offset = [], 0
    for plane, (rows, columns, depth) in zip(PLANES[kind], shapes, strict=True):
        role, pitch = f"pyneat.PlaneRole.{plane.port.upper()}", columns * depth
        planes.append(
            {
                "role": role,
                "shape": [rows, pitch],
                "strides_bytes": [pitch, 1],
                "byte_offset": offset,
            }
        )
        offset += rows * pitch
    return tensor("uint8", (offset // width, width), {"shape": [height, width]}, planes, **keywords)


def _rect(rect: PreprocRect) -> Rect:
    return Rect(rect.x, rect.y, rect.width, rect.height)
