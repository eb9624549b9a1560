"""Checks images of uint8 pixels. A refusal suggests the likely fix."""

from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.layouts import Contiguous
from evkernels.operands.checks import require_layout
from evkernels.spec import TensorSpec


def require_pixels(spec: TensorSpec, field: str, what: str, channels: int) -> None:
    """Requires uint8 [..., H, W, channels], with no empty axis."""
    shape = spec.shape
    if spec.dtype is not DType.UINT8:
        raise InvalidRequest(
            f"{field}.dtype",
            f"{what} must be uint8, got {spec.dtype}; scale to 0..255, then use .astype(np.uint8)",
        )
    if len(shape) < 3 or shape[-1] != channels:
        fix = _shape_fix(shape, channels)
        raise InvalidRequest(
            f"{field}.shape", f"{what} must be [..., H, W, {channels}], got {list(shape)}{fix}"
        )
    if not all(shape):
        raise InvalidRequest(f"{field}.shape", f"every extent must be positive, got {list(shape)}")


def require_contiguous_gray(spec: TensorSpec, field: str, what: str) -> None:
    require_pixels(spec, field, what, channels=1)
    advice = "; pass np.asarray(tensor) to have it packed"
    require_layout(spec, field, what, (Contiguous,), lambda _: advice)


def _shape_fix(shape: tuple[int, ...], channels: int) -> str:
    if len(shape) == 2:
        if channels == 2:
            return "; give interleaved chroma its axis with .reshape(rows, -1, 2)"
        gray = "" if channels == 1 else " and describe it as gray"
        return f"; add the channel axis with [..., None]{gray}"
    if len(shape) < 3:
        return ""
    if shape[-3] == channels:
        return "; if this is CHW, use np.moveaxis(array, -3, -1)"
    if channels == 1 and shape[-1] in (3, 4):
        return "; colour is never converted silently, so convert it to gray or pick one channel"
    if (channels, shape[-1]) == (3, 4):
        return "; drop the alpha channel with [..., :3]"
    if (channels, shape[-1]) == (3, 1):
        return "; if it has one channel, describe it as gray"
    if channels == 1:
        return "; if these are gray planes, add the channel axis with [..., None]"
    return ""
