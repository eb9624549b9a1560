"""Writes the pages, and draws the chart."""

from pathlib import Path
from typing import Annotated

import typer

from bench.publish.chart import save_chart
from bench.publish.pages import write_pages
from bench.report import Report

_ROOT = Path(__file__).parents[2]


def main(
    paths: Annotated[
        list[Path],
        typer.Argument(exists=True, dir_okay=False, help="From --json, each with any suites."),
    ],
    root: Annotated[Path, typer.Option(help="The checkout whose pages to write.")] = _ROOT,
) -> None:
    """Writes the results of several runs into the README and docs/performance.md.

    The tables of any suite that no file has stay as they are.
    """
    reports = list(map(Report.load, paths))
    for path, report in zip(paths, reports, strict=True):
        if report.only or report.threads != 1:
            raise typer.BadParameter(f"{path} is from a run with --only or --threads")
        if (report.cpu, report.versions) != (reports[0].cpu, reports[0].versions):
            raise typer.BadParameter(f"{path} has another CPU or other versions than {paths[0]}")
    save_chart(write_pages(reports, root), root / "docs/images/performance.svg")


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app()
