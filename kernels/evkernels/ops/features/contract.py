"""Admits a Fast or FastBrief request, encodes its descriptor and bounds its time."""

import math
from typing import ClassVar

from evkernels.contract import Contract, Encoding, Specs
from evkernels.descriptor import MAX_WORKERS, wire_code
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.operands.checks import require_capacity, require_outputs, require_range
from evkernels.operands.images import require_contiguous_gray
from evkernels.ops.features import descriptor
from evkernels.ops.features.parameters import CornerSearch, Fast, FastBrief, FeatureEncoding
from evkernels.plan import Target
from evkernels.spec import TensorSpec

_MAX_DISTANCE = 2**31 - 1
_CORNER_BYTES = 4
_WORST_NS_PER_IMAGE, _WORST_NS_PER_PIXEL, _WORST_NS_PER_GRID_PIXEL = 20_000, 150, 50
_WORST_NS_PER_SLOT, _WORST_NS_PER_SPACED_POINT, _WORST_NS_PER_DESCRIPTOR = 200, 3000, 3000


class _CornerContract(Contract[CornerSearch]):
    abi_version = 2
    targets = (Target.EV74,)
    inputs = ("image",)
    border: ClassVar[int]
    max_side: ClassVar[int]

    def output_ports(self, op: CornerSearch) -> tuple[str, ...]:
        return tuple(_outputs(op, (), 1))

    def infer_outputs(self, op: CornerSearch, inputs: Specs) -> Specs:
        self._check_image(inputs[0])
        return list(_outputs(op, inputs[0].shape[:-3], _capacity(op, None)).values())

    def encode(self, op: CornerSearch, inputs: Specs, outputs: Specs) -> Encoding:
        (image,) = inputs
        self._check_image(image)
        require_range(op.threshold, "threshold", 0, 255)
        _check_grid(op)
        outer, capacity = image.shape[:-3], _capacity(op, outputs[0])
        expected = _outputs(op, outer, capacity)
        require_outputs(outputs, expected)

        desc = descriptor.FeaturesDesc(
            images=math.prod(outer),
            width=image.shape[-2],
            height=image.shape[-3],
            capacity=capacity,
            threshold=op.threshold,
            encoding=wire_code(op.encoding),
            grid_columns=op.grid_columns or 0,
            grid_rows=op.grid_rows or 0,
            minimum_distance=op.minimum_distance,
        )
        desc.workspace.size = MAX_WORKERS * capacity * _CORNER_BYTES
        return Encoding(
            desc,
            [desc.image],
            [getattr(desc, port) for port in expected],
            desc.images * _worst_ns(op, desc.width * desc.height, capacity) / 1e9,
            workspace=desc.workspace,
        )

    def _check_image(self, image: TensorSpec) -> None:
        what = f"{self.parameters.__name__}'s image"
        require_contiguous_gray(image, "inputs[0]", what)
        least = 2 * self.border + 1
        for name, side in zip(("height", "width"), image.shape[-3:], strict=False):
            if not least <= side <= self.max_side:
                raise InvalidRequest(
                    "inputs[0].shape",
                    f"the {name} of {what} must be in {least}..{self.max_side}, got {side}",
                )


class FastContract(_CornerContract):
    name = "fast"
    opcode = 16
    parameters = Fast
    border, max_side = descriptor.FAST_BORDER, descriptor.FAST_MAX_SIDE


class FastBriefContract(_CornerContract):
    name = "fast_brief"
    opcode = 17
    parameters = FastBrief
    border, max_side = descriptor.BRIEF_BORDER, descriptor.BRIEF_MAX_SIDE


def _outputs(op: CornerSearch, outer: tuple[int, ...], capacity: int) -> dict[str, TensorSpec]:
    def int32(*shape: int) -> TensorSpec:
        return TensorSpec((*outer, *shape), DType.INT32)

    if op.encoding is FeatureEncoding.PACKED:
        specs, bits = {"features": int32(1 + 3 * capacity)}, int32(capacity, 8)
    else:
        specs = {"points": int32(capacity, 2), "scores": int32(capacity), "count": int32(1)}
        bits = TensorSpec((*outer, capacity, 32), DType.UINT8)
    return specs | {"descriptors": bits} if isinstance(op, FastBrief) else specs


def _capacity(op: CornerSearch, first_output: TensorSpec | None) -> int:
    if op.capacity is not None:
        require_range(op.capacity, "capacity", 1, descriptor.MAX_CAPACITY)
    if first_output is None:
        if op.capacity is None:
            raise InvalidRequest(
                "capacity", "is required, unless outputs= gives the number of points to hold"
            )
        return op.capacity
    held = _capacity_of(first_output.shape, op.encoding is FeatureEncoding.PACKED)
    require_capacity(op.capacity, held)
    return held


def _capacity_of(shape: tuple[int, ...], is_packed: bool) -> int:
    if is_packed:
        form = "features must be [..., 1 + 3K]"
        held = shape[-1] // 3 if shape and shape[-1] % 3 == 1 else 0
    else:
        form = "points must be [..., K, 2]"
        held = shape[-2] if len(shape) >= 2 and shape[-1] == 2 else 0
    if not 1 <= held <= descriptor.MAX_CAPACITY:
        raise InvalidRequest(
            "outputs[0].shape",
            f"{form} with a capacity K in 1..{descriptor.MAX_CAPACITY}, got {list(shape)}",
        )
    return held


def _check_grid(op: CornerSearch) -> None:
    require_range(op.minimum_distance, "minimum_distance", 0, _MAX_DISTANCE)
    if op.grid_columns is None and op.grid_rows is None:
        if op.minimum_distance:
            raise InvalidRequest(
                "minimum_distance",
                f"must be 0 without a grid, got {op.minimum_distance}; "
                "grid_columns=1, grid_rows=1 spaces the best corners of the whole image",
            )
        return
    for field, cells in (("grid_columns", op.grid_columns), ("grid_rows", op.grid_rows)):
        if cells is None:
            raise InvalidRequest(field, "a grid needs both grid_columns and grid_rows, got None")
        require_range(cells, field, 1, descriptor.MAX_GRID_SIDE)


def _worst_ns(op: CornerSearch, pixels: int, capacity: int) -> int:
    """For one image, as if every pixel were a corner that beats those before it in its cell.

    That can happen, because suppression keeps neighbours whose scores are equal.
    """
    per_pixel = _WORST_NS_PER_PIXEL + bool(op.grid_columns) * _WORST_NS_PER_GRID_PIXEL
    per_point = bool(op.minimum_distance) * _WORST_NS_PER_SPACED_POINT
    per_point += isinstance(op, FastBrief) * _WORST_NS_PER_DESCRIPTOR
    return (
        _WORST_NS_PER_IMAGE
        + pixels * per_pixel
        + capacity * _WORST_NS_PER_SLOT
        + min(capacity, pixels) * per_point
    )
