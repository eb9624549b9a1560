"""Admits a Preproc request and encodes its descriptor."""

import math

from evkernels.contract import Contract, Encoding, Specs
from evkernels.descriptor import wire_code
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.layouts import Planar
from evkernels.ops.preproc import descriptor as wire
from evkernels.ops.preproc.canvas import admit_canvas
from evkernels.ops.preproc.coefficients import admit_coefficients
from evkernels.ops.preproc.cost import worst_seconds
from evkernels.ops.preproc.crops import admit_crops
from evkernels.ops.preproc.parameters import ColorMatrix, Interpolation, Preproc, RoiFacts
from evkernels.ops.preproc.planes import PLANES, admit_planes, is_yuv
from evkernels.plan import Target
from evkernels.spec import TensorSpec

_LIMITED_RANGE = (ColorMatrix.BT601_LIMITED, ColorMatrix.BT709_LIMITED)


class PreprocContract(Contract[Preproc]):
    name = "preproc"
    opcode = 2
    abi_version = 2
    targets = (Target.EV74,)
    facts = RoiFacts
    parameters = Preproc

    def input_ports(self, op: Preproc) -> tuple[str, ...]:
        return tuple(plane.port for plane in PLANES[op.input_format])

    def output_ports(self, op: Preproc) -> tuple[str, ...]:
        return ("image",)

    def advice_on_inputs(self, op: Preproc) -> str:
        if not is_yuv(op.input_format):
            return ""
        return "; split a whole frame into its planes, y first as frame[:H, :, None]"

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
        wire.require_representable(source.size, "inputs[0].shape")
        wire.require_representable(canvas.size, "outputs[0].shape")
        crops, facts = admit_crops(op, source, canvas)

        # A count or pitch too wide for its field means a span that admission goes on to refuse.
        desc = wire.PreprocDesc(
            input_format=wire_code(op.input_format),
            output_format=wire_code(op.output_format),
            interpolation=wire_code(op.interpolation),
            color_matrix=wire_code(op.color_matrix),
            dtype=wire.DTYPES.index(output.dtype),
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
        for slot, crop in enumerate(crops):
            desc.crops[slot] = (crop.frame, tuple(crop.source), tuple(crop.destination))
        spans = [plane.span for plane in desc.planes[: len(inputs)]]
        worst = worst_seconds(op, crops, canvas, output)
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
