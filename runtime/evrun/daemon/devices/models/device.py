"""Loads models, keeps them within their memory, and runs their jobs.

Each model has a process of its own. So loading one holds up no other, and a crash loses only one.
"""

import asyncio
import contextlib
import os
import time
from collections import Counter
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import structlog

from evkernels.plan import ModelKey
from evrun import memfd
from evrun.daemon.devices.device import (
    Completion,
    FirmwareLost,
    OnDone,
    OwnRelocations,
    Submission,
)
from evrun.daemon.devices.models.protocol import LoadReport
from evrun.daemon.devices.models.worker import Program, Worker
from evrun.daemon.devices.soft.job import SoftJob
from evrun.daemon.devices.soft.process import CONFIRM_SECONDS
from evrun.daemon.devices.soft.synced_job import start_job
from evrun.daemon.memory.block import Block
from evrun.errors import Error, Unavailable

_PROCESS_BYTES = 128 << 20  # what one is counted as, without its model
_KEPT_BYTES = 64 << 20  # of freed memory, which a process keeps for its next job
_UNWANTED_SECONDS = 60
_FRESH_SECONDS = 1  # or two models that do not fit together could unload each other for ever

_log = structlog.get_logger()


class ModelDevice:
    """It implements `Processor`, and the model library's `Loader`."""

    def __init__(self, program: Program, memory_bytes: int, load_seconds: float) -> None:
        self.name, self.restarts = program.device, 0
        self._program, self._memory_bytes, self._load_seconds = program, memory_bytes, load_seconds
        self._workers: set[Worker] = set()  # until they are dead
        self._loaded: dict[ModelKey, Worker] = {}
        self._claims: dict[object, int] = {}  # of the memory, by each load and then by its worker
        self._claims_changed = asyncio.Event()
        self._room_turn = asyncio.Lock()  # so that small models cannot starve a large one
        # Starting a process blocks. It also dies with the thread that started it.
        self._parent = ThreadPoolExecutor(1, "model-parent")
        self._jobs: dict[Worker, SoftJob] = {}
        self._is_stopped = False

    def holds(self, key: ModelKey) -> bool:
        return key in self._loaded

    def memory_by_name(self) -> Counter[str]:
        """A replaced model's old and new processes count together."""
        memory = Counter[str]()
        for key, worker in self._loaded.items():
            memory[key.name] += self._claims[worker]
        return memory

    def start(self, submission: Submission, own: OwnRelocations, on_done: OnDone) -> SoftJob:
        """The submission's model must be held, and have no other job."""
        assert submission.model
        worker = self._loaded[submission.model]
        on_done = partial(self._on_done, worker, on_done)
        job = self._jobs[worker] = start_job(worker, submission, own, on_done)
        return job

    async def stop(self) -> None:
        self._is_stopped = True
        self._claims_changed.set()
        for job in tuple(self._jobs.values()):
            job.end_with(FirmwareLost("the daemon shut down during the job"))
        for worker in tuple(self._workers):
            worker.retire(worker.process)
        if deaths := [worker.process.death for worker in self._workers]:
            await asyncio.wait(deaths, timeout=CONFIRM_SECONDS)
        self._parent.shutdown()

    async def load(self, name: str, file: Path, nbytes: int) -> LoadReport:
        """`nbytes` is the size of the model's files, as far as they are known."""
        try:
            async with self._new_worker(name, file, nbytes) as (worker, report_fd):
                report = await self._report_of(worker, report_fd)
                if report.key and report.key not in self._loaded and worker.process.connected:
                    worker.key, self._loaded[report.key] = report.key, worker
                    self._claim(
                        worker, min(report.resident_bytes + _KEPT_BYTES, self._memory_bytes)
                    )
                    asyncio.get_running_loop().call_later(_FRESH_SECONDS, self._ripen, worker)
        except OSError as error:
            return LoadReport(f"its process could not start: {error.strerror}", may_pass=True)
        self._require_running()
        return report

    def keep(self, key: ModelKey) -> None:
        """The model stays loaded until others need its memory."""
        if worker := self._loaded.get(key):
            worker.used_at = time.monotonic()
            _cancel_expiry(worker)

    def let_go(self, key: ModelKey) -> None:
        """The model stays loaded only while jobs keep coming."""
        if (worker := self._loaded.get(key)) and not worker.expiry:
            loop = asyncio.get_running_loop()
            worker.expiry = loop.call_later(_UNWANTED_SECONDS, self._expire, worker, key)

    @contextlib.asynccontextmanager
    async def _new_worker(
        self, name: str, file: Path, nbytes: int
    ) -> AsyncIterator[tuple[Worker, int]]:
        """Also gives the file for its report. It is ended unless the block gives it a key."""
        with contextlib.ExitStack() as stack:
            # While it loads, a model is in memory both as its file has it and as it will run.
            await self._make_room(need := min(_PROCESS_BYTES + 2 * nbytes, self._memory_bytes))
            self._claim(load := object(), need)
            stack.callback(self._claim, load, 0)
            stack.callback(os.close, report_fd := memfd.create("evrun-model-report"))
            loop = asyncio.get_running_loop()
            spawn = partial(self._program.spawn, report_fd, file, name)
            spawned = await loop.run_in_executor(self._parent, spawn)
            self._workers.add(worker := Worker(spawned, self._unmap, self._on_lost))
            self._claims[worker] = self._claims.pop(load)
            try:
                self._require_running()
                yield worker, report_fd
            finally:
                if not worker.key:
                    worker.retire(worker.process)

    async def _report_of(self, worker: Worker, report_fd: int) -> LoadReport:
        try:
            async with asyncio.timeout(self._load_seconds):
                if await worker.has_loaded():
                    return LoadReport.parse(os.pread(report_fd, os.fstat(report_fd).st_size, 0))
                cause = await asyncio.shield(worker.process.death)
        except TimeoutError:
            problem = (
                f"it did not load and finish a trial run within model_load_seconds, "
                f"{self._load_seconds:g}; raise that setting if the model is only slow"
            )
        else:
            problem = (
                f"{self._program.library} died while loading it ({cause}); check that the host has "
                "enough memory, or export the model again"
            )
        return LoadReport(problem, may_pass=True)

    async def _make_room(self, nbytes: int) -> None:
        async with self._room_turn:
            while not self._is_stopped and sum(self._claims.values()) + nbytes > self._memory_bytes:
                self._unload_for(nbytes)
                self._claims_changed.clear()
                await self._claims_changed.wait()
        self._require_running()

    def _ripen(self, worker: Worker) -> None:
        worker.is_fresh = False
        self._unload_for(0)  # in case it has turned out larger than its files suggested
        self._claims_changed.set()

    def _unload_for(self, nbytes: int) -> None:
        """Those that nobody has asked for go first, and then those that have rested longest."""
        leaving = sum(self._claims[worker] for worker in self._workers if worker.is_retired)
        excess = sum(self._claims.values()) - leaving + nbytes - self._memory_bytes
        for worker in sorted(self._loaded.values(), key=lambda w: (not w.expiry, w.used_at)):
            if excess > 0 and not worker.is_fresh:
                excess -= self._claims[worker]
                self._unload(worker, "model_memory_bytes")

    def _unload(self, worker: Worker, reason: str) -> None:
        assert worker.key
        _log.info("model unloaded", model=worker.key.name, reason=reason)
        del self._loaded[worker.key]
        _cancel_expiry(worker)
        worker.is_retired = True
        if not worker.process.job:
            worker.process.kill()

    def _expire(self, worker: Worker, key: ModelKey) -> None:
        worker.expiry = None
        if worker.process.job or time.monotonic() - worker.used_at < _UNWANTED_SECONDS:
            self.let_go(key)
        else:
            self._unload(worker, "unused")

    def _on_done(self, worker: Worker, on_done: OnDone, outcome: Completion | Error) -> None:
        del self._jobs[worker]
        worker.used_at = time.monotonic()
        if worker.is_retired:
            worker.process.kill()
        elif worker.is_fresh:
            self._ripen(worker)
        on_done(outcome)

    def _on_lost(self, worker: Worker) -> None:
        """The next job for its model loads it again."""
        _cancel_expiry(worker)
        if worker.key and self._loaded.get(worker.key) is worker:
            del self._loaded[worker.key]
        is_fault = bool(worker.key) and not worker.is_retired
        self.restarts += is_fault
        worker.is_retired = True

        def on_death(death: asyncio.Future[str]) -> None:
            if is_fault and worker.key:
                _log.warning("model's process died", model=worker.key.name, cause=death.result())
            self._workers.remove(worker)
            self._claim(worker, 0)

        worker.process.death.add_done_callback(on_death)

    def _claim(self, holder: object, nbytes: int) -> None:
        self._claims[holder] = nbytes
        if not nbytes:
            del self._claims[holder]
        self._claims_changed.set()

    def _unmap(self, block: Block) -> None:
        for worker in tuple(self._workers):
            worker.process.unmap(block)

    def _require_running(self) -> None:
        if self._is_stopped:
            raise Unavailable("the daemon shut down before the model was loaded")


class ModelShare:
    """One model's share of the device, as a `Device`."""

    most_paused = most_followers = 0
    is_ready = True

    def __init__(self, device: ModelDevice) -> None:
        self.name, self._device = device.name, device
        self._job: SoftJob | None = None

    @property
    def restarts(self) -> int:
        return self._device.restarts

    async def ready(self) -> None:
        pass

    def prepare_spare(self) -> None:
        pass

    def submit(self, submission: Submission, own: OwnRelocations, on_done: OnDone) -> None:
        self._job = self._device.start(submission, own, partial(self._on_done, on_done))

    def abort(self, reason: str) -> None:
        if self._job:
            self._job.abort(reason)

    async def stop(self) -> None:
        await self._device.stop()

    def _on_done(self, on_done: OnDone, outcome: Completion | Error) -> None:
        self._job = None
        on_done(outcome)


def _cancel_expiry(worker: Worker) -> None:
    if worker.expiry:
        worker.expiry.cancel()
        worker.expiry = None
