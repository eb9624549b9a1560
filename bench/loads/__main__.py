"""Runs each load beside a light client, on a daemon of its own. Exits with 1 if any row misses."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated

import typer

from bench.loads import table
from bench.loads.kinds import LOADS
from bench.loads.load import Transport
from bench.loads.trial import run_trial

_PAGE = Path(__file__).parents[2] / "docs/under-load.md"


def main(
    only: Annotated[
        list[str] | None, typer.Option(help="Run the rows whose name contains this. It may repeat.")
    ] = None,
    seconds: Annotated[
        float, typer.Option(min=0, max=600, help="The least time that each load runs.")
    ] = 2,
    transport: Annotated[
        Transport, typer.Option(help="For the loads' sessions. With both, half use each.")
    ] = Transport.BOTH,
    json_path: Annotated[Path | None, typer.Option("--json", help="Also write JSON here.")] = None,
    publish: Annotated[
        bool, typer.Option("--publish", help="Put the table in docs/under-load.md.")
    ] = False,
) -> None:
    if only and publish:
        raise typer.BadParameter("needs every row, so it takes no --only", param_hint="--publish")
    for text in only or ():
        if not any(text.lower() in name.lower() for name in LOADS):
            raise typer.BadParameter(f"no row's name contains {text!r}", param_hint="--only")
    rows = []
    print(table.TEXT_HEAD)
    for name, load in LOADS.items():
        if not only or any(text.lower() in name.lower() for text in only):
            rows.append(run_trial(load, seconds, transport))
            print(table.as_text(rows[-1]), flush=True)
    missed = sum(bool(row.faults) for row in rows)
    print(f"{len(rows) - missed} of {len(rows)} rows met every target.")
    if json_path:
        json_path.write_text(json.dumps(list(map(dataclasses.asdict, rows)), indent=2) + "\n")
    if publish:
        _PAGE.write_text(table.with_table(_PAGE.read_text(), rows))
    raise typer.Exit(bool(missed))


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app()
