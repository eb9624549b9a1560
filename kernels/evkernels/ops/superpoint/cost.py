"""SuperPoint's worst case, on one slow core with no SIMD."""

import math

from evkernels.descriptor import wire_code
from evkernels.ops.heads import HeadTensor
from evkernels.ops.superpoint.descriptor import CELL, SuperPointDesc
from evkernels.ops.superpoint.parameters import SuperPointProfile
from evkernels.ops.tensors import Storage

_NS_PER_JOB, _NS_PER_SLOT = 50_000, 50
_NS_PER_LOGIT, _NS_PER_TAP_CHANNEL = 200, 150  # if products are subnormal
_NS_PER_CHECKED_LOGIT = 5  # all are read twice, if only the last shows that they are logits
_NS_PER_PATCH = 200  # with its cache miss
_NS_PER_POOLED_PIXEL = 3  # for each pixel along the window's side
_NS_PER_SUPPRESSED_CELL = 10
_NS_PER_TURN = 1000  # of the queue
_NS_PER_CLEARED_CHANNEL = 4
_TAPS, _POOLING_ROUNDS = 4, 3


def worst_ns(desc: SuperPointDesc) -> int:
    """Every pixel is a candidate, and those in the border are the best."""
    rows, columns, depth = desc.logits.height, desc.logits.width, desc.coarse.channels
    cells, side = rows * columns, 2 * desc.nms_radius + 1
    pixels = cells * CELL**2
    inner = math.prod(max(0, CELL * extent - 2 * desc.border) for extent in (rows, columns))
    points = min(desc.capacity, inner)
    turns = taken = points + pixels - inner
    window_cells = (math.ceil((side - 1) / CELL) + 1) ** 2
    if desc.profile == wire_code(SuperPointProfile.LIGHTGLUE_V1):
        pooled = CELL**2 * rows * (columns + math.ceil(side / CELL) + 1)
        nms = _POOLING_ROUNDS * pooled * (side + CELL) * _NS_PER_POOLED_PIXEL
        nms += pixels * window_cells * _NS_PER_SUPPRESSED_CELL
    else:
        turns = min(pixels, taken * window_cells)
        nms = taken * window_cells * _NS_PER_SUPPRESSED_CELL
    return int(
        _NS_PER_JOB
        + cells * _cell_ns(desc.logits, _NS_PER_LOGIT)
        + cells * _cell_ns(desc.logits, _NS_PER_CHECKED_LOGIT)
        + nms
        + (cells + turns) * _NS_PER_TURN
        + points * _TAPS * _cell_ns(desc.coarse, _NS_PER_TAP_CHANNEL)
        + desc.capacity * (_NS_PER_SLOT + depth * _NS_PER_CLEARED_CHANNEL)
    )


def _cell_ns(head: HeadTensor, ns_per_channel: int) -> int:
    is_linear = head.tensor.storage == Storage.LINEAR
    patches = 1 if is_linear else math.ceil(head.channels / head.tensor.tile[-1])
    return int(patches * _NS_PER_PATCH + (head.channels + CELL) * ns_per_channel)
