"""ncnn's casts, into outputs that it keeps. It has Vulkan off unless an option turns it on."""

from collections.abc import Callable

import cv2
import ncnn
import numpy as np

from reference import Array


def ncnn_option() -> ncnn.Option:
    option = ncnn.Option()
    option.num_threads, option.use_packing_layout = cv2.getNumThreads(), False
    return option


def ncnn_cast(dtype: np.dtype, multiplier: float = 1) -> Callable[[ncnn.Mat], Array]:
    """From float32 to bfloat16 or int8, or from bfloat16 to float32. It has no zero point."""
    option, output = ncnn_option(), ncnn.Mat()
    cast, *constants = {
        "float32": [ncnn.cast_bfloat16_to_float32],
        "bfloat16": [ncnn.cast_float32_to_bfloat16],
        "int8": [ncnn.quantize_to_int8, ncnn.Mat(np.array([multiplier], np.float32)).clone()],
    }[dtype.name]

    def run(values: ncnn.Mat) -> Array:
        cast(values, output, *constants, option)
        return np.asarray(output).view(dtype)

    return run
