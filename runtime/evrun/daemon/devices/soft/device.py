"""Sends jobs to the firmware's process, and replaces that process if it dies or hangs."""

import asyncio
import itertools
from collections.abc import Coroutine, Sequence
from dataclasses import dataclass

import structlog

from evkernels.descriptor import ISA_NAMES
from evrun.backoff import Backoff
from evrun.daemon.devices.device import (
    Completion,
    FirmwareLost,
    OnDone,
    Relocation,
    StopUnconfirmed,
    refusal_in,
)
from evrun.daemon.devices.soft import protocol as wire
from evrun.daemon.devices.soft.process import FirmwareProcess, firmware_path
from evrun.daemon.memory.block import Block
from evrun.daemon.memory.cpu_access import cpu_access
from evrun.errors import DeviceFault, Error, ResourceExhausted, Unavailable

_CONFIRM_SECONDS = 2
_COMPLETION_BYTES = wire.COMPLETION.size

_log = structlog.get_logger()


@dataclass(slots=True)
class _SentJob:
    descriptor: bytes
    relocations: Sequence[Relocation]
    on_done: OnDone
    request: int = 0
    is_retry: bool = False


class SoftDevice:
    """A process that is lost is replaced: at once, then ever more slowly until a job completes."""

    name = "soft"

    def __init__(self, workers: int, highest_isa: str = ISA_NAMES[-1]) -> None:
        self.restarts = 0
        self._command = [str(firmware_path()), str(workers), str(ISA_NAMES.index(highest_isa))]
        self._process: FirmwareProcess | None = None
        self._held: _SentJob | None = None  # what the process has been sent
        self._starting: asyncio.Task[OSError | None] | None = None
        self._recovering: asyncio.Task[None] | None = None
        self._syncing: asyncio.Task[None] | None = None
        self._backoff: Backoff | None = None  # from a restart until a job completes
        self._abort_reason: str | None = None
        self._stopped = False
        self._mapped: set[Block] = set()
        self._requests = itertools.count(1)

    @property
    def is_ready(self) -> bool:
        return self._process is not None and self._process.connected

    async def ready(self) -> None:
        if not self.is_ready and not self._stopped:
            starting = self._start_soon()
            await asyncio.wait([starting])
            if not starting.cancelled() and (error := starting.result()):
                raise DeviceFault(f"the firmware could not start: {error.strerror}")
        if self._stopped:
            raise Unavailable("the daemon shut down before the job ran")

    def submit(self, descriptor: bytes, relocations: Sequence[Relocation], on_done: OnDone) -> None:
        job = _SentJob(descriptor, relocations, on_done)
        for _, block, _ in relocations:
            if block.needs_sync:
                self._syncing = asyncio.create_task(self._run_in_sync(job))
                return
        self._begin(job)

    def abort(self, reason: str) -> None:
        if self._process and self._held:
            self._abort_reason = reason
            self._process.kill()

    async def stop(self) -> None:
        self._stopped = True
        if self._starting:
            self._starting.cancel()
            await asyncio.wait([self._starting])
        if self._process:
            self.abort("the daemon shut down during the job")
            self._process.kill()
            await asyncio.wait([self._process.death], timeout=_CONFIRM_SECONDS)

    def _begin(self, job: _SentJob) -> None:
        if not self._send(job):  # it died while idle, and never saw this job
            self._recover(self._send_again(job))

    async def _run_in_sync(self, job: _SentJob) -> None:
        """This device is a CPU, so it must sync a dma-buf's caches as the daemon does."""
        done: asyncio.Future[Completion | Error] = asyncio.get_running_loop().create_future()
        on_done, job.on_done = job.on_done, done.set_result
        try:
            async with cpu_access({block: block.writable for _, block, _ in job.relocations}):
                self._begin(job)
                outcome = await done
        except Error as error:
            # The firmware's own failure comes first, since it may call for a quarantine.
            outcome = done.result() if done.done() and isinstance(done.result(), Error) else error
        on_done(outcome)

    def _send(self, job: _SentJob) -> bool:
        process, job.request = self._process, next(self._requests)
        if not process:
            return False
        parts = [wire.SUBMISSION.pack(wire.SUBMIT, len(job.relocations), job.request)]
        for slot, block, offset in job.relocations:
            if block not in self._mapped:
                message = wire.SoftMap(wire.MAP, block.size, block.id, block.writable)
                process.send(bytes(message), block.fd)
                self._mapped.add(block)
                block.on_discard.add(self._unmap)
            parts.append(wire.RELOCATION.pack(slot, offset, block.id))
        parts.append(job.descriptor)
        process.send(b"".join(parts))
        if process.connected:
            self._held = job
        return process.connected

    async def _send_again(self, job: _SentJob) -> None:
        try:
            await self.ready()
        except Error as error:
            job.on_done(error)
            return
        if not self._send(job):
            assert self._process
            await self._fail_once_dead(job, self._process, None)

    def _on_message(self, message: bytes) -> None:
        job, reply = self._held, message[_COMPLETION_BYTES:]
        request, kernel_ns, result, _ = wire.COMPLETION.unpack_from(
            message.ljust(_COMPLETION_BYTES)
        )
        if not job or request != job.request:
            assert self._process
            self._process.kill()
            return
        self._held = self._backoff = None
        if result == wire.RAN:
            job.on_done(refusal_in(reply) or Completion(kernel_ns / 1e9, reply))
        elif result != wire.NOT_MAPPED:
            job.on_done(DeviceFault("the device refused a malformed submission"))
        else:
            for block in list(self._mapped):  # other jobs' buffers may have filled the window
                self._unmap(block)
            if job.is_retry:
                job.on_done(ResourceExhausted("the device could not map the job's buffers"))
            else:
                job.is_retry = True
                self._recover(self._send_again(job))

    def _on_lost(self) -> None:
        job, reason, self._held, self._abort_reason = self._held, self._abort_reason, None, None
        if job and self._process:
            self._recover(self._fail_once_dead(job, self._process, reason))
        if not self._stopped:
            self._start_soon()

    async def _fail_once_dead(
        self, job: _SentJob, process: FirmwareProcess, reason: str | None
    ) -> None:
        await asyncio.wait([process.death], timeout=_CONFIRM_SECONDS)
        if process.death.done():
            cause = process.death.result()
            job.on_done(FirmwareLost(reason or f"the firmware died during the job ({cause})"))
        else:
            message = f"{reason or 'the firmware failed'}, and it could not be stopped"
            job.on_done(StopUnconfirmed(message, process.death))

    def _recover(self, steps: Coroutine[None, None, None]) -> None:
        self._recovering = asyncio.create_task(steps)

    def _start_soon(self) -> asyncio.Task[OSError | None]:
        if not self._starting or self._starting.done():
            self._starting = asyncio.create_task(self._start())
        return self._starting

    async def _start(self) -> OSError | None:
        if lost := self._process:
            delay = self._backoff.seconds() if self._backoff else 0
            self._backoff = self._backoff or Backoff(first=0.05, longest=2, jitter=0)
            await asyncio.sleep(delay)
        self._mapped.clear()
        try:
            self._process = FirmwareProcess(self._command, self._on_message, self._on_lost)
        except OSError as error:
            _log.error("firmware could not start", cause=error.strerror)
            return error
        if lost:
            self.restarts += 1
            lost.death.add_done_callback(
                lambda death: _log.warning("firmware restarted", cause=death.result(), delay=delay)
            )
        return None

    def _unmap(self, block: Block) -> None:
        if self._process and block in self._mapped:
            self._mapped.remove(block)
            self._process.send(bytes(wire.SoftUnmap(wire.UNMAP, 0, block.id)))
