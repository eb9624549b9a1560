"""edgefirst-hal, kept to the CPU and the heap. It takes its inputs only in tensors of its own."""

import os
from typing import Any

import edgefirst_hal as hal

from reference import Array

# Or it would probe DMA heaps, EGL, G2D and V4L2. It reads these as each object is made.
os.environ.update(EDGEFIRST_FORCE_BACKEND="cpu", EDGEFIRST_TENSOR_FORCE_MEM="1")


def image_processor() -> hal.ImageProcessor:
    return hal.ImageProcessor()


def empty_image(size: tuple[int, int], pixel_format: hal.PixelFormat) -> hal.Tensor:
    """A processor's `create_image` tries the DMA heaps whatever the environment says."""
    return hal.Tensor.image(*size, pixel_format, hal.TensorMemory.MEM, "readwrite")


def tensor_of(values: Array) -> hal.Tensor:
    dtype: Any = values.dtype.name
    tensor = hal.Tensor(list(values.shape), dtype)
    tensor.from_numpy(values)
    return tensor
