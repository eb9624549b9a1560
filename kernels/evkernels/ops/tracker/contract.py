"""Tracker: pyramidal Lucas-Kanade."""

import math
from ctypes import c_float, c_uint16, c_uint32
from dataclasses import dataclass

from evkernels.contract import Contract, Encoding, Operation, Specs
from evkernels.descriptor import Header, Span, Struct
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.layouts import Contiguous
from evkernels.operands.checks import (
    require_dtype,
    require_layout,
    require_outputs,
    require_range,
    require_spec,
)
from evkernels.operands.images import require_contiguous_gray
from evkernels.plan import Target
from evkernels.spec import TensorSpec

MIN_SIDE, MAX_SIDE = 7, 4096
MAX_CAPACITY = 65536
MAX_WINDOW_HALF, MAX_ITERATIONS, MAX_PYRAMID_LEVELS = 15, 1000, 4
MAX_ERROR = 255

_WORST_NS_PER_PIXEL, _WORST_NS_PER_ROW = 4, 200  # to build the next level from this one
_WORST_NS_PER_SAMPLE, _WORST_NS_PER_WINDOW_ROW, _WORST_NS_PER_ITERATION = 8, 110, 200
_ITERATIONS_PER_WINDOW = 5  # sampling a window and its gradients costs this many iterations


@dataclass(frozen=True, slots=True, kw_only=True)
class Tracker(Operation):
    """Follows points from one gray image to the next, by pyramidal Lucas-Kanade.

    It takes the images `previous` and `current`, the `points` to follow, their `count` and
    optionally their `status`. It gives the new `points` and `status`.

    Args:
        window_half: The window around a point has sides of `2 * window_half + 1` pixels. 1 to 15.
        max_iterations: The most steps that a point takes on each level. 1 to 1000.
        pyramid_levels: How many times the images are halved. 0 to 4, and 0 means no pyramid.
        error_threshold: A point is lost if its error is above this, from 0 to 255. The error is
            the mean absolute difference between the point's windows in the two images.
        min_eig_threshold: A point is lost unless its window's mean squared slope is above this in
            every direction, from 0 to 1. A slope of 255 gray levels per pixel counts as 1.
        require_convergence: Whether a point is lost if its last step was 0.03 pixels or more.
        publish_error: Whether to give each point's `error` as a third output.
    """

    window_half: int = 10
    max_iterations: int = 30
    pyramid_levels: int = 3
    error_threshold: float | None = None
    min_eig_threshold: float = 0.0
    require_convergence: bool = False
    publish_error: bool = False


class TrackerDesc(Struct):
    _fields_ = (
        ("header", Header),
        ("previous", Span),
        ("current", Span),
        ("seeds", Span),
        ("count", Span),
        ("prior_status", Span),
        ("points", Span),
        ("status", Span),
        ("errors", Span),
        ("workspace", Span),
        ("images", c_uint32),
        ("width", c_uint32),
        ("height", c_uint32),
        ("capacity", c_uint32),
        ("window_half", c_uint32),
        ("max_iterations", c_uint32),
        ("pyramid_levels", c_uint32),
        ("has_float_seeds", c_uint16),
        ("has_prior_status", c_uint16),
        ("error_threshold", c_float),
        ("min_eig_threshold", c_float),
        ("has_errors", c_uint32),
        ("requires_convergence", c_uint32),
    )


