"""The parameters of the nine transforms."""

from dataclasses import dataclass
from enum import StrEnum

from evkernels.contract import Operation


class Rounding(StrEnum):
    """How Quant and QuantTess round to a whole number.

    The members are `"nearest_even"`, `"toward_zero"`, `"toward_positive"` and `"toward_negative"`.
    """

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
    """Converts `input` to `output`: float32 to bfloat16, or bfloat16 to float32."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Quant(Quantizing):
    """Quantizes a float `input` to an int8 `output`: `round(x * multiplier) + zero_point`.

    Args:
        multiplier: Positive and finite as a float32. For an ONNX scale, pass `1 / scale`.
        zero_point: The code that stands for 0. -128 to 127.
        rounding: How the product is rounded.
    """


@dataclass(frozen=True, slots=True, kw_only=True)
class Dequant(Dequantizing):
    """Dequantizes an int8 `input` to a float `output`: `(code - zero_point) * scale`.

    Args:
        scale: Positive and finite as a float32. To undo Quant, pass `1 / multiplier`.
        zero_point: The code that stands for 0. Any int32.
    """


@dataclass(frozen=True, slots=True, kw_only=True)
class Tess(Operation):
    """Copies `input` into the MlaTiled `output` that `outputs=` describes.

    Args:
        int8_channel_padding: What fills the unused channels, -128 to 127. It is required for int8
            with `pad_to_16`, and other outputs ignore it.
    """

    int8_channel_padding: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Detess(Operation):
    """Copies an MlaTiled `input` to a Contiguous or Strided `output`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CastTess(Operation):
    """Converts a float `input` to the bfloat16 MlaTiled `output` that `outputs=` describes."""


@dataclass(frozen=True, slots=True, kw_only=True)
class QuantTess(Quantizing):
    """Quant, with the same parameters, into the MlaTiled `output` that `outputs=` describes."""


@dataclass(frozen=True, slots=True, kw_only=True)
class DetessCast(Operation):
    """Converts a bfloat16 `input` in either MLA layout to a float32 or bfloat16 `output`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class DetessDequant(Dequantizing):
    """Dequant, with the same parameters, from an `input` in either MLA layout."""
