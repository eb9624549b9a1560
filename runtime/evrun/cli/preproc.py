"""evrun preproc"""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import numpy as np
import typer

from evkernels.dtypes import DType
from evkernels.layouts import Channels, MlaTiled, Planar
from evkernels.spec import TensorSpec
from evrun.cli import options, terminal
from evrun.cli.daemon import AccessFlags, open_client
from evrun.cli.input_file import read_gray_or_rgb
from evrun.cli.options import AsJson, Connect, ImageFile
from evrun.cli.output_file import replacing, require_writable
from evrun.cli.preproc_flags import AxisOrder, ChannelOrder, Flags, OutputDType, Resize
from evrun.cli.preproc_request import build_request
from evrun.client.tensor import Tensor
from evrun.ops import Interpolation


def _option(panel: str, text: str, **settings: Any) -> Any:
    return typer.Option(help=text, rich_help_panel=panel, **settings)


def preproc(
    file: ImageFile,
    size: Annotated[str, typer.Option(metavar="WxH", help="The output's width and height.")],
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
    resize: Annotated[
        Resize, _option("Geometry", "Keep the proportions and pad, or fill the output.")
    ] = Resize.LETTERBOX,
    interpolation: Annotated[
        Interpolation,
        _option("Geometry", f"One of {', '.join(Interpolation)}.", metavar="MODE"),
    ] = Interpolation.BILINEAR,
    padding: Annotated[
        str, _option("Geometry", "The letterbox's colour, in 0..255.", metavar="R,G,B")
    ] = "114",
    dtype: Annotated[
        OutputDType | None,
        _option(
            "Values",
            f"One of {', '.join(OutputDType)}. All but uint8 hold (pixel / 255 - mean) / std.",
            metavar="DTYPE",
            show_default="int8 with --scale, float32 with --mean or --std, else uint8",
        ),
    ] = None,
    mean: Annotated[
        str | None, _option("Values", "In 0..1 units.", metavar="R,G,B", show_default="0")
    ] = None,
    std: Annotated[
        str | None, _option("Values", "In 0..1 units.", metavar="R,G,B", show_default="1")
    ] = None,
    scale: Annotated[
        str | None,
        _option("Values", "int8 is round(value / scale) + zero point.", metavar="NUMBER"),
    ] = None,
    zero_point: Annotated[
        int | None, _option("Values", "In -128..127.", metavar="INTEGER", show_default="0")
    ] = None,
    channel_order: Annotated[
        ChannelOrder, _option("Storage", "The order in which channels are stored.")
    ] = ChannelOrder.RGB,
    layout: Annotated[AxisOrder, _option("Storage", "The order of the axes.")] = AxisOrder.HWC,
    tile: Annotated[
        str | None, _option("Storage", "Store MLA tiles of this size, in a .bin.", metavar="WxH")
    ] = None,
    tile_channels: Annotated[
        Channels | None,
        _option("Storage", "Store 3 or 16 channels a pixel.", show_default="compact"),
    ] = None,
    connect: Connect = None,
    as_json: AsJson = False,
    token_file: options.TokenFile = None,
    tls: options.UseTls = False,
    tls_ca: options.TlsCa = None,
    tls_cert: options.TlsCert = None,
    tls_key: options.TlsKey = None,
) -> None:
    """Resize an image into a picture to look at, or into a model's input."""
    flags = Flags(
        size=size,
        output=output,
        resize=resize,
        interpolation=interpolation,
        padding=padding,
        dtype=dtype,
        mean=mean,
        std=std,
        scale=scale,
        zero_point=zero_point,
        channel_order=channel_order,
        layout=layout,
        tile=tile,
        tile_channels=tile_channels,
    )
    require_writable(output, file)
    spec = flags.output_spec()
    pixels = read_gray_or_rgb(file)
    op = build_request(flags, spec, file, pixels)
    with open_client(connect, AccessFlags(token_file, tls, tls_ca, tls_cert, tls_key)) as client:
        result = client.run(op, pixels, outputs=[spec])
    with replacing(output) as draft:
        _WRITERS[flags.extension](draft, result["image"])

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
    print(terminal.printable(f"Wrote {output}: {_describe(spec, flags.extension)}"))
    print(f"The {width}x{height} image became {op.destination}")
    print(terminal.describe_run(result))


def _write_png(file: BinaryIO, tensor: Tensor) -> None:
    from PIL import Image

    Image.fromarray(np.asarray(tensor)).save(file, "PNG")


def _write_npy(file: BinaryIO, tensor: Tensor) -> None:
    # The format has no bfloat16, and float32 holds every one exactly.
    values = np.asarray(tensor, np.float32 if tensor.spec.dtype is DType.BFLOAT16 else None)
    if isinstance(tensor.spec.layout, Planar):
        values = np.moveaxis(values, -1, 0)
    np.save(file, np.ascontiguousarray(values))


def _write_bin(file: BinaryIO, tensor: Tensor) -> None:
    file.write(tensor.tobytes())


_WRITERS = {".png": _write_png, ".npy": _write_npy, ".bin": _write_bin}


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
