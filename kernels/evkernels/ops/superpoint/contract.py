"""Admits a SuperPoint request, encodes its descriptor and bounds its time."""

import math
from collections.abc import Sequence

from evkernels.contract import Contract, Encoding, Specs
from evkernels.descriptor import wire_code
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest, Unsupported
from evkernels.operands import tensors
from evkernels.operands.checks import (
    require_capacity,
    require_dtype,
    require_outputs,
    require_range,
)
from evkernels.operands.heads import Head, HeadRole, HeadTensor, describe_head, is_one_image
from evkernels.ops.superpoint import descriptor
from evkernels.ops.superpoint.descriptor import CELL, LOGITS, MAX_CAPACITY, SuperPointDesc
from evkernels.ops.superpoint.parameters import SuperPoint, SuperPointProfile
from evkernels.plan import Target
from evkernels.spec import TensorSpec

_ROLES = (HeadRole.LOGITS, HeadRole.DESCRIPTORS)
_DESCRIPTOR_DTYPES = (DType.FLOAT32, DType.BFLOAT16, DType.INT8)
_DEFAULT_CAPACITY = 600
_DEFAULT_THRESHOLDS: dict[str, float] = {
    SuperPointProfile.LIGHTGLUE_V1: 0.0005,
    SuperPointProfile.MAGICLEAP_DEMO_V1: 0.015,
}


class SuperPointContract(Contract[SuperPoint]):
    name = "super_point"
    opcode = 21
    abi_version = 1
    targets = (Target.A65,)
    outputs = ("points", "scores", "descriptors", "count")
    parameters = SuperPoint

    def input_ports(self, op: SuperPoint) -> tuple[str, ...]:
        _require_public(op.profile)  # checked first, since no other fix would help
        return tuple(str(head.role) for head in _heads(op))

    def infer_outputs(self, op: SuperPoint, inputs: Specs) -> Specs:
        _, coarse = _describe_heads(op, inputs)
        return output_specs(_capacity(op, None), coarse.channels)

    def encode(self, op: SuperPoint, inputs: Specs, outputs: Specs) -> Encoding:
        logits, coarse = _describe_heads(op, inputs)
        require_range(op.nms_radius, "nms_radius", 0, descriptor.MAX_NMS_RADIUS)
        require_range(op.border, "border", 0, descriptor.MAX_BORDER)
        threshold = _DEFAULT_THRESHOLDS[op.profile] if op.threshold is None else op.threshold
        require_range(threshold, "threshold", 0, 1)
        capacity = _capacity(op, outputs[0])
        require_dtype(outputs[2], "outputs[2]", "descriptors", _DESCRIPTOR_DTYPES)
        dtype = DType(outputs[2].dtype)
        expected = output_specs(capacity, coarse.channels, dtype)
        require_outputs(outputs, dict(zip(self.outputs, expected, strict=True)))

        desc = SuperPointDesc(
            logits=logits,
            coarse=coarse,
            profile=wire_code(SuperPointProfile(op.profile)),
            descriptor_type=tensors.TYPES.index(dtype),
            capacity=capacity,
            nms_radius=op.nms_radius,
            border=op.border,
            threshold=threshold,
        )
        cells = logits.height * logits.width
        desc.workspace.size = cells * descriptor.CELL_BYTES + capacity * descriptor.SLOT_BYTES
        spans = {"logits": desc.logits.tensor.span, "descriptors": desc.coarse.tensor.span}
        return Encoding(
            desc,
            [spans[port] for port in self.input_ports(op)],
            [desc.points, desc.scores, desc.descriptors, desc.count],
            _worst_ns(desc) / 1e9,
            workspace=desc.workspace,
            advice_on_time="lower capacity, nms_radius or border, or use a smaller image",
        )


def output_specs(
    capacity: int, depth: int, dtype: DType | str = "float32"
) -> tuple[TensorSpec, ...]:
    return (
        TensorSpec((capacity, 2), DType.FLOAT32),
        TensorSpec((capacity,), DType.FLOAT32),
        TensorSpec((capacity, depth), dtype),
        TensorSpec((1,), DType.INT32),
    )


def _require_public(profile: str) -> None:
    if profile not in _DEFAULT_THRESHOLDS:
        raise Unsupported(
            "profile", f"{profile} has no public definition; use {' or '.join(_DEFAULT_THRESHOLDS)}"
        )


def _heads(op: SuperPoint) -> Sequence[Head]:
    if op.heads is None:
        return [Head(role) for role in _ROLES]
    roles = [str(head.role) for head in op.heads[:5]]
    if sorted(roles) != sorted(_ROLES):
        given = ", ".join(roles) if len(roles) <= 4 else f"{len(op.heads)} heads"
        raise InvalidRequest(
            "heads", f"must be one logits head and one descriptors head, got {given or 'none'}"
        )
    for index, head in enumerate(op.heads):
        if head.level:
            raise InvalidRequest(
                f"heads[{index}].level", f"SuperPoint has only level 0, got {head.level}"
            )
    return op.heads


