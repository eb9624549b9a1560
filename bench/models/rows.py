"""The models table."""

import tempfile
from pathlib import Path

from bench.cameras import rtsp
from bench.measure import Row
from bench.models import infer, objects
from bench.tiers import Settings

_WITH_CAMERAS = {
    objects.ONE_PROGRAM: objects.measure_one_program,
    objects.FOUR_PROGRAMS: objects.measure_four_programs,
}


def measure_models(settings: Settings) -> list[Row]:
    rows = []
    for title in filter(settings.wants, _WITH_CAMERAS):
        if not rtsp.MEDIAMTX:
            print(f"Skipped {title!r}: {rtsp.MISSING}")
            continue
        with tempfile.TemporaryDirectory() as folder:
            rows += _WITH_CAMERAS[title](Path(folder))
    if settings.wants(infer.TITLE):
        rows.append(infer.against_the_caller(settings.threads, settings.seconds))
    return rows
