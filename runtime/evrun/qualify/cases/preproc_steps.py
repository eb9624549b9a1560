"""Writes a Preproc job from the few things in which it differs from a plain one."""

from typing import Any

from evkernels.geometry import Rect
from evkernels.layouts import Contiguous, Layout, Strided
from evkernels.ops.preproc.parameters import Preproc, Quantization
from evkernels.ops.preproc.planes import PLANES
from evkernels.spec import TensorSpec
from evrun.qualify.case import Step
from evrun.qualify.patterns import Pattern, noise

Size = tuple[int, int]

_CONTIGUOUS = Contiguous()
_NORMALISED = {"offset": (123.675, 116.28, 103.53), "multiplier": (0.017125, 0.017507, 0.017429)}
_COEFFICIENTS: dict[str, dict[str, Any]] = {
    "uint8": {},
    "int8": {**_NORMALISED, "quantization": Quantization(multiplier=47.5, zero_point=-3)},
}


def resize(
    source: Size = (90, 38),
    canvas: Size = (53, 21),
    dtype: str = "uint8",
    layout: Layout = _CONTIGUOUS,
    *,
    frames: tuple[int, ...] = (),
    slots: tuple[int, ...] | None = None,
    gaps: tuple[int, int] | None = None,
    pattern: Pattern = noise,
    **parameters: Any,
) -> Step:
    """`gaps` are the bytes after each row and each frame. `parameters` are Preproc's."""
    usual: dict[str, Any] = {"destination": Rect(0, 0, *canvas), "padding": (114, 7, 250)}
    op = Preproc(**usual | _COEFFICIENTS.get(dtype, _NORMALISED) | parameters)
    width, height = source
    shapes = [
        (*frames, height // plane.height_divisor, width // plane.width_divisor, plane.channels)
        for plane in PLANES[op.input_format]
    ]
    inputs = tuple(
        TensorSpec(shape, "uint8", _pitched(shape, *gaps) if gaps else _CONTIGUOUS)
        for shape in shapes
    )
    outer = frames if slots is None else slots
    channels = 1 if op.output_format == "gray" else 3
    output = TensorSpec((*outer, canvas[1], canvas[0], channels), dtype, layout)
    return Step(op, inputs, (output,), pattern)


def _pitched(shape: tuple[int, ...], row_gap: int, frame_gap: int) -> Strided:
    *frames, height, width, channels = shape
    strides = [width * channels + row_gap, channels, 1]
    stride = height * strides[0] + frame_gap
    for extent in reversed(frames):
        strides.insert(0, stride)
        stride *= extent
    return Strided(tuple(strides))
