"""An upper bound on a Preproc job's time."""

import math
from collections.abc import Sequence

from evkernels.ops.preproc.canvas import Canvas
from evkernels.ops.preproc.crops import Crop
from evkernels.ops.preproc.parameters import Interpolation, Preproc
from evkernels.spec import TensorSpec

# Nanoseconds. `make bench` checks them against the scalar tier.
_PER_PIXEL: dict[str, int] = {
    Interpolation.IDENTITY: 60,
    Interpolation.NEAREST: 60,
    Interpolation.BILINEAR: 150,
    Interpolation.BICUBIC: 300,
    Interpolation.BOX_AVERAGE: 600,
}
_PER_OUTPUT_BYTE = 4
_PER_COLUMN = 600
_PER_ROW = 3_000
_PER_SLOT = 30_000


def worst_seconds(op: Preproc, crops: Sequence[Crop], canvas: Canvas, output: TensorSpec) -> float:
    slots = math.prod(canvas.outer)
    pixels = sum(crop.destination.width * crop.destination.height for crop in crops)
    if op.source_rois is None:
        pixels *= slots
    width, height = canvas.size
    fixed = slots * (_PER_SLOT + width * _PER_COLUMN + height * _PER_ROW)
    return (fixed + pixels * _PER_PIXEL[op.interpolation] + output.nbytes * _PER_OUTPUT_BYTE) / 1e9