class TrackerContract(Contract[Tracker]):
    name = "tracker"
    opcode = 18
    abi_version = 2
    targets = (Target.EV74,)
    inputs = ("previous", "current", "points", "count")
    optional_ports = ("status",)
    parameters = Tracker

    def output_ports(self, op: Tracker) -> tuple[str, ...]:
        return tuple(_outputs(op, ()))

    def advice_on_inputs(self, op: Tracker) -> str:
        return "; a prior status goes by name, as status="

    def infer_outputs(self, op: Tracker, inputs: Specs) -> Specs:
        _check_inputs(inputs)
        return list(_outputs(op, inputs[2].shape[:-1]).values())

    def encode(self, op: Tracker, inputs: Specs, outputs: Specs) -> Encoding:
        require_range(op.window_half, "window_half", 1, MAX_WINDOW_HALF)
        require_range(op.max_iterations, "max_iterations", 1, MAX_ITERATIONS)
        require_range(op.pyramid_levels, "pyramid_levels", 0, MAX_PYRAMID_LEVELS)
        error_threshold = MAX_ERROR if op.error_threshold is None else op.error_threshold
        require_range(error_threshold, "error_threshold", 0, MAX_ERROR)
        require_range(op.min_eig_threshold, "min_eig_threshold", 0, 1)
        _check_inputs(inputs)
        require_outputs(outputs, _outputs(op, inputs[2].shape[:-1]))

        previous, _, seeds, _, *prior_status = inputs
        *outer, height, width, _ = previous.shape
        desc = TrackerDesc(
            images=math.prod(outer),
            width=width,
            height=height,
            capacity=seeds.shape[-2],
            window_half=op.window_half,
            max_iterations=op.max_iterations,
            pyramid_levels=op.pyramid_levels,
            has_float_seeds=seeds.dtype is DType.FLOAT32,
            has_prior_status=bool(prior_status),
            error_threshold=error_threshold,
            min_eig_threshold=op.min_eig_threshold,
            has_errors=op.publish_error,
            requires_convergence=op.require_convergence,
        )
        desc.workspace.size = 2 * desc.images * sum(map(math.prod, _level_shapes(desc)[1:]))
        spans = [desc.previous, desc.current, desc.seeds, desc.count, desc.prior_status]
        return Encoding(
            desc,
            spans[: len(inputs)],
            [desc.points, desc.status, desc.errors][: len(outputs)],
            _worst_ns(desc) / 1e9,
            workspace=desc.workspace if desc.workspace.size else None,
            advice_on_time="lower max_iterations, window_half or pyramid_levels, "
            "or give each job fewer images or a smaller K in points [..., K, 2]",
        )


def _outputs(op: Tracker, slots: tuple[int, ...]) -> dict[str, TensorSpec]:
    return {
        "points": TensorSpec((*slots, 2), DType.FLOAT32),
        "status": TensorSpec(slots, DType.INT32),
        **({"error": TensorSpec(slots, DType.FLOAT32)} if op.publish_error else {}),
    }


def _check_inputs(inputs: Specs) -> None:
    previous, current, seeds, count, *prior_status = inputs
    require_contiguous_gray(previous, "inputs[0]", "Tracker's previous image")
    require_contiguous_gray(current, "inputs[1]", "Tracker's current image")
    *outer, height, width, _ = previous.shape
    if not all(MIN_SIDE <= side <= MAX_SIDE for side in (height, width)):
        raise InvalidRequest(
            "inputs[0].shape",
            f"Tracker's H and W must be in {MIN_SIDE}..{MAX_SIDE}, got {height} and {width}",
        )
    require_spec(current, "inputs[1]", "Tracker's current image, like the previous,", previous)
    _check_seeds(seeds, outer)
    require_spec(count, "inputs[3]", "Tracker's count", TensorSpec((*outer, 1), DType.INT32))
    for status in prior_status:
        expected = TensorSpec(seeds.shape[:-1], DType.INT32)
        require_spec(status, "inputs[4]", "Tracker's prior status", expected)


def _check_seeds(seeds: TensorSpec, outer: list[int]) -> None:
    require_dtype(seeds, "inputs[2]", "Tracker's points", (DType.INT32, DType.FLOAT32))
    require_layout(seeds, "inputs[2]", "Tracker's points", (Contiguous,))
    shape = list(seeds.shape)
    if len(shape) < 2 or shape != [*outer, shape[-2], 2] or not 1 <= shape[-2] <= MAX_CAPACITY:
        expected = ", ".join(map(str, [*outer, "K", 2]))
        raise InvalidRequest(
            "inputs[2].shape",
            f"Tracker's points must be [{expected}] with K in 1..{MAX_CAPACITY}, got {shape}",
        )


def _level_shapes(desc: TrackerDesc) -> list[tuple[int, int]]:
    scales = (2**level for level in range(desc.pyramid_levels + 1))
    return [(math.ceil(desc.height / scale), math.ceil(desc.width / scale)) for scale in scales]


def _worst_ns(desc: TrackerDesc) -> int:
    """Assumes K points that never converge, each in a window that crosses an edge."""
    shapes, side = _level_shapes(desc), 2 * desc.window_half + 2
    pyramid = sum(h * (_WORST_NS_PER_ROW + w * _WORST_NS_PER_PIXEL) for h, w in shapes[:-1])
    window_row = _WORST_NS_PER_WINDOW_ROW + side * _WORST_NS_PER_SAMPLE
    iterations = len(shapes) * (desc.max_iterations + _ITERATIONS_PER_WINDOW)
    if desc.has_errors or desc.error_threshold < MAX_ERROR:
        iterations += _ITERATIONS_PER_WINDOW
    point = iterations * (_WORST_NS_PER_ITERATION + side * window_row)
    return int(desc.images * (2 * pyramid + desc.capacity * point))
