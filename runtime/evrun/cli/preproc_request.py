"""Builds the operation that `evrun preproc` runs, and admits it before any daemon starts."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evkernels.admission import Request, admit
from evkernels.geometry import Rect
from evkernels.ops.preproc.descriptor import MAX_SIDE
from evkernels.spec import TensorSpec
from evrun.cli.flag_values import refusal
from evrun.cli.preproc_flags import Flags, Resize
from evrun.errors import FieldError, InvalidRequest
from evrun.ops import Preproc


def build_request(
    flags: Flags, output: TensorSpec, file: Path, pixels: NDArray[np.uint8]
) -> Preproc:
    from evrun.media import letterbox

    height, width, channels = pixels.shape
    if max(width, height) > MAX_SIDE:
        fits = letterbox((width, height), (MAX_SIDE, MAX_SIDE))
        raise InvalidRequest(
            "",
            f"{str(file)!r} is {width}x{height}, and Preproc takes at most {MAX_SIDE} pixels a "
            f"side; crop it, or reduce it to {fits.width}x{fits.height} first",
        )
    canvas_size = output.shape[1], output.shape[0]
    stretches = flags.resize is Resize.STRETCH
    op = Preproc(
        destination=Rect(0, 0, *canvas_size)
        if stretches
        else letterbox((width, height), canvas_size),
        input_format="gray" if channels == 1 else "rgb",
        output_format=flags.channel_order.value,
        interpolation=flags.interpolation,
        **flags.value_parameters(),
    )
    try:
        admit(Request(op, (TensorSpec(pixels.shape, pixels.dtype),), (output,)))
    except FieldError as error:
        raise _in_terms_of_flags(error, flags) from None
    return op


def _in_terms_of_flags(error: FieldError, flags: Flags) -> FieldError:
    match error.field.partition("[")[0]:
        case "interpolation":
            return InvalidRequest("--interpolation", error.reason)
        case "offset":
            return refusal("--mean", flags.mean, "is too close to 0 for int8 output; use 0")
        case "multiplier":
            return refusal("--std", flags.std, "is too close to 0 for this dtype to divide by")
        case "quantization.multiplier":
            rule = "int8 output is computed in binary16, so this must be from 1/65504 to 2**24"
            return refusal("--scale", flags.scale, rule)
        case _:
            return error
