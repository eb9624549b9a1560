"""Admits a request's domain or edges, wherever they come from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.layouts import Contiguous
from evkernels.ops.rules import finite_float32, require_dtype, require_layout, require_spec
from evkernels.ops.value_histogram.descriptor import MAX_LITERAL_EDGES, Source
from evkernels.ops.value_histogram.parameters import ValueHistogram
from evkernels.ports import Inputs
from evkernels.spec import TensorSpec


@dataclass(frozen=True, slots=True)
class Bounds:
    source: Source
    literals: Sequence[float] = ()  # each is a value of the column's dtype
    edges: int | None = None  # how many; None for a domain


def admit_bounds(op: ValueHistogram, inputs: Inputs) -> Bounds:
    _require_one(op, inputs)
    dtype = inputs[0].dtype
    if op.edges is not None:
        return Bounds(Source.LITERAL_EDGES, _literal_edges(op.edges, dtype), len(op.edges))
    if isinstance(op.domain, tuple):
        return Bounds(Source.LITERAL_DOMAIN, _literal_domain(op.domain, dtype))
    if op.domain is not None:
        return Bounds(Source.AUTO_DOMAIN)
    spec, field = inputs[-1], f"inputs[{len(inputs) - 1}]"
    if inputs.ports[-1] == "domain":
        require_spec(spec, field, f"the domain of {dtype} values", TensorSpec((2,), dtype))
        return Bounds(Source.PORT_DOMAIN)
    require_dtype(spec, field, f"the edges of {dtype} values", [dtype])
    require_layout(spec, field, "the edges", (Contiguous,))
    if len(spec.shape) != 1 or spec.shape[0] < 2:
        raise InvalidRequest(
            f"{field}.shape", f"the edges must have one axis of 2 or more, got {list(spec.shape)}"
        )
    return Bounds(Source.PORT_EDGES, edges=spec.shape[0])


def _require_one(op: ValueHistogram, inputs: Inputs) -> None:
    names = ("domain", "edges")
    given = [(name, "parameter") for name in names if getattr(op, name) is not None]
    given += [(name, "port") for name in names if inputs.indices(name)]
    if len(given) != 1:
        got = " and ".join(f"the {kind} {name}" for name, kind in given) or "neither"
        raise InvalidRequest(
            given[1][0] if given else "domain",
            f"ValueHistogram takes either a domain or edges, as a parameter or a port; got {got}",
        )


def _literal_domain(domain: Sequence[float], dtype: DType) -> list[float]:
    low, high = bounds = _as_dtype(domain, "domain", dtype)
    if high < low:
        raise InvalidRequest(
            "domain", f"must be (low, high) with low <= high, got ({domain[0]}, {domain[1]})"
        )
    return bounds


def _literal_edges(edges: Sequence[float], dtype: DType) -> list[float]:
    if not 2 <= len(edges) <= MAX_LITERAL_EDGES:
        advice = "; pass more on the port edges" if len(edges) > MAX_LITERAL_EDGES else ""
        raise InvalidRequest(
            "edges", f"must have 2..{MAX_LITERAL_EDGES} entries, got {len(edges)}{advice}"
        )
    bounds = _as_dtype(edges, "edges", dtype)
    for index in range(1, len(bounds)):
        if bounds[index] <= bounds[index - 1]:
            before, edge = edges[index - 1], edges[index]
            lost = ", which is the same float32" if edge > before else ""
            raise InvalidRequest(
                f"edges[{index}]", f"must exceed the edge before it, {before}, got {edge}{lost}"
            )
    return bounds


def _as_dtype(values: Sequence[float], field: str, dtype: DType) -> list[float]:
    if dtype is DType.FLOAT32:
        return [finite_float32(value, f"{field}[{index}]") for index, value in enumerate(values)]
    limits = np.iinfo(dtype.numpy)
    least, greatest = limits.min, limits.max
    for index, value in enumerate(values):
        if not (value.is_integer() and least <= value <= greatest):
            raise InvalidRequest(
                f"{field}[{index}]",
                f"must be a whole number in {least}..{greatest} for {dtype} values, got {value}",
            )
    return list(values)
