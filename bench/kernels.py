"""The kernel table: the catalogue's titled cases against their peers, on one tier."""

import asyncio
import importlib
import multiprocessing
import os
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import cv2

import evrun
from bench.jobs import DeviceJob, HostJob
from bench.measure import Row, Timer, medians, wall_clock
from bench.peers import Comparison
from bench.servers import running_daemon
from evkernels.catalogue import TIMED, Case, cases_of

AVX2_ONLY = {
    "EVRUN_ISA": "avx2",
    "OPENCV_CPU_DISABLE": "AVX512-SKX,AVX512-CLX",
    "OPENCV_IPP": "avx2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}


def measure_tier(environment: dict[str, str], only: str, threads: int, seconds: float) -> list[Row]:
    """The libraries read their environment as they load, so each tier gets a new process."""
    spawn = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, environment), ProcessPoolExecutor(1, spawn) as process:
        return process.submit(_measure, only, threads, seconds).result()


def _measure(only: str, threads: int, seconds: float) -> list[Row]:
    # The daemon inherits this. On a shared machine cores differ, so both sides get the same ones.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    cv2.setNumThreads(threads)
    with running_daemon(threads) as daemon:
        return [
            asyncio.run(_compare(daemon.unix, case, comparison, seconds))
            for case, comparison in _comparisons()
            if only.lower() in (case.title + comparison.suffix).lower()
        ]


def _comparisons() -> Iterator[tuple[Case, Comparison]]:
    for case in cases_of(TIMED):
        if case.title:
            peers = importlib.import_module(f"bench.peers.{case.folder}")
            yield from ((case, comparison) for comparison in peers.comparisons(case))


async def _compare(address: str, case: Case, comparison: Comparison, seconds: float) -> Row:
    job = HostJob.of(case)
    peers = comparison.peers(job)
    async with evrun.connect(address) as client:
        timers: dict[str, Timer] = {"ours": (await DeviceJob.prepare(client, job)).kernel_seconds}
        for name, peer in peers.items():
            if isinstance(peer, HostJob):
                timers[name] = (await DeviceJob.prepare(client, peer)).kernel_seconds
                continue
            if comparison.tolerance is not None:
                job.require_close(name, peer(), comparison.tolerance)
            timers[name] = wall_clock(peer)
        row = Row.against_fastest(
            await medians(timers, seconds), comparison.required, comparison.goal
        )
        return row.named(case.title + comparison.suffix, (await client.status()).devices[0].isa)
