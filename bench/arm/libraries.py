"""The jobs that OpenCV and libyuv can do too, as recipes of libraries.cpp."""

import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.jobs import HostJob
from evrun import Contiguous, ops
from reference import Array

_OPENCV_DEPTHS = {"int8": 1, "float32": 5, "float16": 7}


@dataclass(frozen=True)
class Recipe:
    """The driver's arguments, and how close its result must be to ours, on average."""

    library: str
    name: str
    numbers: Sequence[float]
    inputs: Sequence[Array]
    expected: Array
    tolerance: float = 0

    def count(self, driver: Sequence[str]) -> int:
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "input"), Path(folder, "output")
            source.write_bytes(b"".join(array.tobytes() for array in self.inputs))
            command = [*driver, self.name, str(source), str(result), *map(str, self.numbers)]
            executed = int(subprocess.check_output(command))
            values = np.fromfile(result, self.expected.dtype)
        error = np.abs(values.astype(np.float64) - self.expected.ravel()).mean()
        if not error <= self.tolerance:
            raise AssertionError(f"{self.library}'s {self.name} is off by {error:.3f} on average")
        return executed


def recipes_of(job: HostJob) -> list[Recipe]:
    if isinstance(job.op, ops.Histogram):
        height, width, _ = job.arrays[0].shape
        counts = job.expected_arrays[0].astype(np.float32)
        return [Recipe("OpenCV", "histogram", (width, height), job.arrays, counts)]
    if isinstance(job.op, ops.Cast | ops.Quant | ops.Dequant):
        return [_conversion(job)]
    if isinstance(job.op, ops.Preproc) and job.op.input_format == "nv12":
        is_plain = job.op.interpolation == "bilinear" and job.outputs[0].layout == Contiguous()
        return _letterboxes(job) if is_plain else []
    return []


def _conversion(job: HostJob) -> Recipe:
    (values,), (expected,) = job.arrays, job.expected_arrays
    library, factor, term, tolerance = "OpenCV", 1.0, 0.0, 1e-3
    if isinstance(job.op, ops.Quant):
        factor, term = job.op.multiplier, job.op.zero_point
    elif isinstance(job.op, ops.Dequant):
        factor, term = job.op.scale, -job.op.zero_point * job.op.scale
    else:  # neither library has bfloat16
        library, tolerance = "OpenCV, float16", 1e-2
        values, expected = (
            array if array.dtype == np.float32 else array.astype(np.float32).astype(np.float16)
            for array in (values, expected)
        )
    depths = _OPENCV_DEPTHS[values.dtype.name], _OPENCV_DEPTHS[expected.dtype.name]
    return Recipe(library, "convert", (*depths, factor, term), [values], expected, tolerance)


def _letterboxes(job: HostJob) -> list[Recipe]:
    """Of the picture alone, since they write no padding. They keep less of the chroma."""
    rows, columns, _ = job.arrays[0].shape
    _, top, width, height = job.op.destination
    picture = job.expected_arrays[0][top : top + height]
    sizes = columns, rows, width, height
    return [
        Recipe(library, f"{library.lower()}-letterbox", sizes, job.arrays, picture, tolerance=4)
        for library in ("OpenCV", "libyuv")
    ]
