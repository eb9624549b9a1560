"""Admits Preproc's output."""

from dataclasses import dataclass

from evkernels.errors import InvalidRequest
from evkernels.layouts import Channels, Contiguous, MlaTiled, Planar
from evkernels.ops.preproc.descriptor import DTYPES, WireLayout
from evkernels.ops.preproc.parameters import InputFormat, OutputFormat, Preproc
from evkernels.spec import TensorSpec, layout_name


@dataclass(frozen=True, slots=True)
class Canvas:
    outer: tuple[int, ...]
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
