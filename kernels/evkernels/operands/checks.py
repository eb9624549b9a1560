"""Checks that raise InvalidRequest, for every contract.

`field` is where the fault lies in the request, and `what` is how the message names it.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from ctypes import c_float

from evkernels.contract import Specs
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.spec import TensorSpec, layout_name

_NEAREST = (DType.INT32, DType.UINT32, DType.FLOAT32, DType.UINT16, DType.UINT8, DType.INT8)


def require_dtype(spec: TensorSpec, field: str, what: str, dtypes: Collection[DType]) -> None:
    if spec.dtype not in dtypes:
        rule = f"{what} must be {either(dtypes)}, got {spec.dtype}"
        if spec.dtype in (DType.INT64, DType.BOOL):  # NumPy gives them unasked
            nearest = next((each for each in _NEAREST if each in dtypes), None)
            rule += f"; use .astype(np.{nearest}) if the values fit" if nearest else ""
        raise InvalidRequest(f"{field}.dtype", rule)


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
    """For a port whose spec follows from the rest of the request."""
    for part in ("dtype", "shape", "layout"):
        if getattr(spec, part) != getattr(expected, part):
            raise InvalidRequest(
                f"{field}.{part}", f"{what} must be contiguous {expected}, got {spec}"
            )


def require_outputs(outputs: Specs, expected: Mapping[str, TensorSpec], context: str = "") -> None:
    """`expected` has each port's spec, in order. `context` starts the message."""
    for index, (port, spec) in enumerate(expected.items()):
        require_spec(outputs[index], f"outputs[{index}]", context + port, spec)


def require_capacity(capacity: int | None, held: int) -> None:
    """The parameter `capacity`, if it is given, must agree with the first output."""
    if capacity not in (None, held):
        raise InvalidRequest(
            "capacity", f"must equal the {held} points that outputs[0] holds, got {capacity}"
        )


def require_range(value: float, field: str, least: int, greatest: int) -> None:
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
