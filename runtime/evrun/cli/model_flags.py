"""The flags that describe a model's input, and which of them go together."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

import typer

from evkernels.layouts import Channels, MlaTiled
from evkernels.ops.preproc.descriptor import MAX_SIDE
from evrun.cli.flag_values import parse_number, parse_rgb, parse_size, refusal
from evrun.cli.options import in_panel
from evrun.config.rules import flag_of
from evrun.errors import InvalidRequest
from evrun.ops import Interpolation

if TYPE_CHECKING:
    from evrun.media import ModelInput


class Preset(StrEnum):
    ULTRALYTICS = "ultralytics"
    IMAGENET = "imagenet"


class Resize(StrEnum):
    LETTERBOX = "letterbox"
    STRETCH = "stretch"
    CENTER_CROP = "center_crop"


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


_GREY = 114


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelFlags:
    """As they were typed. None is a flag that was left out, which a preset may fill in."""

    preset: Annotated[
        Preset | None, typer.Option(help="A model family's input. Other flags change parts of it.")
    ] = None
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="The output's width and height.")
    ] = None
    resize: Annotated[
        Resize | None,
        in_panel("Geometry", "Pad, distort or crop to fit.", show_default="letterbox"),
    ] = None
    crop_fraction: Annotated[
        str | None,
        in_panel("Geometry", "The part that center_crop keeps.", "NUMBER", show_default="1"),
    ] = None
    interpolation: Annotated[
        Interpolation | None,
        in_panel(
            "Geometry", f"One of {', '.join(Interpolation)}.", "MODE", show_default="bilinear"
        ),
    ] = None
    padding: Annotated[
        str | None,
        in_panel("Geometry", "The letterbox's colour, in 0..255.", "R,G,B", show_default="114"),
    ] = None
    dtype: Annotated[
        OutputDType | None,
        in_panel(
            "Values",
            f"One of {', '.join(OutputDType)}. All but uint8 hold (pixel / 255 - mean) / std.",
            "DTYPE",
            show_default="int8 with --scale, float32 with --preset, --mean or --std, else uint8",
        ),
    ] = None
    mean: Annotated[str | None, in_panel("Values", "In 0..1 units.", "R,G,B", show_default="0")] = (
        None
    )
    std: Annotated[str | None, in_panel("Values", "In 0..1 units.", "R,G,B", show_default="1")] = (
        None
    )
    scale: Annotated[
        str | None, in_panel("Values", "int8 is round(value / scale) + zero point.", "NUMBER")
    ] = None
    zero_point: Annotated[
        int | None, in_panel("Values", "In -128..127.", "INTEGER", show_default="0")
    ] = None
    channel_order: Annotated[
        ChannelOrder, in_panel("Storage", "The order in which channels are stored.")
    ] = ChannelOrder.RGB
    layout: Annotated[
        AxisOrder | None, in_panel("Storage", "The order of the axes.", show_default="hwc")
    ] = None
    tile: Annotated[
        str | None, in_panel("Storage", "Store MLA tiles of this size, in a .bin.", "WxH")
    ] = None
    tile_channels: Annotated[
        Channels | None,
        in_panel("Storage", "Store 3 or 16 channels a pixel.", show_default="compact"),
    ] = None

    def model(self) -> "ModelInput":
        return self._build(self._values() | self._storage())

    def picture(self) -> "ModelInput":
        """The same geometry, in plain RGB pixels."""
        return self._build({"dtype": "uint8", "layout": "hwc"})

    def require_plain_pixels(self, rule: str) -> None:
        self.forbid(rule, "mean", "std", "scale", "zero_point")
        self.forbid(rule, "dtype", unless=OutputDType.UINT8)
        self.forbid(rule, "channel_order", unless=ChannelOrder.RGB)
        self.forbid(rule, "layout", unless=AxisOrder.HWC)

    def forbid(self, rule: str, *names: str, unless: object = None) -> None:
        for name in names:
            if (typed := getattr(self, name)) not in (None, unless):
                raise refusal(flag_of(name), typed, rule)

    def _build(self, fields: dict[str, Any]) -> "ModelInput":
        from evrun.media import ModelInput

        fields = {"padding": _GREY, **self._geometry(), **fields}
        given = {name: value for name, value in fields.items() if value is not None}
        with self._in_terms_of_flags():
            model: ModelInput = (getattr(ModelInput, self.preset) if self.preset else ModelInput)(
                **given
            )
        return model

    def _size(self) -> tuple[int, int] | None:
        if self.size is None and not self.preset:
            raise InvalidRequest("--size", "is needed without a --preset, such as --size 640x640")
        return None if self.size is None else parse_size("--size", self.size, (MAX_SIDE, MAX_SIDE))

    def _geometry(self) -> dict[str, Any]:
        fields = {"size": self._size(), "resize": self.resize, "interpolation": self.interpolation}
        if self.padding is not None:
            padding = parse_rgb("--padding", self.padding)
            if not all(level.is_integer() and 0 <= level <= 255 for level in padding):
                raise refusal("--padding", self.padding, "must be whole numbers in 0..255")
            fields["padding"] = tuple(map(int, padding))  # type: ignore[assignment]
        return {**fields, "crop_fraction": self._parsed(parse_number, "crop_fraction")}

    def _dtype(self) -> OutputDType:
        if self.dtype:
            return self.dtype
        if self.scale is not None or self.zero_point is not None:
            return OutputDType.INT8
        if self.preset or self.mean is not None or self.std is not None:
            return OutputDType.FLOAT32
        return OutputDType.UINT8

    def _values(self) -> dict[str, Any]:
        dtype = self._dtype()
        if dtype is OutputDType.UINT8:
            self.forbid("needs a --dtype other than uint8, which is raw pixels", "mean", "std")
        if dtype is not OutputDType.INT8:
            self.forbid(f"needs --dtype int8, not {dtype}", "scale", "zero_point")
        elif self.scale is None:
            rule = "needs the model's --scale, such as --scale 1/255 --zero-point -128"
            self.forbid(rule, "dtype", "zero_point")
        return {
            "dtype": dtype.value,
            "mean": self._parsed(parse_rgb, "mean"),
            "std": self._parsed(parse_rgb, "std"),
            "scale": self._parsed(parse_number, "scale"),
            "zero_point": self.zero_point,
        }

    def _storage(self) -> dict[str, Any]:
        fields = {"output_format": self.channel_order.value}
        if self.tile is None:
            self.forbid("needs --tile", "tile_channels")
            return {**fields, "layout": self.layout}
        self.forbid("must be hwc with --tile", "layout", unless=AxisOrder.HWC)
        if (dtype := self._dtype()) in (OutputDType.FLOAT16, OutputDType.FLOAT32):
            self.forbid(f"needs --dtype uint8, int8 or bfloat16, not {dtype}", "tile")
        width, height = parse_size("--tile", self.tile, self.picture().size)
        tiled = MlaTiled((height, width, 3), self.tile_channels or Channels.COMPACT)
        return {**fields, "layout": tiled}

    def _parsed(self, parse: Any, name: str) -> Any:
        typed = getattr(self, name)
        return None if typed is None else parse(flag_of(name), typed)

    @contextlib.contextmanager
    def _in_terms_of_flags(self) -> Iterator[None]:
        try:
            yield
        except InvalidRequest as error:
            rule = error.reason.partition("; got ")[0]
            raise refusal(flag_of(error.field), getattr(self, error.field), rule) from None
