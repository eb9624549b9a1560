"""Tensor: some bytes, and a description of them that the caller may rewrite."""

import copy as copying
import math

import numpy as np

from ._enums import (
    DeviceType,
    PixelFormat,
    PlaneRole,
    TensorAxisSemantic,
    TensorDType,
    TensorLayout,
    TensorMemory,
)
from ._errors import modelled, require
from ._struct import Field, Struct

CARRIERS = dict(zip(TensorDType, map(np.dtype, "u1 i1 u2 i2 i4 u2 f4 f8".split()), strict=True))  # noqa: SIM905
_DTYPES = {carrier: dtype for dtype, carrier in reversed(CARRIERS.items())}
_ON_CPU = {"cpu": True, "a65": True, "auto": False, "ev74": False, "cvu": False, "sima_cvu": False}


class Device(Struct):
    type, id = DeviceType.CPU, 0


class ImageSpec(Struct):
    format, color_space = PixelFormat.UNKNOWN, ""


class Semantic(Struct, unmodelled="byte_stream tess quant preprocess"):
    image = Field(None, ImageSpec)


class Plane(Struct):
    role, byte_offset = PlaneRole.Unknown, 0
    shape, strides_bytes = Field([], [int]), Field([], [int])


class TensorRouteMeta(Struct):
    stage_key = name = backend_name = segment_name = ""
    logical_index = backend_output_index = route_slot = physical_index = memory_index = -1
    physical_byte_offset = 0


class Tensor(Struct, unmodelled="storage mla contiguous validate from_dlpack from_list"):
    __slots__ = ("_bytes",)
    dtype, layout, byte_offset, read_only = TensorDType.UInt8, TensorLayout.Unknown, 0, True
    shape, strides_bytes = Field([], [int]), Field([], [int])
    axis_semantics, planes = Field([], [TensorAxisSemantic]), Field([], [Plane])
    device, semantic, route = Field(Device()), Field(Semantic()), Field(TensorRouteMeta())

    def __copy__(self):
        other = super().__copy__()
        other._bytes = self._bytes
        return other

    @classmethod
    def from_numpy(
        cls, array, copy=False, layout=None, image_format=None, memory=None, byte_format=None
    ):
        array = np.asarray(array)
        array.__dlpack__()  # as the real one does, so a read-only array is a BufferError
        modelled(byte_format is None, "byte_format")
        require(isinstance(copy, bool), "copy must be a bool", TypeError)
        place = memory.name if isinstance(memory, TensorMemory) else memory or "ev74"
        place = place.strip().lower().replace("-", "_")
        modelled(place not in ("mla", "sima_mla"), "the MLA's memory")
        require(place in _ON_CPU, f"no such memory: {memory!r}")
        require(array.dtype in _DTYPES, f"no DLPack import of {array.dtype}", RuntimeError)
        require(array.size, "an axis is empty", RuntimeError)
        require(min(array.strides, default=0) >= 0, "a stride is negative", RuntimeError)

        layout = _guessed_layout(array.shape) if layout is None else layout
        packed = image_format in (PixelFormat.RGB, PixelFormat.BGR, PixelFormat.GRAY8)
        if packed and layout is TensorLayout.CHW and array.ndim == 3:
            array, layout = array.transpose(1, 2, 0), TensorLayout.HWC
        tensor = tensor_of(array, layout=layout)
        if image_format is not None:
            tensor.semantic.image = ImageSpec()
            tensor.semantic.image.format = image_format
        return tensor if _ON_CPU[place] else tensor.cvu()

    def to_numpy(self, copy=False):
        require(self.is_dense(), "a tensor with planes has no DLPack form", RuntimeError)
        require(self.dtype is not TensorDType.BFloat16, "NumPy has no bfloat16", RuntimeError)
        return values_of(self).copy() if copy else values_of(self)  # read-only, as in NumPy 1

    def copy_dense_bytes_tight(self):
        require(self.is_dense(), "a tensor with planes has no dense size", RuntimeError)
        return values_of(self).tobytes()

    def copy_payload_bytes(self):
        return self.copy_dense_bytes_tight() if self.is_dense() else self._bytes

    def dense_bytes_tight(self):
        return math.prod(self.shape) * CARRIERS[self.dtype].itemsize * self.is_dense()

    def is_dense(self):
        return not self.planes

    def is_composite(self):
        return bool(self.planes)

    def image_format(self):
        return self.semantic.image and self.semantic.image.format

    def clone(self):
        return self.cpu()

    def cpu(self):
        return self._moved(DeviceType.CPU)

    def cvu(self):
        return self._moved(DeviceType.SIMA_CVU)

    def _moved(self, device):
        moved = copying.copy(self)
        if self.device.type is not device:
            yuv = self.image_format() in (PixelFormat.NV12, PixelFormat.I420)
            require(self.planes or not yuv, "a YUV image needs planes to be copied", RuntimeError)
            moved.device.type, moved.read_only = device, False
            moved.strides_bytes = tight_strides(self)
            modelled(self.planes or self.strides_bytes in ([], moved.strides_bytes), "strides")
        return moved


def _guessed_layout(shape):
    if len(shape) == 3 and (shape[0] in (1, 3, 4)) != (shape[2] in (1, 3, 4)):
        return TensorLayout.HWC if shape[2] in (1, 3, 4) else TensorLayout.CHW
    return TensorLayout.HW if len(shape) == 2 else TensorLayout.Unknown


def tight_strides(tensor):
    shape = tensor.shape
    return [math.prod(shape[i + 1 :]) * CARRIERS[tensor.dtype].itemsize for i in range(len(shape))]


def tensor_of(array, dtype=None, layout=TensorLayout.Unknown, name=""):
    tensor = Tensor()
    tensor._bytes, tensor.shape, tensor.layout = array.tobytes(), array.shape, layout
    tensor.dtype = dtype or _DTYPES[array.dtype]
    tensor.strides_bytes = tight_strides(tensor)
    tensor.route.name = tensor.route.segment_name = name
    return tensor


def values_of(tensor):
    carrier, strides = CARRIERS[tensor.dtype], tensor.strides_bytes or None
    return np.ndarray(tensor.shape, carrier, tensor._bytes, tensor.byte_offset, strides)


def tensor_list(items, copy=False, layout=None, image_format=None):
    """What `build`, `run` and `push` make of their input."""
    require(isinstance(items, list | tuple), "pass the tensors in a list", RuntimeError)
    require(items, "the list of tensors is empty", RuntimeError)
    modelled(image_format is None, "image_format here; give it to from_numpy")
    return [
        item if isinstance(item, Tensor) else Tensor.from_numpy(item, copy, layout)
        for item in items
    ]
