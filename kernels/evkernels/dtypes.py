"""Element types."""

from enum import StrEnum
from typing import Any

import ml_dtypes
import numpy as np


class DType(StrEnum):
    UINT8 = "uint8"
    INT8 = "int8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    INT32 = "int32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    FLOAT32 = "float32"

    @classmethod
    def _missing_(cls, value: object) -> "DType | None":
        """Accepts NumPy's dtypes and scalar types too."""
        if isinstance(value, type) and issubclass(value, np.generic):
            value = np.dtype(value)
        return _FROM_NUMPY.get(value) if isinstance(value, np.dtype) else None

    @property
    def numpy(self) -> np.dtype[Any]:
        return _TO_NUMPY[self]

    @property
    def itemsize(self) -> int:
        return _TO_NUMPY[self].itemsize


_TO_NUMPY: dict[DType, np.dtype[Any]] = {
    dtype: np.dtype(ml_dtypes.bfloat16 if dtype is DType.BFLOAT16 else dtype.value)
    for dtype in DType
}
_FROM_NUMPY = {numpy: dtype for dtype, numpy in _TO_NUMPY.items()}
