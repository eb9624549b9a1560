"""A network's outputs, as BoxDecode and SuperPoint read them. Mirrors firmware/common/head."""

from collections.abc import Sequence
from ctypes import c_float, c_int32, c_uint32
from dataclasses import dataclass
from enum import StrEnum

from evkernels.descriptor import Struct
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.layouts import Contiguous, MlaCBlocked, MlaLayout, MlaTiled, Strided
from evkernels.operands import tensors
from evkernels.operands.checks import positive_float32, require_dtype, require_layout, require_range
from evkernels.spec import TensorSpec, byte_strides, require_distinct_elements
from evkernels.values import Value

_DTYPES = (DType.INT8, DType.BFLOAT16, DType.FLOAT32)
_COARSEST_SCALE = 2


class HeadRole(StrEnum):
    """What a head holds.

    Attributes:
        BOXES: Each anchor's box, encoded as the profile says.
        SCORES: Each anchor's score for each class.
        OBJECTNESS: Each anchor's score for holding any object.
        PREDICTIONS: Boxes and scores in one tensor.
        SIZE: CenterNet's widths and heights.
        OFFSET: CenterNet's offsets of the centres.
        POSE: The x, y and visibility of 17 keypoints.
        MASK_COEFFICIENTS: Each anchor's 32 weights for the mask basis.
        MASK_BASIS: The 32 images whose weighted sum is a mask.
        LOGITS: SuperPoint's scores, before softmax.
        DESCRIPTORS: SuperPoint's descriptor for each cell.
    """

    BOXES = "boxes"
    SCORES = "scores"
    OBJECTNESS = "objectness"
    PREDICTIONS = "predictions"
    SIZE = "size"
    OFFSET = "offset"
    POSE = "pose"
    MASK_COEFFICIENTS = "mask_coefficients"
    MASK_BASIS = "mask_basis"
    LOGITS = "logits"
    DESCRIPTORS = "descriptors"


@dataclass(frozen=True, slots=True)
class Head(Value):
    """Says what one input of BoxDecode or SuperPoint holds.

    Args:
        role: What the values mean.
        level: Which of the model's grids the head belongs to. 0 is the finest.
        scale: An int8 code stands for `(code - zero_point) * scale`. It is positive and finite,
            required for int8, and refused for any other dtype.
        zero_point: Any int32 for an int8 head, and 0 for any other.
    """

    role: HeadRole | str
    level: int = 0
    scale: float | None = None
    zero_point: int = 0


class HeadTensor(Struct):
    _fields_ = (
        ("tensor", tensors.Tensor),
        ("height", c_uint32),
        ("width", c_uint32),
        ("channels", c_uint32),
        ("scale", c_float),
        ("zero_point", c_int32),
        ("reserved", c_uint32),
    )


def is_one_image(shape: Sequence[int]) -> bool:
    return len(shape) >= 3 and set(shape[:-3]) <= {1} and all(shape)


def describe_head(spec: TensorSpec, head: Head, index: int) -> HeadTensor:
    """Admits `inputs[index]`, whose entry in `heads` is `head`. Its shape is one image's."""
    field, what = f"inputs[{index}]", f"the {head.role} head"
    require_dtype(spec, field, what, _DTYPES)
    require_layout(spec, field, what, (Contiguous, Strided, MlaCBlocked, MlaTiled))
    height, width, channels = spec.shape[-3:]
    scale = _scale(spec, head, f"heads[{index}]")
    if head.role is HeadRole.LOGITS:
        require_fine_scale(head, index)
    tensor = tensors.describe(spec, _axis_map(spec, field, what))
    return HeadTensor(tensor, height, width, channels, scale, head.zero_point)


def require_fine_scale(head: Head, index: int, coarsest: float = _COARSEST_SCALE) -> None:
    """Refuses a scale too coarse for logits, probabilities or offsets: it is likely inverted."""
    if head.scale and head.scale > coarsest:
        advice = f"The vendor's dq_scale divides, so give its reciprocal, {1 / head.scale:.6g}"
        if head.role is HeadRole.PREDICTIONS:
            advice += ". If boxes in pixels set the scale, quantize them apart from the scores"
        raise InvalidRequest(
            f"heads[{index}].scale",
            f"multiplies each code, and must be at most {coarsest} for the {head.role} "
            f"head; got {head.scale}. {advice}",
        )


def _axis_map(spec: TensorSpec, field: str, what: str) -> tensors.AxisMap:
    rank = len(spec.shape)
    axis_map = (*[None] * (tensors.AXES - rank), *range(rank))
    if isinstance(spec.layout, MlaLayout):
        tiled = tensors.tiled_axis_map(spec)
        if tiled[-3:] != axis_map[-3:]:
            raise InvalidRequest(
                f"{field}.layout", f"{what} must be tiled over its H, W and C, got {spec.layout}"
            )
        return tiled
    require_distinct_elements(spec, field)
    if spec.shape[-1] > 1 and (stride := byte_strides(spec)[-1]) != spec.dtype.itemsize:
        raise InvalidRequest(
            f"{field}.layout",
            f"the channels of {what} must be adjacent, got a stride of {stride} bytes",
        )
    return axis_map


def _scale(spec: TensorSpec, head: Head, field: str) -> float:
    if spec.dtype is not DType.INT8:
        for name, unset in (("scale", None), ("zero_point", 0)):
            if (value := getattr(head, name)) != unset:
                raise InvalidRequest(
                    f"{field}.{name}",
                    f"only int8 heads are quantized; got {value} for {spec.dtype}",
                )
        return 0
    if head.scale is None:
        raise InvalidRequest(
            f"{field}.scale",
            f'an int8 head needs one, as in Head("{head.role}", scale=0.1); got none',
        )
    require_range(head.zero_point, f"{field}.zero_point", -(2**31), 2**31 - 1)
    return positive_float32(head.scale, f"{field}.scale")
