"""evrun stream"""

import asyncio
import dataclasses
from typing import Annotated

import typer

from evrun.cli.daemon import AccessFlags
from evrun.cli.flag_groups import with_flag_groups
from evrun.cli.model_flags import ModelFlags
from evrun.cli.options import Connect
from evrun.cli.stream.flags import OutputFlags
from evrun.cli.stream.source_flags import SourceFlags
from evrun.errors import InvalidRequest


@with_flag_groups
def stream(
    locations: Annotated[
        list[str] | None,
        typer.Argument(metavar="SOURCE...", help="A video file, rtsp://..., or /dev/video0."),
    ] = None,
    *,
    outputs: OutputFlags,
    reading: SourceFlags,
    model: ModelFlags,
    connect: Connect = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")] = False,
    access: AccessFlags,
) -> None:
    """Turn the frames of cameras and videos into a model's input, until they end or Ctrl-C.

    Without --size or --preset, that is a 640x640 letterbox.
    """
    from evrun.cli.stream.run import StreamRun

    if not (locations or reading.cameras):
        raise typer.BadParameter("name at least one, or give --cameras", param_hint="SOURCE...")
    if model.size is None and not model.preset:
        model = dataclasses.replace(model, size="640x640")
    try:
        sources = reading.sources(locations or [])
        outputs.require_usable([str(source.location) for source in sources])
        run = StreamRun(sources, reading, model, outputs, as_json)
        asyncio.run(run.until_stopped(connect, access))
    except InvalidRequest as error:
        raise reading.in_terms_of_flags(error) from None
