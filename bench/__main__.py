"""Prints our time, the peer's and the ratio for each row. Exits with 1 if a ratio is missed."""

import asyncio
import dataclasses
import json
from enum import StrEnum
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from bench import tiers, worst_case
from bench.caller import measure_caller
from bench.cameras import live_cameras, rtsp, video_file
from bench.kernels import measure_kernels
from bench.measure import Row
from bench.service.rows import measure_service


def _table(rows: list[Row], title: str) -> Table:
    table = Table("Case", title=title, box=None)
    for heading in ("Ours, µs", "Peer, µs", "Ratio", "Required", "Goal"):
        table.add_column(heading, justify="right")
    table.add_column("Fastest peer")
    for row in rows:
        times = [f"{seconds * 1e6:.0f}" for seconds in (row.ours_seconds, row.peer_seconds)]
        if row.kernel_seconds is not None:
            times[0] += f" (kernel {row.kernel_seconds * 1e6:.0f})"
        ratio = f"{row.ratio:.2f}" if row.passes else f"[red]MISSED {row.ratio:.2f}"
        sign = "≤ " if row.at_most else ""
        targets = (f"{sign}{target:g}" if target else "" for target in (row.required, row.goal))
        table.add_row(row.case, *times, ratio, *targets, row.peer)
    return table


def _on_each_tier(
    measure: tiers.Measure, title: str, console: Console, only: str, threads: int, seconds: float
) -> list[Row]:
    rows = []
    for tier in tiers.on_each_tier(measure, tiers.Settings(only, threads, seconds)):
        console.print(_table(tier, f"{title} on {tier[0].isa}, {threads} thread(s)"))
        rows += tier
    return rows


def _service(console: Console, only: str, threads: int, seconds: float) -> list[Row]:
    rows = asyncio.run(measure_service(only, threads, seconds))
    if only.lower() in worst_case.TITLE.lower():
        rows.append(worst_case.measure_worst_case())
    if rows:
        console.print(_table(rows, f"Service time, {threads} thread(s)"))
    return rows


def _video(console: Console, only: str, threads: int, seconds: float) -> list[Row]:
    if only.lower() not in video_file.TITLE.lower():
        return []
    rows = asyncio.run(video_file.measure_video_file(seconds))
    console.print(_table(rows, "Time a frame, on all cores"))
    return rows


def _crowds(console: Console, only: str) -> list[live_cameras.Crowd]:
    if only.lower() not in live_cameras.TITLE.lower():
        return []
    if not rtsp.MEDIAMTX:
        console.print(f"Skipped {live_cameras.TITLE!r}: {rtsp.MISSING}")
        return []
    crowds = [live_cameras.measure_crowd(size) for size in ((1280, 720), (1920, 1080))]
    headings = (
        "Age, ms: median",
        "oldest",
        "longest wait",
        "Peak MiB: first half",
        "second",
        "Done: least",
        "most",
    )
    table = Table("Case", *headings, "", title="A consumer that is too slow", box=None)
    for crowd in crowds:
        figures = (
            crowd.median_age * 1e3,
            crowd.oldest_age * 1e3,
            crowd.longest_wait * 1e3,
            *crowd.mebibytes,
            *crowd.done,
        )
        verdict = "" if crowd.passes else "[red]MISSED"
        table.add_row(crowd.case, *(f"{figure:.0f}" for figure in figures), verdict)
    console.print(table)
    return crowds


class Suite(StrEnum):
    CALLER = "caller"
    SERVICE = "service"
    KERNELS = "kernels"
    CAMERAS = "cameras"


def main(
    suite: Annotated[Suite | None, typer.Option(help="Run only this table.")] = None,
    only: Annotated[str, typer.Option(help="Run the rows whose name contains this.")] = "",
    threads: Annotated[int, typer.Option(min=1, max=4, help="For us and for the peers.")] = 1,
    seconds: Annotated[float, typer.Option(help="How long to time each row.")] = 1.5,
    json_path: Annotated[Path | None, typer.Option("--json", help="Also write JSON here.")] = None,
) -> None:
    console, rows = Console(width=160), []
    for name, measure in (
        (Suite.CALLER, partial(_on_each_tier, measure_caller, "What the caller waits")),
        (Suite.SERVICE, _service),
        (Suite.KERNELS, partial(_on_each_tier, measure_kernels, "Kernel time")),
        (Suite.CAMERAS, _video),
    ):
        if suite in (None, name):
            rows += measure(console, only, threads, seconds)
    crowds = _crowds(console, only) if suite in (None, Suite.CAMERAS) else []
    if not (rows or crowds):
        raise typer.BadParameter(f"no row's name contains {only!r}", param_hint="--only")
    if json_path:
        packages = (
            "evrun",
            "opencv-python-headless",
            "ihist",
            "numpy",
            "pillow",
            "grpcio",
            "av",
            "onnxruntime",
            "ml_dtypes",
        )
        report = {
            "threads": threads,
            "versions": {package: metadata.version(package) for package in packages},
            "rows": [dataclasses.asdict(row) | {"ratio": row.ratio} for row in rows],
            "live_cameras": [dataclasses.asdict(crowd) for crowd in crowds],
        }
        json_path.write_text(json.dumps(report, indent=2) + "\n")
    raise typer.Exit(0 if all(row.passes for row in rows) and all(c.passes for c in crowds) else 1)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app()
