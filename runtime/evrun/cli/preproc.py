"""evrun preproc"""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from evkernels.admission import Request, admit
from evkernels.dtypes import DType
from evkernels.layouts import MlaTiled, Planar
from evkernels.ops.preproc.descriptor import MAX_SIDE
from evkernels.spec import TensorSpec
from evrun.cli import terminal
from evrun.cli.daemon import AccessFlags, open_client
from evrun.cli.flag_groups import with_flag_groups
from evrun.cli.flag_values import refusal
from evrun.cli.input_file import read_gray_or_rgb
from evrun.cli.model_flags import ModelFlags
from evrun.cli.options import AsJson, Connect, ImageFile
from evrun.cli.output_file import require_writable
from evrun.cli.tensor_files import write_tensor
from evrun.errors import FieldError, InvalidRequest
from evrun.ops import Preproc

if TYPE_CHECKING:
    from evrun.media import ModelInput


@with_flag_groups
def preproc(
    file: ImageFile,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="OUT",
            readable=False,
            help=".png to look at; .npy (values) or .bin (stored bytes) for a model.",
        ),
    ],
    flags: ModelFlags,
    connect: Connect = None,
    as_json: AsJson = False,
    *,
    access: AccessFlags,
) -> None:
    """Resize an image into a picture to look at, or into a model's input."""
    require_writable(output, file)
    model = _model_for(output, flags)
    pixels = read_gray_or_rgb(file)
    op, spec = _admitted(model, file, pixels), model.spec
    with open_client(connect, access) as client:
        result = client.run(op, pixels, outputs=[spec])
    write_tensor(output, result["image"])

    height, width, _ = pixels.shape
    if as_json:
        terminal.print_json(
            {
                "file": str(file),
                "output": str(output),
                "source_size": [width, height],
                "destination": dataclasses.asdict(op.destination),
                "spec": _spec_report(spec),
                "bytes": spec.nbytes,
                **terminal.run_report(result),
            }
        )
        return
    print(terminal.printable(f"Wrote {output}: {_describe(spec, output.suffix.lower())}"))
    print(f"The {width}x{height} image became {op.destination}")
    print(terminal.describe_run(result))


def _model_for(output: Path, flags: ModelFlags) -> "ModelInput":
    extension = output.suffix.lower()
    if extension not in (".png", ".npy", ".bin"):
        raise refusal("-o", output.name, "must end in .png, .npy or .bin")
    if extension != ".bin":
        flags.forbid("only a .bin holds tiles, so write one of those", "tile")
    if extension != ".png":
        return flags.model()
    flags.forbid("needs --tile", "tile_channels")
    flags.require_plain_pixels("a .png holds plain RGB pixels, so write a .npy or .bin for a model")
    return flags.picture()


def _admitted(model: "ModelInput", file: Path, pixels: NDArray[np.uint8]) -> Preproc:
    """Whatever would be refused is refused before any daemon starts."""
    from evrun.media import letterbox

    height, width, channels = pixels.shape
    if max(width, height) > MAX_SIDE:
        fits = letterbox((width, height), (MAX_SIDE, MAX_SIDE))
        raise InvalidRequest(
            "",
            f"{str(file)!r} is {width}x{height}, and Preproc takes at most {MAX_SIDE} pixels a "
            f"side; crop it, or reduce it to {fits.width}x{fits.height} first",
        )
    op = model.operation((width, height), "gray" if channels == 1 else "rgb")
    try:
        admit(Request(op, (TensorSpec(pixels.shape, pixels.dtype),), (model.spec,)))
    except FieldError as error:
        flag = "--interpolation" if error.field == "interpolation" else "--resize"
        raise InvalidRequest(flag, error.reason) from None
    return op


def _describe(spec: TensorSpec, extension: str) -> str:
    height, width, channels = spec.shape
    if extension == ".png":
        return f"a {width}x{height} picture"
    if isinstance(spec.layout, Planar):
        text = f"{spec.dtype} CHW {[channels, height, width]}"
    else:
        text = f"{spec.dtype} HWC {list(spec.shape)}"
    if isinstance(spec.layout, MlaTiled):
        text += f" in {spec.layout.tile[1]}x{spec.layout.tile[0]} tiles ({spec.layout.channels})"
    if extension == ".bin":
        return f"{text}, {spec.nbytes:,} bytes"
    return f"{text}, widened to float32" if spec.dtype is DType.BFLOAT16 else text


def _spec_report(spec: TensorSpec) -> dict[str, Any]:
    report = {"shape": spec.shape, "dtype": spec.dtype}
    if isinstance(layout := spec.layout, MlaTiled):
        return {**report, "layout": "mla_tiled", "tile": layout.tile, "channels": layout.channels}
    return {**report, "layout": "planar" if isinstance(layout, Planar) else "contiguous"}
