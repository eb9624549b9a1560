"""Runs each of the pipelines' cases, on a daemon of its own."""

import asyncio
import tempfile
from pathlib import Path

from bench.cameras import rtsp
from bench.measure import Row
from bench.pipelines import photographs, uplink, watchers
from bench.tiers import Settings

_CASES = {
    uplink.TITLE: uplink.measure_uplink,
    watchers.SECOND_WATCHER: watchers.measure_second_watcher,
    watchers.TENFOLD_CAMERAS: watchers.measure_tenfold_cameras,
    watchers.TENFOLD_WATCHERS: watchers.measure_tenfold_watchers,
    photographs.TITLE: photographs.measure_photographs,
}


def measure_pipelines(settings: Settings) -> list[Row]:
    rows = []
    for title in filter(settings.wants, _CASES):
        if title == uplink.TITLE and not rtsp.MEDIAMTX:
            print(f"Skipped {title!r}: {rtsp.MISSING}")
            continue
        with tempfile.TemporaryDirectory() as folder:
            rows += asyncio.run(_CASES[title](Path(folder)))
    return rows
