"""Takes one job through a firmware process, with its pauses, to its end."""

import asyncio
import itertools
from collections.abc import Callable, Coroutine
from typing import Protocol

from evrun.backoff import Backoff
from evrun.daemon.devices.device import (
    Completion,
    FirmwareLost,
    OnDone,
    OwnRelocations,
    StopUnconfirmed,
    Submission,
    Withdrawn,
)
from evrun.daemon.devices.soft import protocol as wire
from evrun.daemon.devices.soft.process import CONFIRM_SECONDS, FirmwareProcess
from evrun.daemon.memory.block import Block
from evrun.errors import DeviceFault, Error, ResourceExhausted

_COMPLETION_BYTES = wire.COMPLETION.size
_MOST_EXTRA_MAPPED_BYTES = 256 << 20  # by a process other than the first, to bound page tables

_requests = itertools.count(1)
_tasks: set[asyncio.Task[None]] = set()  # the event loop holds tasks only weakly


class Pool(Protocol):
    """Where a job gets its process. `ProcessPool` says what each method does."""

    title: str  # what a failure calls the process
    processes: list[FirmwareProcess]
    backoff: Backoff | None

    @property
    def unmap(self) -> Callable[[Block], None]: ...

    def refusal_in(self, reply: bytes) -> Error | None: ...

    def idle(self) -> FirmwareProcess | None: ...

    async def wait_for_idle(self) -> FirmwareProcess: ...

    def retire(self, process: FirmwareProcess) -> None: ...


