"""evrun stream"""

import asyncio
import dataclasses
from typing import Annotated

import typer

from evrun.cli.common.connection import ClientFlags
from evrun.cli.common.flags import AsJson
from evrun.cli.common.model_flags import ModelFlags
from evrun.cli.stream.flags import OutputFlags, SourceFlags
from evrun.cli.stream.run import StreamRun
from evrun.errors import InvalidRequest

_SOURCES = typer.Argument(metavar="SOURCE...", help="A video file, rtsp://..., or /dev/video0.")


def command(
    output: OutputFlags,
    reading: SourceFlags,
    model: ModelFlags,
    daemon: ClientFlags,
    locations: Annotated[list[str] | None, _SOURCES] = None,
    as_json: AsJson = False,
) -> None:
    """Without --size or --preset, that is a 640x640 letterbox."""
    if not (locations or reading.cameras):
        raise typer.BadParameter("name at least one, or give --cameras", param_hint="SOURCE...")
    if model.size is None and not model.preset:
        model = dataclasses.replace(model, size="640x640")
    try:
        sources = reading.sources(locations or [])
        output.require_usable([str(source.location) for source in sources])
        asyncio.run(StreamRun(sources, reading, model, output).until_stopped(daemon, as_json))
    except InvalidRequest as error:
        raise reading.naming_flags(error) from None
