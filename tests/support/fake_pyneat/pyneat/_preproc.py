"""The Preproc node. Its geometry and coefficients are as a later Neat's public source has them."""

import math

import numpy as np

import reference.preproc

from . import _ingress
from ._enums import TensorDType, TensorLayout
from ._errors import modelled, require
from ._tensor import CARRIERS, tensor_of

_FORMATS = {"RGB": "rgb", "BGR": "bgr", "GRAY": "gray", "GRAY8": "gray"}
_SCALING = {
    "BILINEAR": "bilinear",
    "NEAREST": "nearest",
    "NEAREST_NEIGHBOUR": "nearest",
    "BICUBIC": "bicubic",
    "INTERAREA": "box_average",
    "NO_SCALING": "identity",
}
# The halves of the spare width and height that come before the picture.
_PLACES = {
    "CENTER": (1, 1),
    "TOPLEFT": (0, 0),
    "TOPRIGHT": (2, 0),
    "BOTTOMLEFT": (0, 2),
    "BOTTOMRIGHT": (2, 2),
}
_DTYPES = {
    **dict.fromkeys(("INT8", "EVXX_INT8", "U8", "UINT8"), TensorDType.Int8),
    **dict.fromkeys(("", "INT16", "EVXX_INT16"), TensorDType.Int16),
    **dict.fromkeys(("BF16", "BFLOAT16", "EVXX_BFLOAT16"), TensorDType.BFloat16),
}


def preproc(options, source, seeds):
    require(options.single_output_handoff, "there is only one output", RuntimeError)
    sliced = len(options.slice_shape) >= 3
    require(sliced or not options.tessellate, "tessellate needs a slice_shape", RuntimeError)
    dtype = _token(_DTYPES, options, "output_dtype")
    modelled(not options.tessellate, "tessellate")
    modelled(dtype is not TensorDType.Int16, "an output_dtype of INT16")
    modelled(_ingress.is_image(source, seeds[0]), "a Preproc of a tensor that is no image")
    modelled(options.upstream_name == source.buffer_name, "an upstream_name unlike buffer_name")
    modelled(options.next_cpu.upper() == "APU", "reading an output whose next_cpu is not APU")
    require(0 <= options.pad_value <= 255, "pad_value is not a byte", RuntimeError)

    # The seed decides the input's shape and format, whatever the options say.
    name, planes = _ingress.image_planes(source, seeds[0])
    output_format = _token(_FORMATS, options, "output_img_type")
    depth = 1 if output_format == "gray" else 3
    shape = [*(options.output_shape or planes[0].shape)[:2], depth]
    modelled(options.output_shape[2:] in ([], [depth]), "a depth unlike output_img_type's")
    modelled(depth == 3 or name == "GRAY8", "turning colour into grey")
    sides = [*shape, *planes[0].shape]
    require(min(sides) >= 1 and max(sides) <= 4096, "a side is not in 1 to 4096", RuntimeError)
    parameters = _geometry(options, planes[0].shape, shape) | _coefficients(options, dtype)

    def compute(tensors):
        stored = reference.preproc.preproc(
            _ingress.image_planes(source, tensors[0])[1],
            shape,
            input_format=_FORMATS.get(name, name.lower()),
            output_format=output_format,
            padding=[options.pad_value] * 3,
            **parameters,
        )
        values = np.frombuffer(stored, CARRIERS[dtype]).reshape(shape)
        return [tensor_of(values, dtype, TensorLayout.HWC, "output_rgb_image")]

    return compute


def _token(table, options, field):
    token = getattr(options, field).upper()
    require(token in table, f"Preproc has no {field} {token!r}", RuntimeError)
    return table[token]


def _geometry(options, input_shape, output_shape):
    (source_h, source_w, _), (height, width, _) = input_shape, output_shape
    interpolation, roi = _token(_SCALING, options, "scaling_type"), None
    w, h = options.scaled_width or width, options.scaled_height or height
    if interpolation == "identity":
        w, h = min(source_w, width), min(source_h, height)
        roi = 0, 0, w, h
    elif options.aspect_ratio and width * source_h < height * source_w:
        w, h = width, math.ceil(np.float32(source_h * width) / np.float32(source_w))
    elif options.aspect_ratio:
        w, h = math.ceil(np.float32(source_w * height) / np.float32(source_h)), height
    require(0 < w <= width and 0 < h <= height, "the picture is off the canvas", RuntimeError)
    left, top = _token(_PLACES, options, "padding_type")
    destination = (width - w) * left // 2, (height - h) * top // 2, w, h
    return {"destination": destination, "interpolation": interpolation, "source_roi": roi}


def _coefficients(options, dtype):
    quantized = dtype is TensorDType.Int8
    if not options.normalize:
        # Int8 then only labels the pixels' own bytes, and q_scale and q_zp do nothing.
        return {"dtype": "uint8" if quantized else "bfloat16"}
    means, deviations = options.channel_mean, options.channel_stddev
    modelled(len(means) == len(deviations) == 3, "other than three means and deviations")
    usable = np.isfinite(means + deviations).all() and all(deviations)
    require(usable, "a mean or a deviation is unusable", RuntimeError)
    scale = float(np.float32(options.q_scale)) if quantized and options.q_scale is not None else 1
    return {
        "dtype": dtype.name.lower(),
        "offset": [mean * 255 for mean in means],
        "multiplier": [scale / (deviation * 255) for deviation in deviations],
        "quantization": (1.0, options.q_zp or 0),
    }
