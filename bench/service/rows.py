"""The service table."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import evrun
from bench import worst_case
from bench.measure import Row
from bench.servers import Server, running, running_daemon
from bench.service import blocking, flood, frames, growth, start_up, tiny_jobs
from bench.service.rig import Rig
from bench.tiers import Settings
from evkernels.catalogue import TIMED, cases_of

# Given the daemon, the plain server, and how many seconds to time for.
_Measure = Callable[[Server, Server, float], Row]


def _with_client(measure: Callable[[Rig], Awaitable[Row]]) -> _Measure:
    async def connected(daemon: Server, plain: Server, seconds: float) -> Row:
        async with evrun.connect(daemon.unix) as client:
            return await measure(Rig(client, daemon, plain, seconds))

    return lambda *given: asyncio.run(connected(*given))


_ROWS: dict[str, _Measure] = {
    "Tiny job, one at a time": _with_client(tiny_jobs.prepared),
    "Tiny job, one at a time, run() on arrays": _with_client(tiny_jobs.on_arrays),
    "Tiny job, one at a time, over gRPC": _with_client(tiny_jobs.over_grpc),
    "Tiny job through evrun.sync": lambda daemon, _, seconds: blocking.prepared(daemon, seconds),
    "Tiny job through evrun.sync, run() on arrays": (
        lambda daemon, _, seconds: blocking.on_arrays(daemon, seconds)
    ),
    "Tiny jobs, pipelined": _with_client(tiny_jobs.pipelined),
    "A graph of four tiny steps": _with_client(tiny_jobs.graph_of_four),
    "1080p frame, against a gRPC server with OpenCV": _with_client(frames.against_a_plain_server),
    "1080p frame over TCP, bytes inline": _with_client(frames.over_tcp),
    "1080p frames in a queue": _with_client(frames.queued),
    "A light client's p99 beside a flood": _with_client(flood.light_client),
    "Start-up: import, a private daemon and one job": _with_client(start_up.first_result),
    "Ten times the batch": _with_client(
        partial(growth.ten_times_the_batch, "histogram/workloads/640x480", 10)
    ),
    # Both are too large for a cache, so that neither has one to its advantage.
    "Ten times the elements": _with_client(
        partial(growth.ten_times_the_batch, "quant_tess/growth", 8)
    ),
    **{
        case.name.replace("fast/growth/", "Ten times the corners, "): _with_client(
            partial(growth.ten_times_the_corners, case)
        )
        for case in cases_of(TIMED)
        if case.name.startswith("fast/growth/")
    },
    "Ten times the jobs": _with_client(growth.ten_times_the_jobs),
    "Ten times the sessions": _with_client(growth.ten_times_the_sessions),
    "ValueHistogram of 10M rows in 1000 chunks": _with_client(growth.a_thousand_chunks),
    "The job that comes closest to its plan's worst case": lambda *_: worst_case.closest_job(),
}


def measure_service(settings: Settings) -> list[Row]:
    chosen = {name: measure for name, measure in _ROWS.items() if settings.wants(name)}
    if not chosen:
        return []
    with (
        running_daemon(settings.threads) as daemon,
        running("bench.service.plain_server", str(settings.threads)) as plain,
    ):
        isa = asyncio.run(_isa_of(daemon))
        return [
            measure(daemon, plain, settings.seconds).named(name, isa)
            for name, measure in chosen.items()
        ]


async def _isa_of(daemon: Server) -> str:
    async with evrun.connect(daemon.unix) as client:
        return (await client.status()).devices[0].isa
