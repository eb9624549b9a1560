"""Checks and times cases one after another, goes on past failures, and makes the report."""

import contextlib
import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from statistics import median

from evkernels.catalogue import TIMED, Case
from evrun.client.client import Client
from evrun.errors import DeviceFault, Error, Unsupported
from evrun.qualify.checking import LoadedCase, WrongBytes, load_case
from evrun.qualify.comparing import differences, soft_client
from evrun.qualify.report import (
    CaseResult,
    ClientIdentity,
    DaemonIdentity,
    Latency,
    Mode,
    Options,
    Outcome,
    Qualification,
    Verdict,
)
from evrun.qualify.suite import assign_targets, suite_digest

Progress = Callable[[int, int, str], None]  # cases done, cases in all, and the next one's name

_DIRT_PATTERNS = 2
# A job waits this much longer than the watchdog, so that a hang is reported as the fault it is.
_QUEUE_SECONDS = 60


async def run_cases(
    client: Client, cases: Sequence[Case], options: Options, progress: Progress
) -> Qualification:
    started, clock = datetime.now(UTC), time.monotonic()
    status = await client.status()
    daemon = DaemonIdentity(
        address=client.address,
        version=status.version,
        shared_memory=client.shared_memory,
        other_sessions=len(status.sessions) - 1,
        limits=status.limits,
    )
    runs, unchecked = assign_targets(cases, status)
    timeout = status.limits.watchdog_seconds + _QUEUE_SECONDS
    foreign = {device.target for device in status.devices if device.name == "neat"}

    results: list[CaseResult] = []
    lost = None
    needs_soft = any(target in foreign for _, target in runs)
    async with soft_client() if needs_soft else contextlib.nullcontext() as soft:
        for case, target in runs:
            if lost:
                result = CaseResult(
                    name=case.name, target=target, outcome=Outcome.NOT_RUN, problem=lost
                )
            else:
                progress(len(results), len(runs), case.name)
                result = await _run_case(client, case, target, options, timeout, target in foreign)
                if soft and target in foreign:
                    result = await _beside_soft(result, client, soft, case, options, timeout)
                if result.outcome in (Outcome.FAULT, Outcome.ERROR):
                    lost = await _why_unreachable(client)
            results.append(result)

    used = {result.target for result in results}
    return Qualification(
        verdict=_verdict(results),
        emulated=any(device.emulated for device in status.devices if device.target in used),
        started=started.isoformat(timespec="seconds"),
        seconds=time.monotonic() - clock,
        options=options,
        client=ClientIdentity(
            version=version("evrun"),
            python=platform.python_version(),
            platform=f"{platform.system()} {platform.release()} {platform.machine()}",
            libraries={name: version(name) for name in ("grpcio", "numpy", "protobuf")},
            suite_sha256=suite_digest(),
        ),
        daemon=daemon,
        devices=status.devices,
        unchecked=unchecked,
        cases=tuple(results),
    )


async def _run_case(
    client: Client, case: Case, target: str, options: Options, timeout: float, is_foreign: bool
) -> CaseResult:
    """A foreign device has another maker's kernels, so it may refuse a case, or differ."""
    outcome, problem, storage, latency = Outcome.PASSED, None, None, None
    try:
        async with load_case(client, case, target, timeout) as loaded:
            storage, loaded.may_differ = loaded.storage(), is_foreign
            if options.mode is not Mode.LATENCY:
                await _check(loaded)
            if options.mode is not Mode.CORRECTNESS and TIMED in case.kinds:
                latency = await _time(loaded, options)
            if not loaded.is_exact:
                outcome = Outcome.DIFFERENT
    except WrongBytes as wrong:
        outcome, problem = Outcome.WRONG, str(wrong)
    except DeviceFault as fault:
        outcome, problem = Outcome.FAULT, str(fault)
    except Error as error:
        outcome, problem = Outcome.ERROR, f"{type(error).__name__}: {error}"
        if is_foreign and isinstance(error, Unsupported):
            outcome, problem = Outcome.REFUSED, str(error)
    return CaseResult(
        name=case.name,
        target=target,
        outcome=outcome,
        problem=problem,
        storage=storage,
        latency=latency,
    )


async def _beside_soft(
    result: CaseResult, client: Client, soft: Client, case: Case, options: Options, timeout: float
) -> CaseResult:
    if options.mode is not Mode.CORRECTNESS and TIMED in case.kinds:
        timing = replace(options, mode=Mode.LATENCY)
        on_soft = await _run_case(soft, case, result.target, timing, timeout, False)
        result = replace(result, soft_latency=on_soft.latency)
    if result.outcome is not Outcome.DIFFERENT:
        return result
    try:
        return replace(result, differences=await differences(client, soft, case, timeout))
    except Error as error:
        return replace(result, outcome=Outcome.ERROR, problem=f"{type(error).__name__}: {error}")


async def _check(loaded: LoadedCase) -> None:
    for _ in range(_DIRT_PATTERNS):
        await loaded.dirty()
        for index in range(len(loaded.case.jobs)):
            async with loaded.checked_job(index) as run_job:
                await run_job()


async def _time(loaded: LoadedCase, options: Options) -> Latency:
    """Times the case's last job from submission to completion, one at a time."""
    elapsed, timings = [], []
    await loaded.dirty()
    async with loaded.checked_job(len(loaded.case.jobs) - 1) as run_job:
        for _ in range(options.warmups):
            await run_job()
        cpu_before = time.process_time()
        for _ in range(options.samples):
            submitted = time.perf_counter()
            result = await run_job()
            elapsed.append(time.perf_counter() - submitted)
            timings.append(result.timing)
        cpu_seconds = time.process_time() - cpu_before
    queue, kernel = tuple(t.queue for t in timings), tuple(t.kernel for t in timings)
    return Latency(
        median_seconds=median(elapsed),
        median_queue_seconds=median(queue),
        median_kernel_seconds=median(kernel),
        client_cpu_seconds_per_job=cpu_seconds / options.samples,
        samples_seconds=tuple(elapsed),
        queue_seconds=queue,
        kernel_seconds=kernel,
    )


async def _why_unreachable(client: Client) -> str | None:
    # Repeated faults close a session. The first call finds that out and the second opens another,
    # so that the next case is not blamed.
    with contextlib.suppress(Error):
        await (await client.alloc(0)).free()
    try:
        await client.status()
    except Error as error:
        return f"the daemon was lost: {error}"
    return None


def _verdict(results: Sequence[CaseResult]) -> Verdict:
    results = [result for result in results if result.outcome is not Outcome.REFUSED]
    if not results:
        return Verdict.NOTHING_CHECKED
    all_passed = all(result.outcome is Outcome.PASSED for result in results)
    return Verdict.PASSED if all_passed else Verdict.FAILED
