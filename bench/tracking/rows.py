"""Runs the comparison in its own environment, and makes a row of each rate."""

import json
import os
import subprocess
from pathlib import Path

from bench.measure import Row, Unit
from bench.tiers import Settings

TITLE = "IDF1 of track=True"
_ROOT = Path(__file__).parents[2]
_REQUIRED = 0.99  # of the peer's IDF1, which is a little stricter than within one point


def measure_tracking(settings: Settings) -> list[Row]:
    if not settings.wants(TITLE):
        return []
    subprocess.run(["make", "--silent", "build/trackers/.ready"], cwd=_ROOT, check=True)
    printed = subprocess.check_output(
        [_ROOT / "build/trackers/bin/python", "-m", "bench.tracking"],
        cwd=_ROOT,
        env=os.environ | {"PYTHONPATH": "runtime"},
    )
    report = json.loads(printed)
    return [
        Row(
            case=f"{TITLE}, {rate}",
            ours=ours,
            peer=report["peer"],
            theirs=theirs,
            unit=Unit.IDF1,
            required=_REQUIRED,
            goal=1,
        )
        for rate, (ours, theirs) in report["idf1"].items()
    ]
