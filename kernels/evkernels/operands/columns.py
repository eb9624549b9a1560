"""Admits the ports `values` and `mask`, for every operation on columns."""

from collections.abc import Collection

from evkernels.chunks import Columns
from evkernels.descriptor import CACHE_LINE
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest, Unsupported
from evkernels.layouts import Contiguous, Strided
from evkernels.operands.checks import require_dtype, require_layout
from evkernels.pacing import paced
from evkernels.ports import Inputs
from evkernels.spec import byte_strides, require_distinct_elements

TYPES = (DType.UINT32, DType.INT32, DType.FLOAT32)  # by wire value
MAX_ROWS = 2**32 - 1

_WORST_NS_PER_JOB, _WORST_NS_PER_CHUNK = 20_000, 2000
_WORST_NS_PER_BYTE, _WORST_NS_PER_FAR_ROW = 1, 200  # far rows each miss the cache and the TLB


def describe_columns(inputs: Inputs, title: str, dtypes: Collection[DType] = TYPES) -> Columns:
    values, mask = inputs.indices("values"), inputs.indices("mask")
    dtype = inputs[values[0]].dtype
    require_dtype(inputs[values[0]], f"inputs[{values[0]}]", f"{title}'s values", dtypes)
    rows = _count_rows(inputs, values, f"{title}'s values", dtype)
    if rows > MAX_ROWS:
        raise Unsupported("values", f"has {rows} rows; a 32-bit device counts {MAX_ROWS}")
    if mask and (length := _count_rows(inputs, mask, f"{title}'s mask", DType.UINT32)) != rows:
        raise InvalidRequest("mask", f"must have the {rows} rows of the values, got {length}")
    return Columns(
        type=TYPES.index(dtype), rows=rows, value_chunks=len(values), mask_chunks=len(mask)
    )


def worst_reading_ns(inputs: Inputs) -> int:
    """The worst time of one pass over the values and the mask, without the arithmetic."""
    total = _WORST_NS_PER_JOB
    for index in paced((*inputs.indices("values"), *inputs.indices("mask"))):
        (rows,), (stride,) = inputs[index].shape, byte_strides(inputs[index])
        per_row = stride * _WORST_NS_PER_BYTE if stride <= CACHE_LINE else _WORST_NS_PER_FAR_ROW
        total += _WORST_NS_PER_CHUNK + rows * per_row
    return total


def _count_rows(inputs: Inputs, chunks: range, what: str, dtype: DType) -> int:
    rows = 0
    for index in paced(chunks):
        spec, field = inputs[index], f"inputs[{index}]"
        require_dtype(spec, field, what if index == chunks[0] else f"each chunk of {what}", [dtype])
        if len(spec.shape) != 1:
            raise InvalidRequest(
                f"{field}.shape", f"{what} must have one axis, got {list(spec.shape)}"
            )
        require_layout(spec, field, what, (Contiguous, Strided))
        require_distinct_elements(spec, field)
        rows += spec.shape[0]
    return rows
