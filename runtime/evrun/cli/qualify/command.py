"""evrun qualify

The cases are imported inside the command, because every private daemon loads this module.
"""

import asyncio
import dataclasses
from typing import TYPE_CHECKING, Annotated

import typer

from evrun.cli.daemon import AccessFlags, open_async_client
from evrun.cli.flag_groups import with_flag_groups
from evrun.cli.flag_values import refusal
from evrun.cli.options import AsJson, Connect
from evrun.cli.terminal import print_json
from evrun.errors import Error, InvalidRequest

if TYPE_CHECKING:
    from evrun.qualify.case import Case
    from evrun.qualify.report import Options, Report

_MAX_SAMPLES = 100_000


@with_flag_groups
def qualify(
    connect: Connect = None,
    correctness_only: Annotated[
        bool, typer.Option("--correctness-only", help="Time nothing.")
    ] = False,
    latency_only: Annotated[
        bool, typer.Option("--latency-only", help="Run only the timed cases.")
    ] = False,
    list_cases: Annotated[
        bool, typer.Option("--list-cases", help="Name the cases, and use no daemon.")
    ] = False,
    filters: Annotated[
        list[str] | None,
        typer.Option(
            "--filter",
            metavar="TEXT",
            help="Only cases with this in their names; * is a wildcard. It may be repeated.",
        ),
    ] = None,
    samples: Annotated[int, typer.Option(metavar="N", help="Timed jobs for each timed case.")] = 30,
    as_json: AsJson = False,
    *,
    access: AccessFlags,
) -> None:
    """Check a daemon's devices byte for byte, and time them."""
    from evrun.cli.qualify.display import conclusion, print_cases, print_report
    from evrun.qualify.report import Mode, Options, Verdict
    from evrun.qualify.selection import matching_cases

    if correctness_only and latency_only:
        raise InvalidRequest("--latency-only", "cannot go with --correctness-only")
    if not 1 <= samples <= _MAX_SAMPLES:
        raise refusal("--samples", samples, f"must be from 1 to {_MAX_SAMPLES}")
    mode = Mode.CORRECTNESS if correctness_only else Mode.LATENCY if latency_only else Mode.BOTH
    options = Options(mode=mode, filters=tuple(filters or ()), samples=samples)
    cases = matching_cases(options.filters, only_timed=latency_only)
    if list_cases:
        print_cases(cases, as_json)
        return

    report = asyncio.run(_run(connect, access, cases, options))
    if as_json:
        print_json(dataclasses.asdict(report))
    else:
        print_report(report)
    if report.verdict is not Verdict.PASSED:
        raise Error(conclusion(report))


async def _run(
    address: str | None, access: AccessFlags, cases: "list[Case]", options: "Options"
) -> "Report":
    from evrun.cli.qualify.progress import progress_line
    from evrun.qualify.runner import run_cases

    async with open_async_client(address, access) as client:
        with progress_line() as progress:
            return await run_cases(client, cases, options, progress)
