"""Admits Preproc's output (the canvas), and the coefficients that turn pixels into its dtype."""

from dataclasses import dataclass

from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.layouts import Channels, Contiguous, MlaTiled, Planar
from evkernels.operands.checks import finite_float32, require_range
from evkernels.ops.preproc.descriptor import DTYPES, WireLayout
from evkernels.ops.preproc.parameters import InputFormat, OutputFormat, Preproc
from evkernels.spec import TensorSpec, layout_name

_LEAST_HALF = 2.0**-24
_GREATEST_HALF = 65504.0
_LEAST_INT8_OFFSET = -65248.0  # so that 255 - offset is still finite in binary16


@dataclass(frozen=True, slots=True)
class Canvas:
    outer: tuple[int, ...]  # the leading axes
    size: tuple[int, int]
    layout: WireLayout
    tile_size: tuple[int, int]


def admit_canvas(op: Preproc, spec: TensorSpec) -> Canvas:
    gray = op.output_format == OutputFormat.GRAY
    if gray and op.input_format != InputFormat.GRAY:
        raise InvalidRequest(
            "output_format",
            f"gray output needs gray input, got {op.input_format}; colour is never discarded",
        )
    if spec.dtype not in DTYPES:
        raise InvalidRequest(
            "outputs[0].dtype", f"must be one of {', '.join(DTYPES)}; got {spec.dtype}"
        )
    channels = 1 if gray else 3
    if len(spec.shape) < 3 or spec.shape[-1] != channels or not all(spec.shape):
        fix = ""
        if spec.shape[-3:-2] == (channels,) and all(spec.shape):
            logical = [*spec.shape[:-3], *spec.shape[-2:], channels]
            fix = f"; for CHW storage, give the shape as {logical} with layout=Planar()"
        raise InvalidRequest(
            "outputs[0].shape",
            f"{op.output_format} output must be positive [..., H, W, {channels}], got "
            f"{list(spec.shape)}{fix}",
        )
    *outer, height, width, _ = spec.shape
    match spec.layout:
        case Contiguous():
            layout, tile_size = WireLayout.CONTIGUOUS, (0, 0)
        case Planar():
            layout, tile_size = WireLayout.PLANAR, (0, 0)
        case MlaTiled():
            padded = spec.layout.channels == Channels.PAD_TO_16
            layout = WireLayout.TILED_PAD_TO_16 if padded else WireLayout.TILED_COMPACT
            tile_size = _tile_size(spec.layout, spec.shape)
        case _:
            raise InvalidRequest(
                "outputs[0].layout",
                f"must be Contiguous, Planar or MlaTiled, got {layout_name(spec)}",
            )
    return Canvas(tuple(outer), (width, height), layout, tile_size)


def _tile_size(layout: MlaTiled, shape: tuple[int, ...]) -> tuple[int, int]:
    height, width, channels = shape[-3:]
    tile, trailing = layout.tile, tuple(range(len(shape) - 3, len(shape)))
    if len(tile) != 3 or tile[0] > height or tile[1] > width or tile[2] != channels:
        raise InvalidRequest(
            "outputs[0].layout.tile",
            f"must be (at most {height}, at most {width}, {channels}), with no D and all channels "
            f"in one tile; got {tile}",
        )
    if layout.axes not in (None, trailing):
        raise InvalidRequest(
            "outputs[0].layout.axes", f"must be the trailing H, W, C {trailing}, got {layout.axes}"
        )
    return tile[1], tile[0]


def admit_coefficients(op: Preproc, dtype: DType) -> None:
    for name, identity in (("offset", 0), ("multiplier", 1)):
        for index, value in enumerate(getattr(op, name)):
            field = f"{name}[{index}]"
            rounded = finite_float32(value, field)
            if dtype is DType.UINT8 and rounded != identity:
                raise InvalidRequest(
                    field, f"uint8 output is raw pixels, so this must be {identity}; got {value}"
                )
            if dtype is DType.INT8 and rounded:
                _require_half(rounded, value, field, "zero, or of magnitude")
            if dtype is DType.INT8 and name == "offset" and rounded < _LEAST_INT8_OFFSET:
                raise InvalidRequest(
                    field, f"for int8 output, must be at least {_LEAST_INT8_OFFSET:g}; got {value}"
                )
    for index, level in enumerate(op.padding):
        if not 0 <= level <= 255:
            raise InvalidRequest(f"padding[{index}]", f"is a raw pixel in 0..255, got {level}")
    _admit_quantization(op, dtype)


def _admit_quantization(op: Preproc, dtype: DType) -> None:
    quantization = op.quantization
    if quantization is None:
        if dtype is DType.INT8:
            raise InvalidRequest("quantization", "is required for int8 output, got none")
        return
    if dtype is not DType.INT8:
        raise InvalidRequest("quantization", f"is for int8 output only, but the output is {dtype}")
    field, value = "quantization.multiplier", quantization.multiplier
    _require_half(max(finite_float32(value, field), 0), value, field, "positive, in")
    require_range(quantization.zero_point, "quantization.zero_point", -128, 127)


def _require_half(rounded: float, value: float, field: str, rule: str) -> None:
    if not _LEAST_HALF <= abs(rounded) <= _GREATEST_HALF:
        raise InvalidRequest(
            field,
            f"int8 output is computed in binary16, so this must be {rule} 2**-24..65504; "
            f"got {value}",
        )
