"""What `evrun qualify` prints: its cases, its progress and its report."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.live import Live

from evkernels.catalogue import TIMED, Case
from evrun.cli.common.terminal import plain_console, print_json, print_line, print_table
from evrun.qualify.report import CaseResult, Difference, Outcome, Qualification, Verdict
from evrun.qualify.runner import Progress
from evrun.wire.status import DeviceStatus

_Row = Sequence[object]

_OF_FOREIGN_DEVICES = (Outcome.DIFFERENT, Outcome.REFUSED)


def print_cases(cases: Sequence[Case], as_json: bool) -> None:
    if as_json:
        listed = [
            {"name": c.name, "targets": c.contract.targets, "timed": TIMED in c.kinds}
            for c in cases
        ]
        print_json({"cases": listed})
    else:
        print("\n".join(case.name for case in cases))


@contextlib.contextmanager
def progress_line() -> Iterator[Progress]:
    """Shows which case is running, if stderr is a terminal."""
    console = plain_console(stderr=True)
    if not console.is_interactive:
        yield lambda *_: None
        return
    # A thread that refreshed it would add to the CPU time that is being measured.
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as line:
        yield lambda done, total, name: line.update(f"{done}/{total} {name}", refresh=True)


def print_report(report: Qualification) -> None:
    daemon = report.daemon
    transport = "shared memory" if daemon.shared_memory else "bytes inside gRPC"
    print_line(f"evrun {daemon.version} at {daemon.address}, {transport}")
    for device in report.devices:
        print_line(_describe(device))
    if report.cases:
        has_others = any(result.outcome in _OF_FOREIGN_DEVICES for result in report.cases)
        others = _OF_FOREIGN_DEVICES if has_others else ()
        figures = ("Passed", *(outcome.title() for outcome in others))
        print_table(("Checked", "Target"), _group_rows(report.cases, others), figures)
    _print_timings(report)
    _print_beside_soft(report.cases)

    print()
    for line in _problems(report.cases):
        print_line(line, "red")
    for gap in report.unchecked:
        print_line(f"Not checked: {gap.operation} on {gap.target}; {gap.reason}", "yellow")
    used = {result.target for result in report.cases}
    for target in (d.target for d in report.devices if d.emulated and d.target in used):
        print_line(f"{target} is emulated: its results are those of the daemon's CPU", "yellow")
    if report.verdict is Verdict.PASSED:
        print_line(conclusion(report), "bold green")


def conclusion(report: Qualification) -> str:
    refused = sum(result.outcome is Outcome.REFUSED for result in report.cases)
    total = len(report.cases) - refused
    if report.verdict is Verdict.NOTHING_CHECKED:
        if refused:
            return "nothing was checked: the device refuses every chosen case; --json says why"
        return "nothing was checked: no device has the operations of the chosen cases"
    if report.verdict is Verdict.FAILED:
        counts = Counter(result.outcome for result in report.cases)
        parts = [f"{counts[kind]} {kind.replace('_', ' ')}" for kind in Outcome if counts[kind]]
        return f"qualification failed: {', '.join(parts)}"
    others = f"; {refused} more were refused, and --json says why" if refused else ""
    return f"Passed {total} of {total} in {report.seconds:.1f} s{others}"


def _describe(device: DeviceStatus) -> str:
    emulated = " (emulated)" if device.emulated else ""
    operations = ", ".join(device.operations) or "no operations"
    cores = f"{device.isa}, {device.workers} worker{'s' * (device.workers != 1)}"
    return f"{device.target}: {device.name}{emulated}, {cores}; {operations}"


def _group_rows(results: Sequence[CaseResult], others: Sequence[Outcome]) -> Iterator[_Row]:
    groups = defaultdict[tuple[str, str], Counter[Outcome]](Counter)
    for result in results:
        groups[result.name.rpartition("/")[0], result.target][result.outcome] += 1
    for key, counts in groups.items():
        yield *key, f"{counts[Outcome.PASSED]} of {counts.total()}", *(counts[o] for o in others)


def _print_timings(report: Qualification) -> None:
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
    if times:
        figures = ("Median", "Slowest", "Kernel", "Client CPU")
        print_table(("Submit to completion, ms", "Target"), times, figures)
        legend = "Kernel is a median; Client CPU is this process's mean for a job."
        print_line(f"Samples: {report.options.samples}. {legend}", "dim")
        print_table(("Storage, bytes", "Target"), sizes, ("Inputs", "Outputs", "Workspace"))


def _print_beside_soft(results: Sequence[CaseResult]) -> None:
    rows: list[_Row] = []
    for result in results:
        if soft := result.soft_latency:
            own = f"{result.latency.median_seconds * 1e3:.3f}" if result.latency else result.outcome
            name = result.name.replace("/workloads/", " ")
            rows.append((name, own, f"{soft.median_seconds * 1e3:.3f}"))
    if rows:
        print_table(("Median beside this host's soft device, ms",), rows, ("neat", "soft"))


def _sizes_of(differences: Sequence[Difference]) -> str:
    sizes = [
        f"{each.elements:,} of {each.of:,} in {each.output}, "
        + ("some not finite" if each.largest is None else f"by at most {each.largest:g}")
        for each in differences
    ]
    return "; ".join(sizes) or "no soft device here could show by how much"


def _problems(results: Sequence[CaseResult]) -> Iterator[str]:
    not_run = Counter(result.problem for result in results if result.outcome is Outcome.NOT_RUN)
    for result in results:
        if result.outcome not in (Outcome.PASSED, Outcome.REFUSED, Outcome.NOT_RUN):
            what = result.problem or _sizes_of(result.differences)
            yield f"{result.outcome.upper()} {result.name} on {result.target}: {what}"
    for problem, count in not_run.items():
        yield f"{count} NOT RUN: {problem}"
