"""A lane is the driver's name for an open /dev/cvu. It carries one job at a time."""

import asyncio
import ctypes
import fcntl
import itertools
import os
import time
from collections.abc import Callable, Sequence

import numpy as np

from evkernels.descriptor import MAX_DESCRIPTOR_BYTES
from evrun.daemon.devices.cvu import abi
from evrun.daemon.devices.device import STATUS_BYTES, Completion, OnDone, Relocation, refusal_in
from evrun.daemon.memory.block import Block
from evrun.daemon.memory.dma_heap import DmaHeap
from evrun.dma_buf import accessing
from evrun.errors import DeviceFault, Error

_SMALL_DESCRIPTOR_BYTES = 4096
_REPLY_BYTES = 512
_UNANSWERED = b"\xff" * 4  # our entry always overwrites it

_requests = itertools.count(1)


class NotOurFirmware(DeviceFault):
    """Something answered, and left our descriptor as it was."""


class Lane:
    """It has descriptor buffers of its own: a job that was given up may still write to one."""

    def __init__(self, graph_id: int, heap: DmaHeap, on_broken: Callable[[str], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._graph_id = graph_id
        self._on_broken = on_broken
        self._heap = heap
        self._descriptor = self._small = heap.new_block(_SMALL_DESCRIPTOR_BYTES)
        self._large: Block | None = None
        self._fd = os.open(abi.CVU_PATH, os.O_RDWR | os.O_NONBLOCK | os.O_CLOEXEC)
        try:
            self._descriptor.commit()
        except BaseException:
            self._descriptor.close()
            os.close(self._fd)
            raise

    def submit(self, descriptor: bytes, relocations: Sequence[Relocation], on_done: OnDone) -> None:
        """If it raises, the driver has not taken the job. The caller keeps the deadline: a lane
        that the driver has given up on just stays silent."""
        self._descriptor = self._buffer_for(descriptor)
        with accessing(self._descriptor.fd, writes=True):
            memory = self._descriptor.cpu_bytes(0, len(descriptor))
            memory[:] = np.frombuffer(descriptor, np.uint8)
            memory[STATUS_BYTES] = np.frombuffer(_UNANSWERED, np.uint8)
        entries = (abi.Reloc * len(relocations))(
            *(abi.Reloc(slot, block.fd, offset) for slot, block, offset in relocations)
        )
        submission = abi.Submit(
            graph_id=self._graph_id,
            descriptor_fd=self._descriptor.fd,
            relocation_count=len(entries),
            flags=abi.DO_NOT_BLOCK,
            relocations=ctypes.addressof(entries) if relocations else 0,
            request=next(_requests),
        )
        # First, so that nothing can fail once the EV74 has the job.
        self._loop.add_reader(
            self._fd, self._receive, submission.request, time.monotonic(), on_done
        )
        try:
            fcntl.ioctl(self._fd, abi.CVU_IOC_SUBMIT, bytearray(submission))
        except OSError:
            self._loop.remove_reader(self._fd)
            raise

    def close(self) -> None:
        """It neither waits for a job nor cancels it. The driver keeps that job's buffers."""
        self._loop.remove_reader(self._fd)
        os.close(self._fd)
        self._small.close()
        if self._large:
            self._large.close()

    def _buffer_for(self, descriptor: bytes) -> Block:
        """A sync covers a whole buffer, so only a long table of chunks pays for a large one."""
        if len(descriptor) <= _SMALL_DESCRIPTOR_BYTES:
            return self._small
        if not self._large:
            block = self._heap.new_block(MAX_DESCRIPTOR_BYTES)
            try:
                block.commit()
            except BaseException:
                block.close()
                raise
            self._large = block
        return self._large

    def _receive(self, request: int, started: float, on_done: OnDone) -> None:
        try:
            message = os.read(self._fd, ctypes.sizeof(abi.Reply))
        except (BlockingIOError, InterruptedError):
            return
        except OSError as error:
            self._on_broken(f"the driver gave no completion ({error.strerror})")
            return
        seconds = time.monotonic() - started
        reply = abi.Reply.from_buffer_copy(message.ljust(ctypes.sizeof(abi.Reply), b"\0"))
        if reply.request != request:
            self._on_broken("the driver completed another job")
            return
        self._loop.remove_reader(self._fd)
        try:
            outcome = self._outcome(reply, seconds)
        except Error as error:
            outcome = error
        on_done(outcome)

    def _outcome(self, reply: abi.Reply, seconds: float) -> Completion | Error:
        with accessing(self._descriptor.fd, writes=False):
            written = self._descriptor.cpu_bytes(0, _REPLY_BYTES).tobytes()
        status = f"firmware status {reply.firmware_status:#x}"
        if written[STATUS_BYTES] == _UNANSWERED:
            return NotOurFirmware(f"graph {self._graph_id} did not run evrun's entry ({status})")
        if refusal := refusal_in(written):
            return refusal
        if reply.result:
            return DeviceFault(f"the firmware reported a failure ({status})")
        return Completion(seconds, written)
