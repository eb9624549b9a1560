"""Fills each block between `<!-- bench: NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Sequence
from pathlib import Path

import typer

from bench.publish import blocks
from bench.publish.results import gather
from bench.publish.standings import Standing, standings
from bench.report import Report, Suite

_TABLES = [suite for suite in Suite if suite is not Suite.CAMERAS]
_HEADLINES = {Suite.CALLER: blocks.caller_headlines, Suite.KERNELS: blocks.kernel_headlines}


class _Page:
    def __init__(self, path: Path) -> None:
        self._path, self._content = path, path.read_text()

    def __getitem__(self, name: str) -> str:
        return self._block(name)[1]

    def __setitem__(self, name: str, text: str) -> None:
        start, end = self._block(name).span(1)
        self._content = f"{self._content[:start]}\n\n{text}\n\n{self._content[end:]}"

    def save(self) -> None:
        if self._content != self._path.read_text():
            self._path.write_text(self._content)

    def _block(self, name: str) -> re.Match[str]:
        start, end = f"<!-- bench: {name} -->", "<!-- end -->"
        found = list(re.finditer(f"{start}(.*?){end}", self._content, flags=re.DOTALL))
        if len(found) != 1:
            raise typer.BadParameter(f"{self._path} needs one block from {start} to {end}")
        return found[0]


def write_pages(reports: Sequence[Report], root: Path) -> list[Standing]:
    """Returns every row of the page that has a target."""
    readme, page = _Page(root / "README.md"), _Page(root / "docs/performance.md")
    results = gather(reports)
    if all(suite in results for suite in _TABLES):
        page["machine"] = blocks.machine(reports[0], results)
    elif not blocks.describes(page["machine"], reports[0]):
        raise typer.BadParameter("the page has another CPU or other versions, so run every suite")
    for suite, tiers in results.items():
        page[suite] = blocks.suite_tables(tiers)
        if suite in _HEADLINES:
            readme[suite] = blocks.for_each_tier(_HEADLINES[suite], tiers)
    if crowds := [crowd for report in reports for crowd in report.crowds]:
        page[Suite.CAMERAS] = blocks.crowds_table(crowds)
    rows = [row for suite in _TABLES for row in standings(page[suite])]
    page["tally"] = blocks.tally(rows)
    readme.save()
    page.save()
    return rows
