"""Measures every kernel row on one tier."""

import asyncio
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import cv2

import evrun
from bench.cases import CASES
from bench.comparison import compare
from bench.daemon import running_daemon
from bench.measure import Row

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
        cases = [case for case in CASES if only.lower() in case.lower()]
        return [asyncio.run(_measure_case(daemon.unix, case, seconds)) for case in cases]


async def _measure_case(address: str, case: str, seconds: float) -> Row:
    comparison = CASES[case]()
    async with evrun.connect(address) as client:
        return await compare(client, case, comparison, seconds)
