"""What the examples with a model share: a SOURCE is a photograph, a video or a camera."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import evrun
from evrun import media

PHOTO = str(Path(__file__).with_name("coffee.jpg"))
MODELS = Path("build/models")  # where examples/export_model.py puts them


def observe(pipeline: evrun.Pipeline, source: str, models: Path) -> Iterator[evrun.Observation]:
    """One observation for a photograph, or one for each frame, until Ctrl-C."""
    try:
        with (
            contextlib.suppress(KeyboardInterrupt),
            evrun.sync.local(models=models) as client,
            client.watch(pipeline, media.Source(source)) as results,
        ):
            yield from results
    except evrun.Error as error:
        sys.exit(str(error))
