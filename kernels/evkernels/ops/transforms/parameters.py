"""The transforms' parameters. Each takes `input` and gives `output`, of the same shape."""

from dataclasses import dataclass
from enum import StrEnum

from evkernels.contract import Operation


class Rounding(StrEnum):
    NEAREST_EVEN = "nearest_even"
    TOWARD_ZERO = "toward_zero"
    TOWARD_POSITIVE = "toward_positive"
    TOWARD_NEGATIVE = "toward_negative"


@dataclass(frozen=True, slots=True, kw_only=True)
class Quantizing(Operation):
    multiplier: float
    zero_point: int = 0
    rounding: Rounding | str = Rounding.NEAREST_EVEN


@dataclass(frozen=True, slots=True, kw_only=True)
class Dequantizing(Operation):
    scale: float
    zero_point: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Cast(Operation):
    """float32 to bfloat16, with ties to even, or bfloat16 to float32."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Quant(Quantizing):
    """Floats to int8: `round(x * multiplier) + zero_point`, saturated."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Dequant(Dequantizing):
    """int8 to `(q - zero_point) * scale`, in float32 unless `outputs=` asks for bfloat16."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Tess(Operation):
    """Copies int8 or bfloat16 into the MlaTiled layout that `outputs=` gives.

    `int8_channel_padding` fills the unused channels of int8 `pad_to_16`, which requires it.
    """

    int8_channel_padding: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Detess(Operation):
    """Copies int8 or bfloat16 out of MlaTiled."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CastTess(Operation):
    """Floats to bfloat16, in the MlaTiled layout that `outputs=` gives."""


@dataclass(frozen=True, slots=True, kw_only=True)
class QuantTess(Quantizing):
    """Quant, into the MlaTiled layout that `outputs=` gives."""


@dataclass(frozen=True, slots=True, kw_only=True)
class DetessCast(Operation):
    """bfloat16 in either MLA layout to float32, or to bfloat16 if `outputs=` asks."""


@dataclass(frozen=True, slots=True, kw_only=True)
class DetessDequant(Dequantizing):
    """Dequant, out of either MLA layout."""
