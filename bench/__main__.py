"""Prints our time, the peer's and the ratio for each row. Exits with 1 if a ratio is missed."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

from bench.caller import measure_caller
from bench.cameras import live_cameras, rtsp, video_file
from bench.kernels import measure_kernels
from bench.measure import Row
from bench.models.rows import measure_models
from bench.pipelines.rows import measure_pipelines
from bench.report import Report, Suite
from bench.service.rows import measure_service
from bench.tiers import Settings, in_new_process, on_each_tier
from bench.tracking.rows import measure_tracking


def _table(rows: list[Row], title: str) -> Table:
    table = Table("Case", title=title, box=None)
    for heading in ("Ours", "Peer", "In", "Ratio", "Required", "Goal"):
        table.add_column(heading, justify="right")
    table.add_column("Fastest peer")
    for row in rows:
        times = [row.unit.show(row.ours), row.unit.show(row.theirs), row.unit]
        if row.kernel_seconds is not None:
            times[0] += f" (kernel {row.kernel_seconds * 1e6:.0f})"
        ratio = f"{row.ratio:.2f}" if row.passes else f"[red]MISSED {row.ratio:.2f}"
        sign = "≤ " if row.at_most else ""
        targets = (f"{sign}{target:g}" if target else "" for target in (row.required, row.goal))
        table.add_row(row.case, *times, ratio, *targets, row.peer)
    return table


def _measure(suite: Suite, settings: Settings) -> Iterator[tuple[str, list[Row]]]:
    """The suite's tables, each with its title."""
    threads = f"{settings.threads} thread(s)"
    match suite:
        case Suite.CALLER:
            for rows in on_each_tier(measure_caller, settings):
                yield f"What the caller waits on {rows[0].isa}, {threads}", rows
        case Suite.SERVICE:
            if rows := in_new_process(measure_service, settings):
                yield f"Service time, {threads}", rows
        case Suite.KERNELS:
            for rows in on_each_tier(measure_kernels, settings):
                yield f"Kernel time on {rows[0].isa}, {threads}", rows
        case Suite.VIDEO if settings.wants(video_file.TITLE):
            rows = asyncio.run(video_file.measure_video_file(settings.seconds))
            yield "Time a frame, on all cores", rows
        case Suite.PIPELINES:
            if rows := measure_pipelines(settings):
                yield "Pipelines, on all cores", rows
        case Suite.MODELS:
            if rows := measure_models(settings) + measure_tracking(settings):
                yield "Models, on all cores", rows


def _crowds(console: Console, settings: Settings) -> list[live_cameras.Crowd]:
    if not settings.wants(live_cameras.TITLE):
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


def main(
    suite: Annotated[
        list[Suite] | None, typer.Option(help="Run only this table. It may repeat.")
    ] = None,
    only: Annotated[str, typer.Option(help="Run the rows whose name contains this.")] = "",
    threads: Annotated[int, typer.Option(min=1, max=4, help="For us and for the peers.")] = 1,
    seconds: Annotated[float, typer.Option(help="How long to time each row.")] = 1,
    json_path: Annotated[Path | None, typer.Option("--json", help="Also write JSON here.")] = None,
) -> None:
    console, settings = Console(width=180), Settings(only, threads, seconds)
    report = Report.start(only, threads)
    for name in dict.fromkeys(suite or Suite):
        if name is Suite.CAMERAS:
            report.crowds += _crowds(console, settings)
        for title, rows in _measure(name, settings):
            console.print(_table(rows, title))
            report.rows.setdefault(name, []).extend(rows)
        if json_path:  # after each suite, so that a later failure does not lose it
            report.save(json_path)
    if not (report.rows or report.crowds):
        raise typer.BadParameter(f"no row's name contains {only!r}", param_hint="--only")
    raise typer.Exit(0 if report.passes else 1)


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app()
