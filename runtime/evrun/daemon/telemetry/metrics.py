"""Prometheus figures. A label that holds a client's text has a bounded number of values."""

import contextlib
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate

from prometheus_client import ProcessCollector
from prometheus_client.core import HistogramMetricFamily, Metric

from evkernels.ops import CONTRACTS
from evkernels.plan import GRAPH
from evrun.daemon.executor.job import Job
from evrun.daemon.telemetry.camera_metrics import CameraMetrics
from evrun.daemon.telemetry.client_labels import ClientLabels, Counts
from evrun.daemon.telemetry.families import family_of, text_of
from evrun.daemon.telemetry.logs import outcome_of
from evrun.daemon.telemetry.metrics_page import serving_page
from evrun.daemon.telemetry.paced import PacedReport
from evrun.daemon.telemetry.status import Monitor
from evrun.errors import Error
from evrun.v1.runtime_pb2 import ClientStatus, GetStatusResponse

_BUCKETS = (*(step * 10.0**power for power in range(-5, 1) for step in (1, 2.5, 5)), 10.0)
_BUCKET_LABELS = (*map(repr, _BUCKETS), "+Inf")
_OPERATIONS = (*(contract.name for contract in CONTRACTS), GRAPH)
_USES = ("buffer", "job", "plan", "command")


@dataclass(slots=True)
class _Times:
    """Lighter than the library's histogram, which locks and takes microseconds for each job."""

    counts: list[int] = field(default_factory=lambda: [0] * len(_BUCKET_LABELS))
    seconds: float = 0


@dataclass(slots=True)
class _Successes:
    """Those of one operation."""

    queue: _Times = field(default_factory=_Times)
    kernel: _Times = field(default_factory=_Times)
    bytes_in: int = 0
    bytes_out: int = 0


class Metrics:
    def __init__(self, monitor: Monitor) -> None:
        self._monitor, state = monitor, monitor.state
        # A rate needs a zero to start from.
        self._successes = {operation: _Successes() for operation in _OPERATIONS}
        self._failures = Counter(
            {(op, end): 0 for op in _OPERATIONS for end in ("refused", "cancelled", "failed")}
        )
        self._clients = ClientLabels(state.tenants)
        self._cameras = CameraMetrics(monitor.pipelines)
        self._process = ProcessCollector(registry=None)
        self._page = PacedReport(state.turns, self._pieces)
        state.on_departure.append(self._clients.count_departure)

    @contextlib.asynccontextmanager
    async def serving(self, address: str) -> AsyncIterator[str]:
        """Gives the address with the port that was chosen for port 0."""
        with contextlib.closing(self._cameras):
            async with serving_page(address, self._page.read) as bound:
                yield bound

    def count_refusal(self, operation: str) -> None:
        self._failures[operation, "refused"] += 1

    def count_job(self, job: Job) -> None:
        self._cameras.follow()  # a new watcher shows itself by its jobs
        plan, report = job.bound.plan, job.outcome
        if isinstance(report, Error):
            self._failures[plan.operation, outcome_of(report)] += 1
            self._clients.count_job(job.tenant, 0, 0)
            return
        own, (bytes_in, bytes_out) = self._successes[plan.operation], plan.port_bytes
        own.queue.counts[bisect_left(_BUCKETS, report.queue_seconds)] += 1
        own.queue.seconds += report.queue_seconds
        own.kernel.counts[bisect_left(_BUCKETS, report.kernel_seconds)] += 1
        own.kernel.seconds += report.kernel_seconds
        own.bytes_in += bytes_in
        own.bytes_out += bytes_out
        self._clients.count_job(job.tenant, 1, bytes_in + bytes_out)

    def _pieces(self) -> Iterator[bytes]:
        status = self._monitor.snapshot()
        yield b""
        # Taken together, so that the clients' device times add up to the devices'.
        queues, labels = self._monitor.state.executor.queues, self._clients.update()
        for queue, device in zip(queues.values(), status.devices, strict=True):
            device.device_seconds = queue.device_seconds
        totals = {label: replace(counts) for label, counts in self._clients.totals.items()}
        yield b""
        for families in (
            self._of_jobs(),
            self._of_daemon(status),
            _of_clients_ever(totals),
            _of_clients_now(status.clients, labels),
            self._process.collect(),
        ):
            for family in families:
                yield from text_of(family)
        yield from self._cameras.pieces()

    def _of_jobs(self) -> Iterator[Metric]:
        successes = self._successes.items()
        jobs = {(op, "ok"): sum(own.queue.counts) for op, own in successes} | self._failures
        yield family_of("jobs_total", "Jobs", ("operation", "outcome"), jobs)
        nbytes = {(op, "in"): own.bytes_in for op, own in successes}
        nbytes |= {(op, "out"): own.bytes_out for op, own in successes}
        meaning = "Bytes in the ports of jobs that succeeded"
        yield family_of("job_bytes_total", meaning, ("operation", "direction"), nbytes)
        for name, meaning in (
            ("queue", "From a job's acceptance until the device took it"),
            ("kernel", "The firmware's own time for a job"),
        ):
            family = HistogramMetricFamily(f"evrun_{name}_seconds", meaning, labels=["operation"])
            for operation, own in successes:
                times: _Times = getattr(own, name)
                if any(times.counts):
                    buckets = list(zip(_BUCKET_LABELS, accumulate(times.counts), strict=True))
                    family.add_metric([operation], buckets, times.seconds)
            yield family

    def _of_daemon(self, status: GetStatusResponse) -> Iterator[Metric]:
        devices = dict(zip(self._monitor.state.executor.queues, status.devices, strict=True))
        for name, meaning, source in (
            ("restarts_total", "Firmware restarts", "restarts"),
            ("queued_jobs", "Jobs that wait", "queued_jobs"),
            ("device_seconds_total", "Device time charged to clients", "device_seconds"),
        ):
            values = {(str(target),): getattr(d, source) for target, d in devices.items()}
            yield family_of(name, meaning, ("target",), values)
        states = ("allocated", "staging", "pooled", "leased", "quarantined")
        memory = {(state,): getattr(status, f"{state}_bytes") for state in states}
        yield family_of("memory_bytes", "Device memory", ("state",), memory)
        pools = status.pools
        for name, meaning, value in (
            ("pool_hits_total", "Allocations served by the pool", sum(p.hits for p in pools)),
            ("pool_misses_total", "Allocations of new memory", sum(p.misses for p in pools)),
            ("sessions", "Open sessions", len(status.sessions)),
            ("budget_bytes", "The setting memory_bytes", status.limits.memory_bytes),
            ("claimed_bytes", "What counts against the budget", status.claimed_bytes),
            ("loop_lag_seconds", "The event loop's worst recent lag", status.loop_lag_seconds),
            ("loop_load", "The event loop's recent use of a CPU", status.loop_load),
        ):
            yield family_of(name, meaning, (), {(): value})


