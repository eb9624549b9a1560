"""evrun qualify"""

import asyncio
import dataclasses

from evrun.cli.common.connection import ClientFlags
from evrun.cli.common.flags import AsJson, flag, refusal
from evrun.cli.common.terminal import print_json
from evrun.cli.qualify.display import conclusion, print_cases, print_report, progress_line
from evrun.errors import Error, InvalidRequest
from evrun.qualify.report import Mode, Options, Qualification, Verdict
from evrun.qualify.runner import run_cases
from evrun.qualify.suite import matching_cases

_MAX_SAMPLES = 100_000


@dataclasses.dataclass(frozen=True, kw_only=True)
class QualifyFlags:
    correctness_only: bool = flag("", "Time nothing.", False)
    latency_only: bool = flag("", "Run only the timed cases, and check their results.", False)
    list_cases: bool = flag("", "Name the chosen cases, and use no daemon.", False)
    filter: list[str] | None = flag(
        "TEXT", "Only cases with this in their names; * is a wildcard. Repeat it to add more."
    )
    samples: int = flag("N", f"Timed jobs for each timed case, from 1 to {_MAX_SAMPLES}.", 30)


def command(flags: QualifyFlags, daemon: ClientFlags, as_json: AsJson = False) -> None:
    if flags.correctness_only and flags.latency_only:
        raise InvalidRequest("--latency-only", "cannot go with --correctness-only")
    if not 1 <= flags.samples <= _MAX_SAMPLES:
        raise refusal("--samples", flags.samples, f"must be from 1 to {_MAX_SAMPLES}")
    timing = Mode.LATENCY if flags.latency_only else Mode.BOTH
    mode = Mode.CORRECTNESS if flags.correctness_only else timing
    options = Options(mode=mode, filters=tuple(flags.filter or ()), samples=flags.samples)
    cases = matching_cases(options.filters, only_timed=flags.latency_only)
    if flags.list_cases:
        print_cases(cases, as_json)
        return

    async def run() -> Qualification:
        async with daemon.client("qualify") as client:
            with progress_line() as progress:
                return await run_cases(client, cases, options, progress)

    report = asyncio.run(run())
    if as_json:
        print_json(dataclasses.asdict(report))
    else:
        print_report(report)
    if report.verdict is not Verdict.PASSED:
        raise Error(conclusion(report))
