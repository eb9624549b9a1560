"""The operations, as frozen dataclasses. An enum field also takes its member's string."""

from evkernels.ops.histogram import Histogram
from evkernels.ops.preproc.parameters import (
    ColorMatrix,
    InputFormat,
    Interpolation,
    OutputFormat,
    Preproc,
    Quantization,
    Roi,
    RoiFacts,
)

__all__ = [
    "ColorMatrix",
    "Histogram",
    "InputFormat",
    "Interpolation",
    "OutputFormat",
    "Preproc",
    "Quantization",
    "Roi",
    "RoiFacts",
]
