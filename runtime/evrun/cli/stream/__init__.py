"""evrun stream"""

import asyncio
from typing import Annotated

import typer

from evrun.cli.common.connection import ModelClientFlags
from evrun.cli.common.flags import AsJson
from evrun.cli.common.model_flags import ModelFlags
from evrun.cli.stream.flags import OutputFlags, SourceFlags, StageFlags
from evrun.cli.stream.inputs import Inputs
from evrun.cli.stream.recipes import FlagRecipe, GivenRecipe, Recipe, StageRecipe
from evrun.cli.stream.run import StreamRun
from evrun.errors import InvalidRequest
from evrun.media.video.pipeline import distinctly_named

_SOURCES = typer.Argument(
    metavar="SOURCE...",
    help="A video, a photograph, a folder of photographs, rtsp://..., /dev/video0, "
    "or the name of one of the daemon's cameras.",
)
_PIPELINE = typer.Option(
    "--pipeline",
    metavar="FILE|NAME",
    help="Run this TOML file's stages, or one of the daemon's pipelines, on each frame.",
    show_default="the model's input that the flags describe",
)


def command(
    output: OutputFlags,
    reading: SourceFlags,
    finding: StageFlags,
    model: ModelFlags,
    daemon: ModelClientFlags,
    locations: Annotated[list[str] | None, _SOURCES] = None,
    pipeline: Annotated[str | None, _PIPELINE] = None,
    as_json: AsJson = False,
) -> None:
    """Without a model, --pipeline, --size or --preset, it makes a 640x640 letterbox."""
    if not (locations or reading.cameras):
        raise typer.BadParameter("name at least one, or give --cameras", param_hint="SOURCE...")
    locations, is_connected = locations or [], daemon.connect is not None
    try:
        reading.require_valid()
        sources = distinctly_named(reading.sources(locations), reading.color_matrix)
        inputs = Inputs(sources[: len(locations)], sources[len(locations) :])
        output.require_usable([*inputs.paths, *filter(None, [pipeline, reading.cameras])])
        if reading.fps and output.every > 1:
            raise InvalidRequest("--every", "cannot go with --fps, which also skips frames")
        if output.video and len(sources) > 1:
            advice = "run the command once for each"
            raise InvalidRequest("--video", f"takes one source, got {len(sources)}; {advice}")
        if finding.track and len(inputs.photographs) > 1:
            advice = "if they are a video's frames, join them into one"
            raise InvalidRequest("--track", f"follows nothing between photographs; {advice}")
        recipe: Recipe
        if stages := finding.stages():
            if pipeline is not None:
                advice = "add a detect or classify stage to it instead"
                raise InvalidRequest(
                    "--pipeline", f"cannot go with --detect or --classify; {advice}"
                )
            recipe = StageRecipe(stages, model, output)
        elif pipeline is None:
            recipe = FlagRecipe(model, output, is_connected)
        else:
            recipe = GivenRecipe(pipeline, model, output, is_connected)
        asyncio.run(StreamRun(inputs, reading, recipe, output).until_stopped(daemon, as_json))
    except InvalidRequest as error:
        raise reading.naming_flags(error if pipeline else finding.naming_flags(error)) from None
