"""The flags that describe a model's input, and which of them go together."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, get_args

from evkernels.layouts import Channels, MlaTiled
from evkernels.ops.preproc.descriptor import MAX_SIDE
from evrun.cli.common.flags import flag, parse_number, parse_rgb, parse_size, refusal
from evrun.config.rules import flag_of
from evrun.errors import InvalidRequest
from evrun.media import ModelInput
from evrun.ops import Interpolation

_DTypeName = Literal["uint8", "int8", "bfloat16", "float16", "float32"]
_GRAY = 114
_geometry = functools.partial(flag, rich_help_panel="Geometry")
_values = functools.partial(flag, rich_help_panel="Values")
_storage = functools.partial(flag, rich_help_panel="Storage")


@dataclass(frozen=True, kw_only=True)
class ModelFlags:
    """As they were typed. None is a flag that was left out, which a preset may fill in."""

    preset: Literal["ultralytics", "imagenet"] | None = flag(
        None, "A model family's input. Other flags change parts of it."
    )
    size: str | None = flag("WxH", f"The output's width and height, up to {MAX_SIDE} each.")
    resize: Literal["letterbox", "stretch", "center_crop"] | None = _geometry(
        None, "Pad, distort or crop to fit.", show_default="letterbox"
    )
    crop_fraction: str | None = _geometry(
        "NUMBER", "The part of the short side that center_crop keeps.", show_default="1"
    )
    interpolation: Interpolation | None = _geometry(
        "MODE", f"One of {', '.join(Interpolation)}.", show_default="bilinear"
    )
    padding: str | None = _geometry("R,G,B", "A letterbox's colour, in 0..255.", show_default="114")
    dtype: _DTypeName | None = _values(
        "DTYPE",
        f"One of {', '.join(get_args(_DTypeName))}. All but uint8 hold (pixel / 255 - mean) / std.",
        show_default="int8 with --scale, float32 with --preset, --mean or --std, else uint8",
    )
    mean: str | None = _values("R,G,B", "In 0..1 units, as in torchvision.", show_default="0")
    std: str | None = _values("R,G,B", "In 0..1 units, as in torchvision.", show_default="1")
    scale: str | None = _values("NUMBER", "int8 is round(value / scale) + zero point, as in ONNX.")
    zero_point: int | None = _values("INTEGER", "For int8, in -128..127.", show_default="0")
    channel_order: Literal["rgb", "bgr"] = _storage(None, "The order of stored channels.", "rgb")
    layout: Literal["hwc", "chw"] | None = _storage(None, "The order of axes.", show_default="hwc")
    tile: str | None = _storage("WxH", "Store MLA tiles of this size, in a .bin.")
    tile_channels: Channels | None = _storage(
        None, "Store 3 channels for each pixel, or 16 with 13 of them zero.", show_default="compact"
    )

    def model(self) -> ModelInput:
        return self._build(self._value_fields() | self._storage_fields())

    def picture(self) -> ModelInput:
        """The same geometry, in plain RGB pixels."""
        return self._build({"dtype": "uint8", "layout": "hwc"})

    def require_plain_pixels(self, rule: str) -> None:
        self.forbid(rule, "mean", "std", "scale", "zero_point")
        self.forbid(rule, "dtype", unless="uint8")
        self.forbid(rule, "channel_order", unless="rgb")
        self.forbid(rule, "layout", unless="hwc")

    def forbid(self, rule: str, *names: str, unless: str | None = None) -> None:
        """Refuses the first of these flags that was given."""
        for name in names:
            if (typed := getattr(self, name)) not in (None, unless):
                raise refusal(flag_of(name), typed, rule)

    def _build(self, fields: dict[str, Any]) -> ModelInput:
        fields = self._geometry_fields() | fields
        given = {name: value for name, value in fields.items() if value is not None}
        make: Callable[..., ModelInput]
        make = getattr(ModelInput, self.preset) if self.preset else ModelInput
        try:
            return make(**given)
        except InvalidRequest as error:  # say it again with the flag, and the value as it was typed
            rule = error.reason.partition("; got ")[0]
            raise refusal(flag_of(error.field), getattr(self, error.field), rule) from None

    def _geometry_fields(self) -> dict[str, Any]:
        if self.size is None and not self.preset:
            raise InvalidRequest("--size", "is needed without a --preset, such as --size 640x640")
        size = self._parsed(parse_size, "size", (MAX_SIDE, MAX_SIDE))
        padding = self._parsed(parse_rgb, "padding") or (_GRAY,) * 3
        if not all(level % 1 == 0 and 0 <= level <= 255 for level in padding):
            raise refusal("--padding", self.padding, "must be whole numbers in 0..255")
        return {
            "size": size,
            "resize": self.resize,
            "interpolation": self.interpolation,
            "padding": tuple(map(int, padding)),
            "crop_fraction": self._parsed(parse_number, "crop_fraction"),
        }

    def _dtype(self) -> _DTypeName:
        if self.dtype:
            return self.dtype
        if self.scale is not None or self.zero_point is not None:
            return "int8"
        is_normalised = self.preset or self.mean is not None or self.std is not None
        return "float32" if is_normalised else "uint8"

    def _value_fields(self) -> dict[str, Any]:
        dtype = self._dtype()
        if dtype == "uint8":
            self.forbid("needs a --dtype other than uint8, which is raw pixels", "mean", "std")
        if dtype != "int8":
            self.forbid(f"needs --dtype int8, not {dtype}", "scale", "zero_point")
        elif self.scale is None:
            rule = "needs the model's --scale, such as --scale 1/255 --zero-point -128"
            self.forbid(rule, "dtype", "zero_point")
        return {
            "dtype": dtype,
            "mean": self._parsed(parse_rgb, "mean"),
            "std": self._parsed(parse_rgb, "std"),
            "scale": self._parsed(parse_number, "scale"),
            "zero_point": self.zero_point,
        }

    def _storage_fields(self) -> dict[str, Any]:
        if self.tile is None:
            self.forbid("needs --tile", "tile_channels")
            return {"output_format": self.channel_order, "layout": self.layout}
        self.forbid("must be hwc with --tile", "layout", unless="hwc")
        if (dtype := self._dtype()) in ("float16", "float32"):
            self.forbid(f"needs --dtype uint8, int8 or bfloat16, not {dtype}", "tile")
        width, height = parse_size("--tile", self.tile, self.picture().size)
        tiled = MlaTiled((height, width, 3), self.tile_channels or Channels.COMPACT)
        return {"output_format": self.channel_order, "layout": tiled}

    def _parsed(self, parse: Callable[..., Any], name: str, *limits: object) -> Any:
        typed = getattr(self, name)
        return None if typed is None else parse(flag_of(name), typed, *limits)
