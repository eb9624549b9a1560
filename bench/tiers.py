"""Runs a suite on the CPU's best tier and, if that is AVX-512, again with both sides on AVX2."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from unittest import mock

import cv2

from bench.measure import Row

# The Rust peers have no code for AVX-512, and so need nothing here.
_AVX2_ONLY = {
    "EVRUN_ISA": "avx2",
    "OPENCV_CPU_DISABLE": "AVX512-SKX,AVX512-CLX",
    "OPENCV_IPP": "avx2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
}
_CANNOT_BE_LIMITED = ("ONNX Runtime", "ncnn")  # they ask the CPU, and have no setting


@dataclass(frozen=True)
class Settings:
    only: str
    threads: int
    seconds: float
    is_limited: bool = False

    def wants(self, name: str) -> bool:
        return self.only.lower() in name.lower()


Measure = Callable[[Settings], list[Row]]


def on_each_tier(measure: Measure, settings: Settings) -> Iterator[list[Row]]:
    if not (rows := in_new_process(measure, settings)):
        return
    yield rows
    if rows[0].isa.startswith("avx512"):
        yield [*map(_marked, in_new_process(measure, replace(settings, is_limited=True)))]


def _marked(row: Row) -> Row:
    is_unfair = row.peer.startswith(_CANNOT_BE_LIMITED)
    return replace(row, peer=f"{row.peer}, still on AVX-512") if is_unfair else row


def in_new_process(measure: Measure, settings: Settings) -> list[Row]:
    """The libraries read their environment as they load."""
    pools = ("RAYON_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    environment = dict.fromkeys(pools, str(settings.threads)) | {"RUST_LOG": "warn"}
    environment |= _AVX2_ONLY if settings.is_limited else {}
    spawn = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, environment), ProcessPoolExecutor(1, spawn) as process:
        return process.submit(_measure, measure, settings).result()


def _measure(measure: Measure, settings: Settings) -> list[Row]:
    cv2.setNumThreads(settings.threads)
    return measure(settings)
