"""Admits a ValueHistogram request, encodes its descriptor and bounds its time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evkernels.contract import Contract, Encoding, Specs
from evkernels.descriptor import MAX_WORKERS
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.layouts import Contiguous
from evkernels.operands.checks import (
    finite_float32,
    require_dtype,
    require_layout,
    require_range,
    require_spec,
)
from evkernels.operands.columns import describe_columns, worst_reading_ns
from evkernels.ops.value_histogram import descriptor
from evkernels.ops.value_histogram.descriptor import BoundsSource
from evkernels.ops.value_histogram.parameters import ValueHistogram
from evkernels.pacing import paced
from evkernels.plan import Target
from evkernels.ports import Inputs
from evkernels.spec import TensorSpec, byte_strides

_WORST_NS_PER_ROW, _WORST_NS_PER_EXTENT_ROW = 30, 10
_WORST_NS_PER_PROBE, _WORST_NS_PER_FAR_PROBE, _WORST_NS_PER_MISS = 10, 40, 200
_MAX_NEAR_BINS = 2048  # whose edges stay in the first-level cache
_WORST_NS_PER_BIN, _WORST_NS_PER_LOCAL_EDGE = 20, 200


@dataclass(frozen=True, slots=True)
class Bounds:
    """The domain or the edges of the bins, and where the firmware finds them."""

    source: BoundsSource
    literals: Sequence[float] = ()  # each is a value of the column's dtype
    edges: int | None = None  # how many; None for a domain


class ValueHistogramContract(Contract[ValueHistogram]):
    name = "value_histogram"
    opcode = 13
    abi_version = 1
    targets = (Target.EV74,)
    inputs = ("values",)
    outputs = ("counts",)
    optional_ports = ("mask", "domain", "edges")
    chunked_ports = ("values", "mask")
    parameters = ValueHistogram

    def infer_outputs(self, op: ValueHistogram, inputs: Inputs) -> Specs:
        describe_columns(inputs, "ValueHistogram")  # the bounds are read in the values' dtype
        return [TensorSpec((_count_bins(op, _admit_bounds(op, inputs), None),), DType.UINT32)]

    def encode(self, op: ValueHistogram, inputs: Inputs, outputs: Specs) -> Encoding:
        columns, (counts,) = describe_columns(inputs, "ValueHistogram"), outputs
        bounds = _admit_bounds(op, inputs)
        bins = _count_bins(op, bounds, counts)
        require_spec(counts, "outputs[0]", "counts", TensorSpec((bins,), DType.UINT32))

        desc = descriptor.ValueHistogramDesc(source=bounds.source, bins=bins, columns=columns)
        literals = np.array(bounds.literals, inputs[0].dtype.numpy).view(np.uint32)
        desc.literals[: len(literals)] = literals.tolist()
        if bins <= descriptor.MAX_LOCAL_BINS:
            desc.workspace.size = (MAX_WORKERS - 1) * counts.nbytes
        extensions = [self.name]
        if bounds.source is BoundsSource.AUTO_DOMAIN and _has_strided_values(inputs):
            extensions.append("strided_auto_domain")
        is_on_port = bounds.source in (BoundsSource.PORT_DOMAIN, BoundsSource.PORT_EDGES)
        return Encoding(
            desc,
            [desc.bounds] if is_on_port else [],
            [desc.counts],
            _worst_ns(inputs, bounds, columns.rows, bins) / 1e9,
            workspace=desc.workspace if desc.workspace.size else None,
            extensions=tuple(extensions),
            columns=desc.columns,
        )


def _admit_bounds(op: ValueHistogram, inputs: Inputs) -> Bounds:
    _require_domain_or_edges(op, inputs)
    dtype = inputs[0].dtype
    if op.edges is not None:
        return Bounds(BoundsSource.LITERAL_EDGES, _literal_edges(op.edges, dtype), len(op.edges))
    if isinstance(op.domain, tuple):
        return Bounds(BoundsSource.LITERAL_DOMAIN, _literal_domain(op.domain, dtype))
    if op.domain is not None:
        return Bounds(BoundsSource.AUTO_DOMAIN)
    spec, field = inputs[-1], f"inputs[{len(inputs) - 1}]"
    if inputs.ports[-1] == "domain":
        require_spec(spec, field, f"the domain of {dtype} values", TensorSpec((2,), dtype))
        return Bounds(BoundsSource.PORT_DOMAIN)
    require_dtype(spec, field, f"the edges of {dtype} values", [dtype])
    require_layout(spec, field, "the edges", (Contiguous,))
    if len(spec.shape) != 1 or spec.shape[0] < 2:
        raise InvalidRequest(
            f"{field}.shape", f"the edges must have one axis of 2 or more, got {list(spec.shape)}"
        )
    return Bounds(BoundsSource.PORT_EDGES, edges=spec.shape[0])


def _require_domain_or_edges(op: ValueHistogram, inputs: Inputs) -> None:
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
    if not 2 <= len(edges) <= descriptor.MAX_LITERAL_EDGES:
        advice = (
            "; pass more on the port edges" if len(edges) > descriptor.MAX_LITERAL_EDGES else ""
        )
        raise InvalidRequest(
            "edges",
            f"must have 2..{descriptor.MAX_LITERAL_EDGES} entries, got {len(edges)}{advice}",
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


def _count_bins(op: ValueHistogram, bounds: Bounds, counts: TensorSpec | None) -> int:
    if op.bins is not None:
        require_range(op.bins, "bins", 1, descriptor.MAX_BINS)
        if bounds.edges not in (None, op.bins + 1):
            raise InvalidRequest(
                "edges", f"must number one more than the {op.bins} bins, got {bounds.edges}"
            )
        return op.bins
    if bounds.edges:
        return bounds.edges - 1
    if counts is None:
        raise InvalidRequest("bins", "is required with a domain, unless outputs= gives the counts")
    if len(counts.shape) != 1 or not counts.shape[0]:
        raise InvalidRequest(
            "outputs[0].shape", f"counts must have one axis of 1 or more, got {list(counts.shape)}"
        )
    return counts.shape[0]


def _has_strided_values(inputs: Inputs) -> bool:
    chunks = (inputs[index] for index in paced(inputs.indices("values")))
    return any(
        spec.shape[0] > 1 and byte_strides(spec)[0] != spec.dtype.itemsize for spec in chunks
    )


def _worst_ns(inputs: Inputs, bounds: Bounds, rows: int, bins: int) -> int:
    """Assumes that every edge must be searched for, and that all but scratch misses the cache."""
    is_local = bins <= descriptor.MAX_LOCAL_BINS
    passes, per_row, per_bin = 1, _WORST_NS_PER_ROW, _WORST_NS_PER_BIN
    if bounds.source is BoundsSource.AUTO_DOMAIN:
        passes, per_row = 2, per_row + _WORST_NS_PER_EXTENT_ROW
    if bounds.edges:
        per_probe = _WORST_NS_PER_PROBE if bins <= _MAX_NEAR_BINS else _WORST_NS_PER_FAR_PROBE
        per_row += bins.bit_length() * (per_probe if is_local else _WORST_NS_PER_MISS)
        per_bin += is_local * _WORST_NS_PER_LOCAL_EDGE
    if is_local:
        per_bin *= MAX_WORKERS
    else:
        per_row += _WORST_NS_PER_MISS
    return passes * worst_reading_ns(inputs) + rows * per_row + bins * per_bin
