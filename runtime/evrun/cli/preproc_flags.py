"""What the flags of `evrun preproc` mean, and which of them go together."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from evkernels.layouts import Channels, Contiguous, Layout, MlaTiled, Planar
from evkernels.ops.preproc.descriptor import MAX_SIDE
from evkernels.spec import TensorSpec
from evrun.cli.flag_values import parse_number, parse_rgb, parse_size, refusal
from evrun.ops import Interpolation, Quantization


class Resize(StrEnum):
    LETTERBOX = "letterbox"
    STRETCH = "stretch"


class OutputDType(StrEnum):
    UINT8 = "uint8"
    INT8 = "int8"
    BFLOAT16 = "bfloat16"
    FLOAT16 = "float16"
    FLOAT32 = "float32"


class ChannelOrder(StrEnum):
    RGB = "rgb"
    BGR = "bgr"


class AxisOrder(StrEnum):
    HWC = "hwc"
    CHW = "chw"


@dataclass(frozen=True, slots=True, kw_only=True)
class Flags:
    """As they were typed. None is a flag that was left out."""

    size: str
    output: Path
    resize: Resize
    interpolation: Interpolation
    padding: str
    dtype: OutputDType | None
    mean: str | None
    std: str | None
    scale: str | None
    zero_point: int | None
    channel_order: ChannelOrder
    layout: AxisOrder
    tile: str | None
    tile_channels: Channels | None

    @property
    def extension(self) -> str:
        return self.output.suffix.lower()

    def output_spec(self) -> TensorSpec:
        width, height = parse_size("--size", self.size, (MAX_SIDE, MAX_SIDE))
        self._require_file_holds_output()
        return TensorSpec((height, width, 3), self._dtype().value, self._layout((width, height)))

    def value_parameters(self) -> dict[str, Any]:
        """Preproc's padding, offset, multiplier and quantization."""
        padding = parse_rgb("--padding", self.padding)
        if not all(level.is_integer() and 0 <= level <= 255 for level in padding):
            raise refusal("--padding", self.padding, "must be whole numbers in 0..255")
        return {
            "padding": tuple(map(int, padding)),
            "quantization": self._quantization(),
            **self._normalisation(),
        }

    def _require_file_holds_output(self) -> None:
        if self.extension not in (".png", ".npy", ".bin"):
            raise refusal("-o", self.output.name, "must end in .png, .npy or .bin")
        if self.extension != ".bin":
            self._forbid("only a .bin holds tiles, so write one of those", "tile")
        if self.extension == ".png":
            rule = "a .png holds plain RGB pixels, so write a .npy or .bin for a model"
            self._forbid(rule, "mean", "std", "scale", "zero_point")
            self._forbid(rule, "dtype", unless=OutputDType.UINT8)
            self._forbid(rule, "channel_order", unless=ChannelOrder.RGB)
            self._forbid(rule, "layout", unless=AxisOrder.HWC)

    def _dtype(self) -> OutputDType:
        if self.dtype:
            return self.dtype
        if self.scale is not None or self.zero_point is not None:
            return OutputDType.INT8
        if self.mean is not None or self.std is not None:
            return OutputDType.FLOAT32
        return OutputDType.UINT8

    def _layout(self, canvas_size: tuple[int, int]) -> Layout:
        if self.tile is None:
            self._forbid("needs --tile", "tile_channels")
            return Planar() if self.layout is AxisOrder.CHW else Contiguous()
        self._forbid("must be hwc with --tile", "layout", unless=AxisOrder.HWC)
        if (dtype := self._dtype()) in (OutputDType.FLOAT16, OutputDType.FLOAT32):
            self._forbid(f"needs --dtype uint8, int8 or bfloat16, not {dtype}", "tile")
        width, height = parse_size("--tile", self.tile, canvas_size)
        return MlaTiled((height, width, 3), self.tile_channels or Channels.COMPACT)

    def _normalisation(self) -> dict[str, tuple[float, ...]]:
        if self._dtype() is OutputDType.UINT8:
            self._forbid("needs a --dtype other than uint8, which is raw pixels", "mean", "std")
            return {}
        means = parse_rgb("--mean", "0" if self.mean is None else self.mean)
        stds = parse_rgb("--std", "1" if self.std is None else self.std)
        units = "(divide a value in 0..255 units by 255)"
        if not all(0 <= mean <= 1 for mean in means):
            raise refusal("--mean", self.mean, f"must be in 0..1 {units}")
        if not all(0 < std <= 1 for std in stds):
            raise refusal("--std", self.std, f"must be above 0 and at most 1 {units}")
        return {
            "offset": tuple(255 * mean for mean in means),
            "multiplier": tuple(1 / (255 * std) for std in stds),
        }

    def _quantization(self) -> Quantization | None:
        if (dtype := self._dtype()) is not OutputDType.INT8:
            self._forbid(f"needs --dtype int8, not {dtype}", "scale", "zero_point")
            return None
        if self.scale is None:
            rule = "needs the model's --scale, such as --scale 1/255 --zero-point -128"
            self._forbid(rule, "dtype", "zero_point")
        scale = parse_number("--scale", self.scale or "")
        if scale <= 0:
            raise refusal("--scale", self.scale, "must be above 0")
        if not -128 <= (zero_point := self.zero_point or 0) <= 127:
            raise refusal("--zero-point", zero_point, "must be in -128..127")
        return Quantization(multiplier=1 / scale, zero_point=zero_point)

    def _forbid(self, rule: str, *names: str, unless: object = None) -> None:
        for name in names:
            if (typed := getattr(self, name)) not in (None, unless):
                raise refusal(f"--{name.replace('_', '-')}", typed, rule)
