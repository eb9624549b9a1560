"""Refusals that several operations share. `field` is the port or the parameter."""

import math
from collections.abc import Callable, Collection, Iterable
from ctypes import c_float

from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.spec import TensorSpec, layout_name


def require_dtype(spec: TensorSpec, field: str, what: str, dtypes: Collection[DType]) -> None:
    if spec.dtype not in dtypes:
        raise InvalidRequest(f"{field}.dtype", f"{what} must be {either(dtypes)}, got {spec.dtype}")


def require_layout(
    spec: TensorSpec,
    field: str,
    what: str,
    layouts: tuple[type, ...],
    advice: Callable[[TensorSpec], str] = lambda spec: "",
) -> None:
    if not isinstance(spec.layout, layouts):
        names = either(layout.__name__ for layout in layouts)
        raise InvalidRequest(
            f"{field}.layout", f"{what} must be {names}, got {layout_name(spec)}{advice(spec)}"
        )


def require_spec(spec: TensorSpec, field: str, what: str, expected: TensorSpec) -> None:
    """For a port that the rest of the request determines."""
    for part in ("dtype", "shape", "layout"):
        if getattr(spec, part) != getattr(expected, part):
            raise InvalidRequest(
                f"{field}.{part}", f"{what} must be contiguous {expected}, got {spec}"
            )


def require_range(value: int, field: str, least: int, greatest: int) -> None:
    if not least <= value <= greatest:
        raise InvalidRequest(field, f"must be in {least}..{greatest}, got {value}")


def finite_float32(value: float, field: str) -> float:
    rounded = c_float(value).value
    if not math.isfinite(rounded):
        raise InvalidRequest(field, f"must be finite as a float32, got {value}")
    return rounded


def positive_float32(value: float, field: str) -> float:
    rounded = c_float(value).value
    if not 0 < rounded < math.inf:
        lost = f", which rounds to {rounded}" if 0 < value < math.inf else ""
        raise InvalidRequest(field, f"must be positive and finite as a float32, got {value}{lost}")
    return rounded


def either(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last
