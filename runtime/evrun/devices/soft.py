"""The soft device: our firmware on the host's CPU, in a child process."""

import asyncio
import ctypes
import itertools
from collections.abc import Sequence

import structlog

from evkernels.descriptor import ISA_NAMES
from evrun.devices import soft_protocol as wire
from evrun.devices.device import (
    Completion,
    FirmwareLost,
    Relocation,
    StopUnconfirmed,
    raise_if_refused,
)
from evrun.devices.firmware_process import FirmwareProcess, firmware_path
from evrun.errors import DeviceFault, ResourceExhausted, Unavailable
from evrun.memory.block import Block

_CONFIRM_SECONDS = 2
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 0.05, 2
_COMPLETION_BYTES = ctypes.sizeof(wire.SoftCompletion)

_log = structlog.get_logger()


class SoftDevice:
    """A process that is lost is replaced: at once, then ever more slowly until a job completes."""

    name = "soft"

    def __init__(self, workers: int, highest_isa: str = ISA_NAMES[-1]) -> None:
        self.restarts = 0
        self._command = [str(firmware_path()), str(workers), str(ISA_NAMES.index(highest_isa))]
        self._process: FirmwareProcess | None = None
        self._starting: asyncio.Task[OSError | None] | None = None
        self._backoff = 0.0
        self._abort_reason: str | None = None
        self._stopped = False
        self._mapped: set[Block] = set()
        self._requests = itertools.count(1)

    async def ready(self) -> None:
        if not (self._process and self._process.connected):
            await self._started()

    async def run(self, descriptor: bytes, relocations: Sequence[Relocation]) -> Completion:
        completion, reply = await self._exchange(descriptor, relocations)
        if completion.result == wire.NOT_MAPPED:
            self._unmap_all()  # other jobs' buffers may have fragmented the window
            completion, reply = await self._exchange(descriptor, relocations)
        if completion.result == wire.NOT_MAPPED:
            self._unmap_all()
            raise ResourceExhausted("the device could not map the job's buffers")
        if completion.result != wire.RAN:
            raise DeviceFault("the device refused a malformed submission")
        raise_if_refused(reply)
        return Completion(completion.kernel_ns / 1e9, reply)

    def abort(self, reason: str) -> None:
        if self._process and self._process.owes_reply:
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

    async def _exchange(
        self, descriptor: bytes, relocations: Sequence[Relocation]
    ) -> tuple[wire.SoftCompletion, bytes]:
        request, process = next(self._requests), self._process
        if process:
            self._submit(process, request, descriptor, relocations)
        if not process or not process.connected:  # it died while idle, and never saw this job
            process = await self._started()
            self._submit(process, request, descriptor, relocations)
        message = await process.reply() or b""
        if len(message) >= _COMPLETION_BYTES:
            completion = wire.SoftCompletion.from_buffer_copy(message)
            if completion.request == request:
                self._backoff = 0
                return completion, message[_COMPLETION_BYTES:]
        raise await self._lose(process)

    async def _lose(self, process: FirmwareProcess) -> FirmwareLost:
        reason, self._abort_reason = self._abort_reason, None
        process.kill()
        await asyncio.wait([process.death], timeout=_CONFIRM_SECONDS)
        if not process.death.done():
            message = f"{reason or 'the firmware failed'}, and it could not be stopped"
            return StopUnconfirmed(message, process.death)
        cause = process.death.result()
        return FirmwareLost(reason or f"the firmware died during the job ({cause})")

    async def _started(self) -> FirmwareProcess:
        if not self._stopped:
            starting = self._start_soon()
            await asyncio.wait([starting])
            if not starting.cancelled() and (error := starting.result()):
                raise DeviceFault(f"the firmware could not start: {error.strerror}")
        if self._stopped or not self._process:
            raise Unavailable("the daemon shut down before the job ran")
        return self._process

    def _start_soon(self) -> asyncio.Task[OSError | None]:
        if not self._starting or self._starting.done():
            self._starting = asyncio.create_task(self._start())
        return self._starting

    async def _start(self) -> OSError | None:
        lost, delay = self._process, self._backoff
        if lost:
            self._backoff = min(2 * delay or _FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS)
            await asyncio.sleep(delay)
        self._mapped.clear()
        try:
            self._process = FirmwareProcess(self._command, self._on_lost)
        except OSError as error:
            _log.error("firmware could not start", cause=error.strerror)
            return error
        if lost:
            self.restarts += 1
            lost.death.add_done_callback(
                lambda death: _log.warning("firmware restarted", cause=death.result(), delay=delay)
            )
        return None

    def _on_lost(self) -> None:
        if not self._stopped:
            self._start_soon()

    def _submit(
        self,
        process: FirmwareProcess,
        request: int,
        descriptor: bytes,
        relocations: Sequence[Relocation],
    ) -> None:
        parts = [bytes(wire.SoftSubmit(wire.SUBMIT, len(relocations), request))]
        for slot, block, offset in relocations:
            if block not in self._mapped:
                message = wire.SoftMap(wire.MAP, block.size, block.id, block.writable)
                process.send(bytes(message), block.fd)
                self._mapped.add(block)
                block.on_discard.add(self._unmap)
            parts.append(bytes(wire.SoftRelocation(slot, offset, block.id)))
        process.send(b"".join((*parts, descriptor)))

    def _unmap(self, block: Block) -> None:
        if self._process and block in self._mapped:
            self._mapped.remove(block)
            self._process.send(bytes(wire.SoftUnmap(wire.UNMAP, 0, block.id)))

    def _unmap_all(self) -> None:
        for block in list(self._mapped):
            self._unmap(block)
