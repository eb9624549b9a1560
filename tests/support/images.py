"""Test images, and Preproc jobs in plain values that both the model and the product can read."""

from dataclasses import dataclass, field

import numpy as np

from evrun import Contiguous, MlaTiled, Planar, Strided, Tensor, TensorSpec, ops
from reference.preproc import preproc

FORMATS = {  # each plane's row divisor, column divisor and channels
    "gray": [(1, 1, 1)],
    "rgb": [(1, 1, 3)],
    "bgr": [(1, 1, 3)],
    "nv12": [(1, 1, 1), (2, 2, 2)],
    "i420": [(1, 1, 1), (2, 2, 1), (2, 2, 1)],
    "nv16": [(1, 1, 1), (1, 2, 2)],
}
IMAGENET = {"offset": (123.675, 116.28, 103.53), "multiplier": (0.017125, 0.017507, 0.017429)}


@dataclass
class PreprocJob:
    planes: list = field(repr=False)
    output_shape: tuple
    dtype: str
    layout: object
    params: dict

    @property
    def op(self):
        params = dict(self.params)
        if quantization := params.get("quantization"):
            multiplier, zero_point = quantization
            params["quantization"] = ops.Quantization(multiplier=multiplier, zero_point=zero_point)
        return ops.Preproc(**params)

    @property
    def output(self):
        simple = {"contiguous": Contiguous(), "planar": Planar()}
        layout = simple[self.layout] if self.layout in simple else MlaTiled(*self.layout)
        return TensorSpec(self.output_shape, self.dtype, layout)

    def expected(self):
        return preproc(self.planes, self.output_shape, self.dtype, self.layout, **self.params)


def noise(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def plane_shapes(input_format, size, outer=()):
    width, height = size
    return [(*outer, height // v, width // h, c) for v, h, c in FORMATS[input_format]]


def noise_planes(input_format, size, outer=(), seed=0):
    shapes = plane_shapes(input_format, size, outer)
    return [noise(shape, seed + index) for index, shape in enumerate(shapes)]


def packed(values):
    return Tensor(TensorSpec(values.shape, values.dtype), np.ascontiguousarray(values))


def pitched(plane, row_gap, frame_gap=0):
    """The plane with noise between its rows and frames, and nothing after its last pixel."""
    *outer, height, width, channels = plane.shape
    row_pitch = width * channels + row_gap
    strides = [row_pitch, channels, 1]
    step = (height - 1) * row_pitch + width * channels + frame_gap
    for extent in reversed(outer):
        strides.insert(0, step)
        step *= extent
    spec = TensorSpec(plane.shape, "uint8", Strided(strides))
    storage = noise(spec.nbytes, seed=99)
    np.lib.stride_tricks.as_strided(storage, plane.shape, strides)[...] = plane
    return Tensor(spec, storage)
