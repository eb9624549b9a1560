"""Runs cases one after another, whatever becomes of each."""

import contextlib
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from evrun.client.client import Client
from evrun.errors import DeviceFault, Error
from evrun.qualify.case import Case
from evrun.qualify.guarded import WrongBytes
from evrun.qualify.identity import identify_client, identify_daemon
from evrun.qualify.latency import measure
from evrun.qualify.report import CaseResult, Latency, Mode, Options, Outcome, Report, Verdict
from evrun.qualify.rig import Rig, open_rig
from evrun.qualify.selection import select

Progress = Callable[[int, int, str], None]  # cases done, cases in all, and the next one's name

_DIRT_PATTERNS = 2
# A job waits this much longer than the watchdog, so that a hang is reported as the fault it is.
_QUEUE_SECONDS = 60


async def run_cases(
    client: Client, cases: Sequence[Case], options: Options, progress: Progress
) -> Report:
    started, clock = datetime.now(UTC), time.monotonic()
    status = await client.status()
    daemon, selection = identify_daemon(client, status), select(cases, status)
    timeout = status.limits.watchdog_seconds + _QUEUE_SECONDS

    results: list[CaseResult] = []
    lost = None
    for case, target in selection.runs:
        if lost:
            result = CaseResult(
                name=case.name, target=target, outcome=Outcome.NOT_RUN, problem=lost
            )
        else:
            progress(len(results), len(selection.runs), case.name)
            result = await _run_case(client, case, target, options, timeout)
            if result.outcome in (Outcome.FAULT, Outcome.ERROR):
                lost = await _why_unreachable(client)
        results.append(result)

    used = {result.target for result in results}
    return Report(
        verdict=_verdict(results),
        emulated=any(device.emulated for device in status.devices if device.target in used),
        started=started.isoformat(timespec="seconds"),
        seconds=time.monotonic() - clock,
        options=options,
        client=identify_client(),
        daemon=daemon,
        devices=status.devices,
        unchecked=selection.unchecked,
        cases=tuple(results),
    )


async def _run_case(
    client: Client, case: Case, target: str, options: Options, timeout: float
) -> CaseResult:
    outcome, problem, storage, latency = Outcome.PASSED, None, None, None
    try:
        async with open_rig(client, case, target, timeout) as rig:
            storage = rig.storage()
            if options.mode is not Mode.LATENCY:
                await _check(rig)
            if options.mode is not Mode.CORRECTNESS and case.is_timed:
                latency = await _time(rig, options)
    except WrongBytes as wrong:
        outcome, problem = Outcome.WRONG, str(wrong)
    except DeviceFault as fault:
        outcome, problem = Outcome.FAULT, str(fault)
    except Error as error:
        outcome, problem = Outcome.ERROR, f"{type(error).__name__}: {error}"
    return CaseResult(
        name=case.name,
        target=target,
        outcome=outcome,
        problem=problem,
        storage=storage,
        latency=latency,
    )


async def _check(rig: Rig) -> None:
    for _ in range(_DIRT_PATTERNS):
        await rig.dirty()
        for index in range(len(rig.case.steps)):
            async with rig.checked_step(index) as run_job:
                await run_job()


async def _time(rig: Rig, options: Options) -> Latency:
    await rig.dirty()
    async with rig.checked_step(len(rig.case.steps) - 1) as run_job:
        return await measure(run_job, options.warmups, options.samples)


async def _why_unreachable(client: Client) -> str | None:
    """Repeated faults close a session. The first call finds that out, and the second opens another,
    so that the next case is not blamed."""
    with contextlib.suppress(Error):
        await (await client.alloc(0)).free()
    try:
        await client.status()
    except Error as error:
        return f"the daemon was lost: {error}"
    return None


def _verdict(results: Sequence[CaseResult]) -> Verdict:
    if not results:
        return Verdict.NOTHING_CHECKED
    all_passed = all(result.outcome is Outcome.PASSED for result in results)
    return Verdict.PASSED if all_passed else Verdict.FAILED
