"""evrun preproc"""

import dataclasses
from pathlib import Path
from typing import Annotated, Any

import typer

from evkernels.admission import Request, admit
from evkernels.dtypes import DType
from evkernels.layouts import MlaTiled, Planar
from evkernels.spec import TensorSpec
from evrun.cli.common import terminal
from evrun.cli.common.connection import ClientFlags
from evrun.cli.common.files import OutputPath, reading_image
from evrun.cli.common.flags import AsJson, ImageFile, refusal
from evrun.cli.common.model_flags import ModelFlags
from evrun.client.ports import specs_of
from evrun.errors import FieldError, InvalidRequest
from evrun.media import Geometry, ModelInput
from evrun.media.preprocessing.image_input import image_input
from evrun.media.preprocessing.model_input import call_for, read_for
from evrun.media.preprocessing.oversize import PreprocCall

_OUT = typer.Option(
    "--output",
    "-o",
    metavar="OUT",
    readable=False,
    help=".png to look at; .npy (values) or .bin (stored bytes) for a model.",
)


def command(
    file: ImageFile,
    output: Annotated[Path, _OUT],
    flags: ModelFlags,
    daemon: ClientFlags,
    as_json: AsJson = False,
) -> None:
    out = OutputPath(output, "-o")
    out.require_writable(file)
    model = _model_for(output, flags)
    call, geometry = _read_and_check(model, file)
    with daemon.sync_client("preproc") as client:
        result = client.run(call.op, *call.planes, outputs=[model.spec])
    out.write_tensor(result["image"])

    (width, height), spec = geometry.source_size, model.spec
    if as_json:
        terminal.print_json(
            {
                "file": str(file),
                "output": str(output),
                "source_size": [width, height],
                "destination": dataclasses.asdict(geometry.destination),
                "spec": _spec_report(spec),
                "bytes": spec.nbytes,
                **terminal.run_report(result),
            }
        )
        return
    print(terminal.printable(f"Wrote {output}: {_describe(spec, output.suffix.lower())}"))
    print(f"The {width}x{height} image became {geometry.destination}")
    print(terminal.describe_run(result))


def _model_for(output: Path, flags: ModelFlags) -> ModelInput:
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


def _read_and_check(model: ModelInput, file: Path) -> tuple[PreprocCall, Geometry]:
    """Makes the daemon's checks here, so that none is started for a job that it would refuse."""
    with reading_image():
        photo = read_for(model, file)
    try:
        call, spec, geometry = call_for(model, image_input(photo))
        admit(Request(call.op, tuple(specs_of(call.planes, "image")), (spec,)))
    except FieldError as error:
        flag = "--interpolation" if error.field == "interpolation" else "--resize"
        raise InvalidRequest(flag, error.reason) from None
    return call, geometry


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
