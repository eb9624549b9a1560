"""Element types."""

from enum import StrEnum
from typing import Any

import numpy as np


class DType(StrEnum):
    """The type of a tensor's elements, which are stored little-endian.

    The members are `uint8`, `int8`, `uint16`, `uint32`, `int32`, `bfloat16`, `float16` and
    `float32`, and for models' ports `int64` and `bool`. Wherever one is expected, its name as a
    string or its NumPy dtype also works.
    """

    UINT8 = "uint8"
    INT8 = "int8"
    UINT16 = "uint16"
    UINT32 = "uint32"
    INT32 = "int32"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    FLOAT32 = "float32"
    INT64 = "int64"
    BOOL = "bool"

    @classmethod
    def _missing_(cls, value: object) -> "DType | None":
        """Accepts NumPy's dtypes and scalar types too."""
        if isinstance(value, type) and issubclass(value, np.generic):
            value = np.dtype(value)
        if not isinstance(value, np.dtype):
            return None
        is_bfloat16 = value.type.__name__ == "bfloat16" and value == cls.BFLOAT16.numpy
        return cls.BFLOAT16 if is_bfloat16 else _FROM_NUMPY.get(value)

    @property
    def numpy(self) -> np.dtype[Any]:
        """The equivalent NumPy dtype. For `bfloat16` it comes from ml_dtypes."""
        if self is not DType.BFLOAT16:
            return _TO_NUMPY[self]
        import ml_dtypes  # late, because loading it can take seconds

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16

    @property
    def itemsize(self) -> int:
        """The size of one element, in bytes."""
        return 2 if self is DType.BFLOAT16 else _TO_NUMPY[self].itemsize


_TO_NUMPY = {dtype: np.dtype(dtype.value) for dtype in DType if dtype is not DType.BFLOAT16}
_FROM_NUMPY = {numpy: dtype for dtype, numpy in _TO_NUMPY.items()}