def _describe_heads(op: SuperPoint, inputs: Specs) -> tuple[HeadTensor, HeadTensor]:
    """Returns the logits and the input descriptors, called coarse as there is one for each cell."""
    heads = _heads(op)
    first, second = (0, 1) if heads[0].role is HeadRole.LOGITS else (1, 0)
    logits, coarse = inputs[first].shape, inputs[second].shape
    if not _is_grid(logits) or logits[-1] != LOGITS:
        raise _shape_error(first, logits, coarse)
    if not _is_grid(coarse) or coarse[-3:-1] != logits[-3:-1] or coarse[-1] > descriptor.MAX_DEPTH:
        raise _shape_error(second, logits, coarse)
    return (
        describe_head(inputs[first], heads[first], first),
        describe_head(inputs[second], heads[second], second),
    )


def _is_grid(shape: tuple[int, ...]) -> bool:
    return is_one_image(shape) and max(shape[-3:-1]) <= descriptor.MAX_CELLS


def _shape_error(index: int, logits: tuple[int, ...], coarse: tuple[int, ...]) -> InvalidRequest:
    hint = ""
    if logits[-3:-2] == (LOGITS,) or coarse[-2:] == logits[-3:-1]:
        hint = "; if a head is [1, C, H, W], pass array.transpose(0, 2, 3, 1)"
    elif coarse[-1:] == (LOGITS,) and logits[:-1] == coarse[:-1]:
        hint = "; they may be in the wrong order"
    return InvalidRequest(
        f"inputs[{index}].shape",
        f"SuperPoint takes logits [H, W, {LOGITS}] and descriptors [H, W, D] after any ones, "
        f"with H and W in 1..{descriptor.MAX_CELLS} and D in 1..{descriptor.MAX_DEPTH}; "
        f"got logits {list(logits)} and descriptors {list(coarse)}{hint}",
    )


def _capacity(op: SuperPoint, points: TensorSpec | None) -> int:
    if op.capacity is not None:
        require_range(op.capacity, "capacity", 1, MAX_CAPACITY)
    if points is None:
        return op.capacity or _DEFAULT_CAPACITY
    if points.shape[1:] != (2,) or not 1 <= points.shape[0] <= MAX_CAPACITY:
        raise InvalidRequest(
            "outputs[0].shape",
            f"points must be [K, 2] with K in 1..{MAX_CAPACITY}, got {list(points.shape)}",
        )
    require_capacity(op.capacity, points.shape[0])
    return points.shape[0]


# The worst case, on one slow core with no SIMD.
_NS_PER_JOB, _NS_PER_SLOT = 50_000, 50
_NS_PER_LOGIT, _NS_PER_TAP_CHANNEL = 200, 150  # if products are subnormal
_NS_PER_CHECKED_LOGIT = 5  # the check for probabilities may read every logit once more
_NS_PER_PATCH = 200  # with its cache miss
_NS_PER_POOLED_PIXEL = 3  # for each pixel along the window's side
_NS_PER_SUPPRESSED_CELL = 10
_NS_PER_HEAP_STEP = 1000
_NS_PER_CLEARED_CHANNEL = 4
_TAPS, _POOLING_ROUNDS = 4, 3


def _worst_ns(desc: SuperPointDesc) -> int:
    """Assumes that every pixel is a candidate, and that those in the border score highest."""
    rows, columns, depth = desc.logits.height, desc.logits.width, desc.coarse.channels
    cells, side = rows * columns, 2 * desc.nms_radius + 1
    pixels = cells * CELL**2
    inner = math.prod(max(0, CELL * extent - 2 * desc.border) for extent in (rows, columns))
    points = min(desc.capacity, inner)
    heap_steps = taken = points + pixels - inner
    window_cells = (math.ceil((side - 1) / CELL) + 1) ** 2
    if desc.profile == wire_code(SuperPointProfile.LIGHTGLUE_V1):
        pooled = CELL**2 * rows * (columns + math.ceil(side / CELL) + 1)
        nms = _POOLING_ROUNDS * pooled * (side + CELL) * _NS_PER_POOLED_PIXEL
        nms += pixels * window_cells * _NS_PER_SUPPRESSED_CELL
    else:
        heap_steps = min(pixels, taken * window_cells)
        nms = taken * window_cells * _NS_PER_SUPPRESSED_CELL
    return int(
        _NS_PER_JOB
        + cells * _cell_ns(desc.logits, _NS_PER_LOGIT)
        + cells * _cell_ns(desc.logits, _NS_PER_CHECKED_LOGIT)
        + nms
        + (cells + heap_steps) * _NS_PER_HEAP_STEP
        + points * _TAPS * _cell_ns(desc.coarse, _NS_PER_TAP_CHANNEL)
        + desc.capacity * (_NS_PER_SLOT + depth * _NS_PER_CLEARED_CHANNEL)
    )


def _cell_ns(head: HeadTensor, ns_per_channel: int) -> int:
    is_linear = head.tensor.storage == tensors.TensorStorage.LINEAR
    patches = 1 if is_linear else math.ceil(head.channels / head.tensor.tile[-1])
    return int(patches * _NS_PER_PATCH + (head.channels + CELL) * ns_per_channel)
