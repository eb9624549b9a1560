"""The soft device: our firmware on the host's CPU, in a child process."""

import ctypes
import itertools
from collections.abc import Sequence

import structlog

from evkernels.descriptor import ISA_NAMES
from evrun.devices import soft_protocol as wire
from evrun.devices.device import Completion, Relocation, raise_if_refused
from evrun.devices.firmware_process import FirmwareProcess, firmware_path
from evrun.errors import DeviceFault, ResourceExhausted
from evrun.memory.block import Block

MAX_WORKERS = 4

_log = structlog.get_logger()


class SoftDevice:
    """Starts its process for the first job, and again for the first job after a crash."""

    name = "soft"

    def __init__(self, workers: int, highest_isa: str = ISA_NAMES[-1]) -> None:
        self._command = [str(firmware_path()), str(workers), str(ISA_NAMES.index(highest_isa))]
        self._process: FirmwareProcess | None = None
        self._mapped: set[Block] = set()
        self._requests = itertools.count(1)

    async def run(self, descriptor: bytes, relocations: Sequence[Relocation]) -> Completion:
        request = next(self._requests)
        if self._process:
            self._submit(self._process, request, descriptor, relocations)
        if not self._process or not self._process.connected:
            # If it died while idle, it never saw this job.
            await self.stop()
            self._process = self._spawn()
            self._submit(self._process, request, descriptor, relocations)

        process = self._process
        message = await process.reply()
        completion = wire.SoftCompletion.from_buffer_copy(message) if message else None
        if not message or not completion or completion.request != request:
            cause = await process.end()
            _log.error("firmware died", cause=cause)
            raise DeviceFault(f"the firmware died during the job ({cause})")
        if completion.result == wire.NOT_MAPPED:
            for relocation in relocations:
                self._unmap(relocation.block)
            raise ResourceExhausted("the device's 32-bit address space has no room for a buffer")
        if completion.result != wire.RAN:
            raise DeviceFault("the device refused a malformed submission")
        reply = message[ctypes.sizeof(completion) :]
        raise_if_refused(reply)
        return Completion(completion.kernel_ns / 1e9, reply)

    async def stop(self) -> None:
        if self._process:
            await self._process.end()
        self._process = None
        self._mapped.clear()

    def _spawn(self) -> FirmwareProcess:
        try:
            return FirmwareProcess(self._command)
        except OSError as error:
            raise DeviceFault(f"the firmware could not start: {error.strerror}") from None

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
                process.send(bytes(wire.SoftMap(wire.MAP, block.size, block.id)), block.fd)
                self._mapped.add(block)
                block.on_discard.add(self._unmap)
            parts.append(bytes(wire.SoftRelocation(slot, offset, block.id)))
        process.send(b"".join((*parts, descriptor)))

    def _unmap(self, block: Block) -> None:
        if self._process and block in self._mapped:
            self._mapped.remove(block)
            self._process.send(bytes(wire.SoftUnmap(wire.UNMAP, 0, block.id)))
