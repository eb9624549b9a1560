"""Fills each block between `<!-- bench: NAME -->` and `<!-- end -->`, and draws the chart."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from bench.publish import blocks
from bench.publish.chart import save_chart
from bench.publish.results import Results, gather
from bench.report import Report, Suite

_ROOT = Path(__file__).parents[2]
_TABLES = (Suite.CALLER, Suite.SERVICE, Suite.KERNELS, Suite.VIDEO)


def _filled(page: Path, texts: Mapping[str, str]) -> str:
    content = page.read_text()
    for name, text in texts.items():
        start, end = f"<!-- bench: {name} -->", "<!-- end -->"
        parts = re.split(f"{start}.*?{end}", content, flags=re.DOTALL)
        if len(parts) != 2:
            raise typer.BadParameter(f"{page} needs one block from {start} to {end}")
        content = f"{start}\n\n{text}\n\n{end}".join(parts)
    return content


def _pages(root: Path, reports: Sequence[Report], results: Results) -> dict[Path, str]:
    headlines = {
        "caller": blocks.for_each_tier(blocks.caller_headlines, results[Suite.CALLER]),
        "kernels": blocks.for_each_tier(blocks.kernel_headlines, results[Suite.KERNELS]),
    }
    full = {"machine": blocks.machine(reports[0], results), "tally": blocks.tally(results)}
    full |= {suite: blocks.for_each_tier(blocks.full_table, results[suite]) for suite in _TABLES}
    if crowds := [crowd for report in reports for crowd in report.crowds]:
        full[Suite.CAMERAS] = blocks.crowds_table(crowds)
    pages = {root / "README.md": headlines, root / "docs/performance.md": full}
    return {page: _filled(page, texts) for page, texts in pages.items()}


def main(
    paths: Annotated[
        list[Path],
        typer.Argument(exists=True, dir_okay=False, help="From --json, each with any suites."),
    ],
    root: Annotated[Path, typer.Option(help="The checkout whose pages to write.")] = _ROOT,
) -> None:
    """Writes the results of several runs into the README and docs/performance.md."""
    reports = list(map(Report.load, paths))
    for path, report in zip(paths, reports, strict=True):
        if report.only or report.threads != 1:
            raise typer.BadParameter(f"{path} is from a run with --only or --threads")
        if (report.cpu, report.versions) != (reports[0].cpu, reports[0].versions):
            raise typer.BadParameter(f"{path} has another CPU or other versions than {paths[0]}")
    results = gather(reports)
    if missing := [suite for suite in _TABLES if suite not in results]:
        raise typer.BadParameter(f"no file has the suite {' or '.join(missing)}")
    for page, content in _pages(root, reports, results).items():
        page.write_text(content)
    save_chart(results, root / "docs/images/performance.svg")


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app()
