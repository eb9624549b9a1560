"""The nine transforms as the manual gives them, and one request with its expected result."""

from dataclasses import dataclass, field

import numpy as np

from evrun import Contiguous, TensorSpec, ops
from reference.storage import stored_bytes
from reference.transforms import convert
from tests.support.tensors import stored

_FLOATS = ("float32", "bfloat16", "float16")
_QUANTS = [(dtype, "int8") for dtype in _FLOATS]
_DEQUANTS = [("int8", "float32"), ("int8", "bfloat16")]
_COPIES = [("int8", "int8"), ("bfloat16", "bfloat16")]
DTYPE_PAIRS = {
    "Cast": [("float32", "bfloat16"), ("bfloat16", "float32")],
    "Quant": _QUANTS,
    "Dequant": _DEQUANTS,
    "Tess": _COPIES,
    "Detess": _COPIES,
    "CastTess": [(dtype, "bfloat16") for dtype in _FLOATS],
    "QuantTess": _QUANTS,
    "DetessCast": [("bfloat16", "float32"), ("bfloat16", "bfloat16")],
    "DetessDequant": _DEQUANTS,
}
USUAL_PARAMETERS = {
    "Quant": {"multiplier": 2.0, "zero_point": -3},
    "QuantTess": {"multiplier": 2.0, "zero_point": -3},
    "Dequant": {"scale": 0.37, "zero_point": 5},
    "DetessDequant": {"scale": 0.37, "zero_point": 5},
    "Tess": {"int8_channel_padding": -7},
}


@dataclass
class Transform:
    name: str
    values: np.ndarray = field(repr=False)
    dtype: str
    input_layout: object = field(default_factory=Contiguous)
    output_layout: object = field(default_factory=Contiguous)
    params: dict | None = None

    def __post_init__(self):
        self.params = self.params or USUAL_PARAMETERS.get(self.name, {})

    @property
    def op(self):
        return getattr(ops, self.name)(**self.params)

    @property
    def input(self):
        return stored(self.values, self.input_layout)

    @property
    def output(self):
        return TensorSpec(self.values.shape, self.dtype, self.output_layout)

    def expected(self, holes=0):
        params = dict(self.params)
        fill = params.pop("int8_channel_padding", 0)
        values = convert(self.values, self.dtype, **params)
        return stored_bytes(values, self.output_layout, holes, fill if self.dtype == "int8" else 0)
