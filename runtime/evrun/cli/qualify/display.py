"""What `evrun qualify` prints for a person, and its list of cases."""

from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.table import Column, Table

from evrun.cli.terminal import plain_console, print_json, printable
from evrun.qualify.case import Case
from evrun.qualify.report import CaseResult, Outcome, Report, Verdict
from evrun.wire.status import DeviceStatus

_Row = Sequence[object]


def print_cases(cases: Sequence[Case], as_json: bool) -> None:
    if as_json:
        listed = [{"name": c.name, "targets": c.targets, "timed": c.is_timed} for c in cases]
        print_json({"cases": listed})
    else:
        print("\n".join(case.name for case in cases))


def print_report(report: Report) -> None:
    console, daemon = plain_console(), report.daemon
    transport = "shared memory" if daemon.shared_memory else "bytes inside gRPC"
    _say(console, f"evrun {daemon.version} at {daemon.address}, {transport}")
    for device in report.devices:
        _say(console, _describe(device))
    _print_table(console, ("Checked", "Target"), ("Passed",), list(_group_rows(report.cases)))
    _print_timings(console, report)

    console.print()
    for line in _problems(report.cases):
        _say(console, line, "red")
    for gap in report.unchecked:
        _say(console, f"Not checked: {gap.operation} on {gap.target}; {gap.reason}", "yellow")
    used = {result.target for result in report.cases}
    for target in (d.target for d in report.devices if d.emulated and d.target in used):
        _say(console, f"{target} is emulated: its results are those of the daemon's CPU", "yellow")
    if report.verdict is Verdict.PASSED:
        _say(console, conclusion(report), "bold green")


def conclusion(report: Report) -> str:
    total = len(report.cases)
    if report.verdict is Verdict.NOTHING_CHECKED:
        return "nothing was checked: no device has the operations of the chosen cases"
    if report.verdict is Verdict.FAILED:
        counts = Counter(result.outcome for result in report.cases)
        parts = [f"{counts[kind]} {kind.replace('_', ' ')}" for kind in Outcome if counts[kind]]
        return f"qualification failed: {', '.join(parts)}"
    return f"Passed {total} of {total} in {report.seconds:.1f} s"


def _describe(device: DeviceStatus) -> str:
    emulated = " (emulated)" if device.emulated else ""
    operations = ", ".join(device.operations) or "no operations"
    cores = f"{device.isa}, {device.workers} worker{'s' * (device.workers != 1)}"
    return f"{device.target}: {device.name}{emulated}, {cores}; {operations}"


def _group_rows(results: Sequence[CaseResult]) -> Iterator[_Row]:
    groups: dict[tuple[str, str], list[bool]] = {}
    for result in results:
        key = result.name.rpartition("/")[0], result.target
        groups.setdefault(key, []).append(result.outcome is Outcome.PASSED)
    for key, passed in groups.items():
        yield *key, f"{sum(passed)} of {len(passed)}"


def _print_timings(console: Console, report: Report) -> None:
    times: list[_Row] = []
    sizes: list[_Row] = []
    for result in report.cases:
        if (latency := result.latency) and (storage := result.storage):
            which = result.name.replace("/workloads/", " "), result.target
            seconds = (
                latency.median_seconds,
                max(latency.samples_seconds),
                latency.median_kernel_seconds,
                latency.client_cpu_seconds_per_job,
            )
            nbytes = storage.input_bytes, storage.output_bytes, storage.workspace_bytes
            times.append((*which, *(f"{value * 1e3:.3f}" for value in seconds)))
            sizes.append((*which, *(f"{value:,}" for value in nbytes)))
    figures = ("Median", "Slowest", "Kernel", "Client CPU")
    _print_table(console, ("Submit to completion, ms", "Target"), figures, times)
    if times:
        count = report.options.samples
        legend = (
            f"Samples: {count}. Kernel is a median; Client CPU is this process's mean for a job."
        )
        _say(console, legend, "dim")
    _print_table(console, ("Storage, bytes", "Target"), ("Inputs", "Outputs", "Workspace"), sizes)


def _problems(results: Sequence[CaseResult]) -> Iterator[str]:
    not_run = Counter(result.problem for result in results if result.outcome is Outcome.NOT_RUN)
    for result in results:
        if result.outcome not in (Outcome.PASSED, Outcome.NOT_RUN):
            yield f"{result.outcome.upper()} {result.name} on {result.target}: {result.problem}"
    for problem, count in not_run.items():
        yield f"{count} NOT RUN: {problem}"


def _print_table(
    console: Console, labels: Sequence[str], figures: Sequence[str], rows: Sequence[_Row]
) -> None:
    if not rows:
        return
    columns = [Column(heading, overflow="fold") for heading in labels]
    columns += [Column(heading, overflow="fold", justify="right") for heading in figures]
    table = Table(*columns, box=None, pad_edge=False, header_style="bold cyan")
    for row in rows:
        table.add_row(*map(str, row))
    console.print()
    console.print(table)


def _say(console: Console, line: str, style: str | None = None) -> None:
    console.print(printable(line), style=style, soft_wrap=True)
