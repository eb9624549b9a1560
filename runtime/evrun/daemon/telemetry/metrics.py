"""Prometheus figures. Every label's value is one of our own names, never a client's text."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Iterator

import structlog
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    start_http_server,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from evkernels.ops import CONTRACTS
from evkernels.plan import GRAPH
from evrun.daemon.executor.job import Job, JobReport
from evrun.daemon.telemetry.status import Monitor
from evrun.errors import Unavailable
from evrun.v1.runtime_pb2 import GetStatusResponse
from evrun.wire.addresses import host_and_port

_BUCKETS = (*(step * 10.0**power for power in range(-5, 1) for step in (1, 2.5, 5)), 10)
_SCRAPE_SECONDS = 5

_log = structlog.get_logger()


class Metrics(Collector):
    def __init__(self, status: Monitor) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._status = status
        self._loop = asyncio.get_running_loop()
        self._registry = registry = CollectorRegistry()
        self._jobs = Counter("evrun_jobs", "Jobs", ("operation", "outcome"), registry=registry)
        self._bytes = Counter(
            "evrun_job_bytes",
            "Bytes in the ports of jobs that succeeded",
            ("operation", "direction"),
            registry=registry,
        )
        self._queue, self._kernel = (
            Histogram(name, meaning, ("operation",), buckets=_BUCKETS, registry=registry)
            for name, meaning in (
                ("evrun_queue_seconds", "From a job's acceptance until the device took it"),
                ("evrun_kernel_seconds", "The firmware's own time for a job"),
            )
        )
        operations = (*(contract.name for contract in CONTRACTS), GRAPH)
        for operation in operations:  # a rate needs a zero to start from
            for outcome in ("ok", "refused", "cancelled", "failed"):
                self._jobs.labels(operation, outcome)
            for direction in ("in", "out"):
                self._bytes.labels(operation, direction)
        ProcessCollector(registry=registry)
        registry.register(self)

    def count(self, operation: str, outcome: str) -> None:
        self._jobs.labels(operation, outcome).inc()

    def count_success(self, job: Job, report: JobReport) -> None:
        operation = job.bound.plan.operation
        self.count(operation, "ok")
        self._queue.labels(operation).observe(report.queue_seconds)
        self._kernel.labels(operation).observe(report.kernel_seconds)
        for direction, nbytes in zip(("in", "out"), job.bound.plan.port_bytes, strict=True):
            self._bytes.labels(operation, direction).inc(nbytes)

    def collect(self) -> Iterator[Metric]:
        """Runs on the HTTP server's thread."""

        async def snapshot() -> GetStatusResponse:
            return self._status.snapshot()

        status = asyncio.run_coroutine_threadsafe(snapshot(), self._loop).result(_SCRAPE_SECONDS)
        memory = GaugeMetricFamily("evrun_memory_bytes", "Device memory", labels=["state"])
        for state in ("allocated", "staging", "pooled", "leased", "quarantined"):
            memory.add_metric([state], getattr(status, f"{state}_bytes"))
        restarts = CounterMetricFamily("evrun_restarts", "Firmware restarts", labels=["target"])
        queued = GaugeMetricFamily("evrun_queued_jobs", "Jobs that wait", labels=["target"])
        for target, device in zip(self._status.state.executor.queues, status.devices, strict=True):
            restarts.add_metric([target], device.restarts)
            queued.add_metric([target], device.queued_jobs)
        hits, misses = (sum(getattr(p, name) for p in status.pools) for name in ("hits", "misses"))
        yield from (memory, restarts, queued)
        yield CounterMetricFamily("evrun_pool_hits", "Allocations served by the pool", hits)
        yield CounterMetricFamily("evrun_pool_misses", "Allocations of new memory", misses)
        yield GaugeMetricFamily("evrun_sessions", "Open sessions", len(status.sessions))

    @contextlib.asynccontextmanager
    async def serving(self, address: str) -> AsyncIterator[str]:
        """Gives the address with the port that was chosen for port 0."""
        host, port = host_and_port(address, "--metrics")
        try:
            server, _ = start_http_server(port, host, self._registry)
        except OSError as error:
            raise Unavailable(f"cannot serve metrics on {address}: {error.strerror}") from None
        # Otherwise a scraper that hangs up puts a bare traceback in the log.
        server.handle_error = _log_failed_scrape  # type: ignore[method-assign,assignment]
        try:
            yield f"{address.rpartition(':')[0]}:{server.server_port}"
        finally:
            await asyncio.to_thread(server.shutdown)
            server.server_close()


def _log_failed_scrape(*_: object) -> None:
    _log.debug("scrape failed", reason=repr(sys.exception()))
