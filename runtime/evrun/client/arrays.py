"""Takes other libraries' arrays as NumPy's. Only their values reach a kernel, so one that means
more than its values is refused."""

import inspect
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evkernels.dtypes import DType
from evkernels.errors import shown
from evrun.errors import InvalidRequest

_IMAGE_MODES = ("L", "LA", "RGB", "RGBA", "I", "I;16", "I;16B", "F")  # whose samples are levels
_EXIF_ORIENTATION, _TURNED = 0x0112, range(2, 9)
_NUMPYS = np.ndarray.__array_function__


def plain_array(value: Any, field: str) -> NDArray[Any]:
    """Returns the values as a NumPy array, which is a view if the library allows one."""
    has_dlpack = hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray)
    has_array = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    if not (has_dlpack or has_array):
        raise InvalidRequest(
            field,
            f"must be an array or a tensor, got {type(value).__name__}; use np.array(x, dtype) "
            "for a list, or x.toarray() for a sparse matrix",
        )
    is_converted = not (has_dlpack or isinstance(value, np.ndarray | np.generic))
    try:
        require_only_values(value, field)
        if is_converted:
            require_only_values(getattr(value, "data", None), field)  # what xarray wraps
        # Try both: only DLPack refuses Arrow's nulls, and only NumPy refuses a lazy negation.
        if has_dlpack:
            array = np.from_dlpack(value)
        if has_array:
            array = np.asanyarray(value)
    except (BufferError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidRequest(
            field,
            f"NumPy cannot read this {type(value).__name__} ({error}); give dense, real values on "
            "the CPU with none missing, as from detach(), to_dense(), dequantize() or drop_null()",
        ) from None
    require_only_values(array, field)
    if is_converted and array.dtype.kind == "f" and np.isnan(array).any():
        raise InvalidRequest(
            field,
            f"this {type(value).__name__} has missing values or NaN, which NumPy cannot tell "
            "apart; drop or fill them first, or give np.asarray(x) to have them as NaN",
        )
    return np.asarray(array)


def require_only_values(value: Any, field: str) -> None:
    if type(value) is not np.ndarray and (more := _more_than_values(value)):
        raise InvalidRequest(field, f"this {type(value).__name__} {more}")


def _more_than_values(value: Any) -> str | None:
    """Says what it carries besides its values, and what to give instead. None if nothing."""
    mask = getattr(value, "mask", None)
    if isinstance(mask, np.ndarray | np.bool) and mask.dtype == bool and mask.any():
        rest = "x.compressed()" if hasattr(value, "compressed") else "np.asarray(x)[~x.mask]"
        return (
            f"hides {np.count_nonzero(mask)} of its values; give {rest} to leave them out, or "
            "x.filled(value) to replace them"
        )
    for name in ("unit", "units"):
        # pandas and xarray pass their columns and labels off as attributes.
        unit = getattr(value, name, None)
        if unit is not None and inspect.getattr_static(value, name, None) is not None:
            return (
                f"has a unit, {shown(str(unit))}; convert it to the unit of the operation's "
                "parameters, and give the bare numbers"
            )
    if hasattr(value, "getexif"):
        return _more_than_pixels(value)
    kind = type(value)
    is_dlpack = hasattr(kind, "__dlpack__") and not isinstance(value, np.ndarray)
    if getattr(kind, "__array_function__", _NUMPYS) is not _NUMPYS and not is_dlpack:
        return (
            "gives NumPy's functions a meaning of its own; give np.asarray(x) if its bare values "
            "are all that it means"
        )
    return None


def _more_than_pixels(image: Any) -> str | None:
    image.load()  # Pillow turns a TIFF itself, and then drops its tag
    if image.mode not in _IMAGE_MODES:
        return f'has mode {image.mode}; give ImageOps.exif_transpose(x).convert("RGB"), or "L"'
    if image.getexif().get(_EXIF_ORIENTATION) in _TURNED:
        return "is stored turned or mirrored; give ImageOps.exif_transpose(x)"
    return None


def advice_on_dtype(dtype: np.dtype[Any]) -> str:
    """Says how to convert an array whose dtype no operation takes."""
    if not dtype.isnative and dtype.name in tuple(DType):
        return f".astype(np.{dtype.name}), which has this host's byte order"
    if dtype.names:
        return f"one of its fields, as in x[{shown(dtype.names[0])}]"
    return _ADVICE.get(dtype.kind, "an array of numbers, with none missing")


_FOR_INTEGERS = (
    ".astype(np.int32) or np.uint32 if the values fit; np.uint8 for pixels, np.uint16 for disparity"
)
_ADVICE = {
    "i": _FOR_INTEGERS,
    "u": _FOR_INTEGERS,
    "f": ".astype(np.float32), or for pixels np.uint8 after scaling to 0..255",
    "V": ".astype(np.float32)",  # the small floats of ml_dtypes
    "c": "abs(x), x.real or x.imag, as np.float32",
    "m": '(x / np.timedelta64(1, "s")).astype(np.float32) for seconds',
    "M": '((x - start) / np.timedelta64(1, "s")).astype(np.float32) for seconds since a start',
}