def _of_clients_ever(totals: Mapping[str, Counts]) -> Iterator[Metric]:
    for name, meaning, source in (
        ("client_jobs_total", "Jobs that succeeded", "jobs"),
        ("client_job_bytes_total", "Bytes in the ports of those jobs", "nbytes"),
        ("client_device_seconds_total", "Device time", "device_seconds"),
        ("client_refusals_total", "Commands and calls that were refused", "refusals"),
    ):
        values = {(label,): getattr(counts, source) for label, counts in totals.items()}
        yield family_of(name, meaning, ("client",), values)


def _of_clients_now(clients: Iterable[ClientStatus], labels: Mapping[str, str]) -> Iterator[Metric]:
    groups = defaultdict[str, list[ClientStatus]](list)
    for client in clients:
        if label := labels.get(client.id):  # or it has just left
            groups[label].append(client)

    def each(source: str) -> Iterator[tuple[str, list[float]]]:
        for label, group in groups.items():
            yield label, [getattr(client, source) for client in group]

    for source, meaning in (
        ("claimed_bytes", "What counts against the budget"),
        ("jobs_in_flight", "Jobs that have been accepted and have not ended"),
        ("loop_share", "The recent share of the event loop"),
    ):
        sums = {(label,): sum(values) for label, values in each(source)}
        yield family_of(f"client_{source}", meaning, ("client",), sums)
    held = {(label, use): sum(values) for use in _USES for label, values in each(f"{use}_bytes")}
    yield family_of("client_held_bytes", "Memory, by its use", ("client", "use"), held)
    for name in ("queue", "kernel"):
        worst = {
            (label, percentile): max(values)
            for percentile in ("50", "99")
            for label, values in each(f"{name}_p{percentile}_seconds")
        }
        meaning = f"Recent {name} times, of the slowest client with this label"
        yield family_of(f"client_{name}_seconds", meaning, ("client", "percentile"), worst)
