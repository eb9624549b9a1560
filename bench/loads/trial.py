"""Runs one load on a fresh daemon, beside the light client, and judges what happened."""

import contextlib
import signal
import statistics
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

import grpc

from bench.loads.generator import run_load
from bench.loads.light import HEALTH, PREPARED, UNPREPARED, LightReport, run_light
from bench.loads.load import Load, Transport
from bench.loads.memory import DaemonMemory
from bench.loads.processes import in_a_process
from bench.loads.requests import MIB
from bench.loads.session import LIMITS
from bench.loads.tally import NO_LIMIT, Tally
from bench.servers import Server, running
from evrun.v1.runtime_pb2 import GetStatusRequest, GetStatusResponse
from evrun.v1.runtime_pb2_grpc import RuntimeServiceStub

P99_SECONDS = 0.05
HEALTH_SECONDS = 0.1
LEAST_FRAME_RATE = 27
MOST_BYTES = LIMITS.memory_bytes + 256 * MIB

_MOST_KEPT_BYTES = 128 * MIB  # Python keeps any 1 MiB arena in which one object is still alive
_SETTLING_SECONDS = 1  # the light clients run alone first
_PROOF_SECONDS = 60  # how long a load may take to reach its limit
_HOLD_SECONDS = 0.5  # and how long it goes on after that, at least
_LEAVING_SECONDS, _RETURNING_SECONDS = 30, 10


@dataclass(frozen=True, kw_only=True)
class Row:
    load: str
    seconds: float
    prepared_p99: float
    unprepared_p99: float
    worst_wait: float
    frame_rate: float
    light_refusals: int  # by the limits that the load fills
    light_failures: int
    worst_health: float
    peak_bytes: int
    work: dict[str, int]
    refusals: dict[str, int]
    refusal_seconds: dict[str, float]  # medians
    faults: list[str]


def daemon_for_loads() -> contextlib.AbstractContextManager[Server]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it never outlives us
    return running("evrun", "serve", "--metrics", "127.0.0.1:0")


def run_trial(load: Load, seconds: float, transport: Transport = Transport.BOTH) -> Row:
    with (
        daemon_for_loads() as daemon,
        _statuses(daemon) as status,
        in_a_process(partial(run_light, daemon, load.target)) as light_report,
    ):
        light_report()
        time.sleep(_SETTLING_SECONDS)
        memory, idle = DaemonMemory(daemon.pid), status()
        held_before = _held_bytes(memory, idle)
        with memory.watching():
            with in_a_process(partial(run_load, load.name, daemon, transport)) as tally_so_far:
                tally_so_far()
                light_report()
                started = time.monotonic()
                _wait_for(
                    lambda: not load.unproven(tally_so_far(), memory.peak_bytes),
                    _PROOF_SECONDS,
                    0.2,
                )
                time.sleep(max(_HOLD_SECONDS, started + seconds - time.monotonic()))
                tally, lasted = tally_so_far(), time.monotonic() - started
            has_left = _wait_for(lambda: _is_as_idle(status(), idle), _LEAVING_SECONDS)
            light = light_report()

        def kept_bytes() -> int:
            return _held_bytes(memory, status()) - held_before

        faults = light_faults(light, load.fills) + _load_faults(load, tally, lasted)
        faults += (f"the load reached only {it}" for it in load.unproven(tally, memory.peak_bytes))
        if not has_left:
            faults.append(f"its sessions or buffers were still there {_LEAVING_SECONDS} s later")
        elif not _wait_for(lambda: kept_bytes() <= _MOST_KEPT_BYTES, _RETURNING_SECONDS):
            private = memory.private_bytes() // MIB
            faults.append(f"{kept_bytes() // MIB} MiB did not return; {private} MiB is private")
        if any(device.restarts for device in status().devices):
            faults.append("the firmware was restarted")
    faults += daemon_faults(daemon, memory)
    return _row(load, light, memory.peak_bytes, tally, faults)


def light_faults(light: LightReport, filled: Collection[str]) -> list[str]:
    faults = []
    for name, waits in light.waits.items():
        if name == HEALTH and (worst := max(waits.seconds)) >= HEALTH_SECONDS:
            faults.append(f"a health check took {worst * 1e3:.0f} ms")
        if name != HEALTH and waits.p99 >= P99_SECONDS:
            faults.append(f"{name}: p99 of {waits.p99 * 1e3:.0f} ms")
        failures = waits.failures_but(filled if name in UNPREPARED else ())
        faults += (f"{name}: failed {count} times with {why}" for why, count in failures.items())
    if light.frame_rate < LEAST_FRAME_RATE:
        faults.append(f"{light.frame_rate:.1f} frames a second")
    return faults


def daemon_faults(daemon: Server, memory: DaemonMemory) -> list[str]:
    faults = [f"the daemon logged {line.strip()[:200]}" for line in daemon.complaints[:1]]
    if memory.peak_bytes > MOST_BYTES:
        peak, shared = memory.peak_bytes // MIB, memory.shared_at_peak // MIB
        faults.append(f"a peak of {peak} MiB, of which {shared} was shared")
    return faults


def _load_faults(load: Load, tally: Tally, seconds: float) -> list[str]:
    faults = []
    if tally.refusals[NO_LIMIT]:
        faults.append(f"a refusal named no limit: {tally.examples[NO_LIMIT]}")
    for code in tally.errors.keys() - {*load.proof, *load.errors}:
        faults.append(f"the load got {code}: {tally.examples[code]}")
    return [*faults, *filter(None, [load.judge(tally, seconds)])]


def _row(load: Load, light: LightReport, peak_bytes: int, tally: Tally, faults: list[str]) -> Row:
    refused = sum(light.waits[name].failures[limit] for name in UNPREPARED for limit in load.fills)
    return Row(
        load=load.name,
        seconds=light.seconds,
        prepared_p99=light.p99([PREPARED]),
        unprepared_p99=light.p99(UNPREPARED),
        worst_wait=light.worst([PREPARED, *UNPREPARED]),
        frame_rate=light.frame_rate,
        light_refusals=refused,
        light_failures=sum(waits.failures.total() for waits in light.waits.values()) - refused,
        worst_health=light.worst([HEALTH]),
        peak_bytes=peak_bytes,
        work={unit: count for unit, count in (tally.work + tally.errors).items() if unit},
        refusals=dict(tally.refusals),
        refusal_seconds={limit: statistics.median(s) for limit, s in tally.refusal_seconds.items()},
        faults=faults,
    )


@contextlib.contextmanager
def _statuses(daemon: Server) -> Iterator[Callable[[], GetStatusResponse]]:
    """Gives a function that gets the status, and that takes no session."""
    with grpc.insecure_channel(daemon.unix) as channel:
        stub = RuntimeServiceStub(channel)  # type: ignore[no-untyped-call]
        yield lambda: stub.GetStatus(GetStatusRequest(), timeout=_LEAVING_SECONDS)


def _is_as_idle(status: GetStatusResponse, idle: GetStatusResponse) -> bool:
    """The light client's jobs come and go, so it may take a few tries to see this."""
    return (
        len(status.sessions) <= len(idle.sessions)
        and status.allocated_bytes <= idle.allocated_bytes
        and not status.jobs_in_flight
    )


def _held_bytes(memory: DaemonMemory, status: GetStatusResponse) -> int:
    """Apart from the pool, which is kept on purpose, and gives way when memory is needed."""
    return memory.private_bytes() + sum(memory.shared_files().values()) - status.pooled_bytes


def _wait_for(condition: Callable[[], bool], seconds: float, pause: float = 0.05) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True
