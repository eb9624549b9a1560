"""Admits a Preproc request, encodes its descriptor and bounds its time."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from evkernels.contract import Contract, Encoding, Specs
from evkernels.descriptor import wire_code
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.layouts import Planar
from evkernels.ops.preproc import descriptor
from evkernels.ops.preproc.canvas import Canvas, admit_canvas, admit_coefficients
from evkernels.ops.preproc.crops import Crop, admit_crops
from evkernels.ops.preproc.parameters import ColorMatrix, Interpolation, Preproc, RoiFacts
from evkernels.ops.preproc.planes import PLANES, admit_planes, is_yuv
from evkernels.ops.preproc.reads import pixels_read
from evkernels.pacing import paced
from evkernels.plan import Target
from evkernels.regions import Regions
from evkernels.spec import TensorSpec

_LIMITED_RANGE = (ColorMatrix.BT601_LIMITED, ColorMatrix.BT709_LIMITED)


class PreprocContract(Contract[Preproc]):
    name = "preproc"
    opcode = 2
    abi_version = 2
    targets = (Target.EV74,)
    outputs = ("image",)
    facts = RoiFacts
    parameters = Preproc

    def input_ports(self, op: Preproc) -> tuple[str, ...]:
        return tuple(plane.port for plane in PLANES[op.input_format])

    def advice_on_inputs(self, op: Preproc) -> str:
        if not is_yuv(op.input_format):
            return ""
        return "; split a whole frame into its planes, y first as frame[:H, :, None]"

    def regions_read(self, op: Preproc, inputs: Specs, outputs: Specs) -> Sequence[Regions]:
        return pixels_read(op, inputs, outputs)

    def infer_outputs(self, op: Preproc, inputs: Specs) -> Specs:
        raise InvalidRequest(
            "outputs",
            "Preproc needs the canvas's size and dtype, such as "
            'outputs=[TensorSpec((640, 640, 3), "uint8")]; got none',
        )

    def encode(self, op: Preproc, inputs: Specs, outputs: Specs) -> Encoding:
        (output,) = outputs
        source = admit_planes(op.input_format, inputs)
        canvas = admit_canvas(op, output)
        admit_coefficients(op, output.dtype)
        descriptor.require_representable(source.size, "inputs[0].shape")
        descriptor.require_representable(canvas.size, "outputs[0].shape")
        crops, facts = admit_crops(op, source, canvas)

        # A count or pitch may overflow its field here, but then admission refuses the port's size.
        desc = descriptor.PreprocDesc(
            input_format=wire_code(op.input_format),
            output_format=wire_code(op.output_format),
            interpolation=wire_code(op.interpolation),
            color_matrix=wire_code(op.color_matrix),
            dtype=descriptor.DTYPES.index(output.dtype),
            layout=canvas.layout,
            frames=source.frames,
            slots=math.prod(canvas.outer),
            offset=op.offset,
            multiplier=op.multiplier,
            padding=op.padding,
            is_roi_list=facts is not None,
            crop_count=len(crops),
            clip_destination=op.clip_destination,
        )
        desc.source_width, desc.source_height = source.size
        desc.canvas_width, desc.canvas_height = canvas.size
        desc.tile_width, desc.tile_height = canvas.tile_size
        if op.quantization:
            desc.quantization_multiplier = op.quantization.multiplier
            desc.zero_point = op.quantization.zero_point
        for plane, pitches in zip(desc.planes, source.pitches, strict=False):
            plane.row_pitch, plane.frame_pitch = pitches
        for slot, crop in enumerate(paced(crops)):
            desc.crops[slot] = (crop.frame, tuple(crop.source), tuple(crop.destination))
        spans = [plane.span for plane in desc.planes[: len(inputs)]]
        worst = _worst_seconds(op, crops, canvas, output)
        return Encoding(
            desc, spans, [desc.output], worst, facts=facts, extensions=_extensions(op, output)
        )


def _extensions(op: Preproc, output: TensorSpec) -> tuple[str, ...]:
    yuv = is_yuv(op.input_format)
    used = {
        "limited_range": yuv and op.color_matrix in _LIMITED_RANGE,
        "yuv_roi_list": yuv and op.source_rois is not None,
        "float32_output": output.dtype is DType.FLOAT32,
        "planar_output": isinstance(output.layout, Planar),
        "bilinear_antialias": op.interpolation == Interpolation.BILINEAR_ANTIALIAS,
        "bicubic_antialias": op.interpolation == Interpolation.BICUBIC_ANTIALIAS,
        "clip_destination": op.clip_destination,
    }
    return tuple(name for name, is_used in used.items() if is_used)


# The worst case, in nanoseconds. `make bench` checks these against the scalar tier.
_PER_PIXEL: dict[str, int] = {
    Interpolation.IDENTITY: 60,
    Interpolation.NEAREST: 60,
    Interpolation.BILINEAR: 150,
    Interpolation.BICUBIC: 300,
    Interpolation.BOX_AVERAGE: 600,
    Interpolation.BILINEAR_ANTIALIAS: 60,
    Interpolation.BICUBIC_ANTIALIAS: 60,
}
_PER_OUTPUT_BYTE = 4
_PER_COLUMN = 600
_PER_ROW = 3_000
_PER_SLOT = 30_000
_PER_FILTER_TAP = 4
_PER_FILTER_WEIGHT = 150
_PER_SUBNORMAL_PIXEL = 300  # some CPUs take a hundred cycles or more over each such product

_TINY_COEFFICIENT = 1e-15  # larger ones cannot make a product subnormal

_FILTER_WIDTHS: dict[str, int] = {
    Interpolation.BILINEAR_ANTIALIAS: 2,
    Interpolation.BICUBIC_ANTIALIAS: 4,
}
# The antialiasing filter's block sizes, from firmware/ops/preproc/rows.h and resampler.h.
_BATCH = 8
_STRIP = 32
_RING_BYTES = 3 * _BATCH * 4096
_MAX_RING_LINES = 64 * _BATCH


class _ResizedAxis(NamedTuple):
    """An extent before and after resizing, and how much of the result is on the canvas."""

    before: int
    after: int
    visible: int

    def taps(self, filter_width: int) -> float:
        """The most taps of one sample, including the zero weights that pad them to whole pairs."""
        return min(filter_width * max(self.before / self.after, 1), self.before) + 3

    def pixels_read(self, filter_width: int) -> float:
        return min(self.visible * self.before / self.after + self.taps(filter_width), self.before)


def _worst_seconds(op: Preproc, crops: Sequence[Crop], canvas: Canvas, output: TensorSpec) -> float:
    slots = math.prod(canvas.outer)
    sampling = sum(_sampling(op.interpolation, crop, canvas) for crop in paced(crops))
    if op.source_rois is None:
        sampling *= slots
    width, height = canvas.size
    fixed = slots * (_PER_SLOT + width * _PER_COLUMN + height * _PER_ROW)
    if any(0 < abs(value) < _TINY_COEFFICIENT for value in (*op.offset, *op.multiplier)):
        fixed += slots * width * (height + 1) * _PER_SUBNORMAL_PIXEL  # and one row of padding
    return (fixed + sampling + output.nbytes * _PER_OUTPUT_BYTE) / 1e9


def _sampling(interpolation: str, crop: Crop, canvas: Canvas) -> float:
    x, y, width, height = crop.destination
    across = _ResizedAxis(crop.source.width, width, _visible(x, width, canvas.size[0]))
    down = _ResizedAxis(crop.source.height, height, _visible(y, height, canvas.size[1]))
    pixels = across.visible * down.visible
    time: float = pixels * _PER_PIXEL[interpolation]
    if pixels and interpolation in _FILTER_WIDTHS:
        time += _filtering(across, down, _FILTER_WIDTHS[interpolation])
    return time


def _visible(origin: int, extent: int, canvas_extent: int) -> int:
    return max(min(origin + extent, canvas_extent) - max(origin, 0), 0)


def _filtering(across: _ResizedAxis, down: _ResizedAxis, filter_width: int) -> float:
    """Antialiasing's time. Like the firmware, it picks the first pass and may recompute lines."""
    column_weights = across.visible * across.taps(filter_width)
    row_weights = down.visible * down.taps(filter_width)
    columns = across.pixels_read(filter_width)
    if down.before - down.after > max(2 * (across.before - across.after), 0):
        lines, blended = float(down.visible), columns
    else:
        lines, blended = down.pixels_read(filter_width), across.visible
        ring_lines = min(_RING_BYTES / (across.visible + _STRIP), _MAX_RING_LINES)
        if down.taps(filter_width) + 3 * _BATCH > ring_lines:
            lines = min(row_weights + 2 * _BATCH * down.visible, lines * (filter_width + 4))
    taps = (lines + _BATCH) * (column_weights + columns + _STRIP) + row_weights * (blended + _STRIP)
    return taps * _PER_FILTER_TAP + (column_weights + row_weights) * _PER_FILTER_WEIGHT