class SoftJob:
    """It implements `Pausable`, and has its process to itself."""

    def __init__(
        self, pool: Pool, submission: Submission, own: OwnRelocations, on_done: OnDone
    ) -> None:
        self.firmware_seconds: float | None = None
        self.is_paused = self.is_taken_back = False
        self._pool = pool
        self._submission, self._own = submission, own
        self._on_done: OnDone | None = on_done
        self._process: FirmwareProcess | None = None
        self._request = 0  # zero unless the process has been sent the job
        self._is_retry = False
        self._ending: Error | None = None  # why its process is being killed
        self._cpu_at_start: float | None = None

    def start(self) -> None:
        self._take(self._pool.idle())
        if not self._try_sending():
            run_soon(self._send_again())

    def add_follower(
        self, submission: Submission, own: OwnRelocations, on_done: OnDone
    ) -> "SoftJob | None":
        process = self._process
        # A retry has had its followers taken back, which their sender learns only when it ends.
        if self._is_retry or not (process and self._request and process.takes_followers):
            return None
        if not (encoded := process.mappings.encode(submission, own)) or not encoded.may_follow:
            return None
        follower = SoftJob(self._pool, submission, own, on_done)
        follower._process, follower._request = process, next(_requests)
        head = wire.SUBMISSION.pack(wire.FOLLOW, encoded.relocations, follower._request)
        process.add_follower(follower, head + encoded.body)
        return follower

    def send_followers(self) -> None:
        assert self._process
        self._process.send_followers()

    def take_back_followers(self) -> None:
        if self._process:
            self._process.take_back_followers()

    def busy_seconds(self) -> float:
        if not self._process:
            return 0
        seconds = self._process.cpu_seconds()
        if self._cpu_at_start is None:
            self._cpu_at_start = seconds
            self._process.watch()
            return 0
        return max(0, seconds - self._cpu_at_start)

    def pause(self) -> None:
        self.is_paused = True
        self._control(wire.PAUSE)

    def resume(self) -> None:
        self.is_paused = False
        self._control(wire.RESUME)

    def withdraw(self) -> None:
        self.end_with(Withdrawn("the step was taken off the device"))

    def end_with(self, error: Error) -> None:
        """Kills its process, which does not count as a restart."""
        if self._on_done and not self._ending:
            self._ending = error
            if self._process:
                self._pool.retire(self._process)

    def abort(self, reason: str) -> None:
        if self._process and self._request and not self._ending:
            self._ending = FirmwareLost(reason)
            self._process.kill()

    def on_message(self, message: bytes) -> None:
        process, reply = self._process, message[_COMPLETION_BYTES:]
        assert process
        request, kernel_ns, result, _ = wire.COMPLETION.unpack_from(
            message.ljust(_COMPLETION_BYTES)
        )
        if request != self._request:
            process.kill()
        elif result == wire.PAUSED:
            self._on_paused()
        elif result == wire.NOT_MAPPED and not self._is_retry:
            self._is_retry, self._request = True, 0
            process.take_back_followers()
            process.unmap_all_but(())  # other jobs' buffers may have filled the window
            self._send()
        else:
            error = self._pool.refusal_in(reply) if result == wire.RAN else _failure_for(result)
            if error:
                process.take_back_followers()
            process.release()
            self._pool.backoff, self._request = None, 0
            self.firmware_seconds = seconds = kernel_ns / 1e9
            self._end(error or Completion(seconds, reply))

    def on_lost(self) -> None:
        process, self._process = self._process, None
        assert process
        if self._request or self._ending:
            run_soon(self._end_once_dead(process))

    def _take(self, process: FirmwareProcess | None) -> None:
        self._process, self._cpu_at_start = process, None
        if process:
            process.job, process.was_used = self, True

    def _blocks(self) -> list[Block]:
        return [*self._submission.blocks, *[block for _, block, _ in self._own]]

    def _send(self) -> None:
        if self._try_sending():
            self._on_sent()
        else:
            run_soon(self._send_again())

    def _try_sending(self) -> bool:
        """False if the process died while idle, and never saw this job."""
        if not (process := self._process):
            return False
        mappings = process.mappings
        if mappings.nbytes > _MOST_EXTRA_MAPPED_BYTES and process is not self._pool.processes[0]:
            process.unmap_all_but(set(self._blocks()))
        if not (encoded := mappings.encode(self._submission, self._own)):
            for block in self._blocks():
                process.map(block)
                block.on_discard.add(self._pool.unmap)
            if not (encoded := mappings.encode(self._submission, self._own)):
                return False  # it died meanwhile
        request = next(_requests)
        process.submit(
            wire.SUBMISSION.pack(wire.SUBMIT, encoded.relocations, request) + encoded.body
        )
        if not process.connected:
            return False
        self._request = request
        return True

    async def _send_again(self) -> None:
        try:
            process = await self._pool.wait_for_idle()
        except Error as error:
            self._end(error)
            return
        if self._ending:
            self._end(self._ending)
            return
        self._take(process)
        if self._try_sending():
            self._on_sent()
        else:
            await self._end_once_dead(process)

    def _control(self, kind: int, wants_answer: bool = False) -> None:
        if self._process and self._request:
            self._process.send(bytes(wire.SoftControl(kind, wants_answer)), is_urgent=True)

    def _on_sent(self) -> None:
        if self.is_paused:
            self._control(wire.PAUSE)

    def _on_paused(self) -> None:
        """The firmware has answered a pause that asked it to."""

    async def _end_once_dead(self, process: FirmwareProcess) -> None:
        await asyncio.wait([process.death], timeout=CONFIRM_SECONDS)
        if process.death.done():
            cause = process.death.result()
            self._end(
                self._ending or FirmwareLost(f"{self._pool.title} died during the job ({cause})")
            )
        else:
            message = f"{self._ending or self._pool.title + ' failed'}, and it could not be stopped"
            self._end(StopUnconfirmed(message, process.death))

    def _end(self, outcome: Completion | Error) -> None:
        on_done, self._on_done = self._on_done, None
        if on_done:
            on_done(outcome)


def _failure_for(result: int) -> Error:
    if result == wire.NOT_MAPPED:
        return ResourceExhausted("the device could not map the job's buffers")
    return DeviceFault("the device refused a malformed submission")


def run_soon(steps: Coroutine[None, None, None]) -> None:
    _tasks.add(task := asyncio.create_task(steps))
    task.add_done_callback(_tasks.discard)
