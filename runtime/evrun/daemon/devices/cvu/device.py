"""Sends jobs to the EV74, and finds it again after a hang or a restart."""

import asyncio
import errno
import math
from collections.abc import Callable, Coroutine, Sequence

import structlog

from evrun.backoff import Backoff
from evrun.daemon.devices.capabilities import Capabilities
from evrun.daemon.devices.cvu.handshake import HeapFull, Unanswered, handshake, wait_for_restart
from evrun.daemon.devices.cvu.lane import Lane
from evrun.daemon.devices.cvu.remoteproc import Remoteproc
from evrun.daemon.devices.cvu.reset import Resetter
from evrun.daemon.devices.device import Completion, OnDone, OwnRelocations, Relocation, Submission
from evrun.daemon.memory.block import Block
from evrun.daemon.memory.dma_heap import DmaHeap
from evrun.errors import DeviceFault, Error, ResourceExhausted, Unavailable, WrongFirmware

# Each unanswered query keeps one of the driver's few buffers, and a submit blocks without one.
_MOST_UNANSWERED = 16

_log = structlog.get_logger()


class CvuDevice:
    """It keeps one lane, because the queue gives it one job at a time. A lane's first job is always
    the capability query, since the firmware may have changed whenever no lane was open."""

    name = "cvu"
    most_paused = most_followers = 0

    def __init__(
        self,
        graph_id: int,
        heap: DmaHeap,
        timeout: float,
        remoteproc: Remoteproc | None = None,
        on_health_change: Callable[[], None] = lambda: None,
        make_room: Callable[[], None] = lambda: None,
    ) -> None:
        """Without a `remoteproc`, it never resets the EV74."""
        self.trouble: str | None = None  # why the last attempt to reach it failed
        self._is_wrong_firmware = False
        self._graph_id = graph_id
        self._heap = heap
        self._timeout = timeout
        self._resetter = Resetter(remoteproc)
        self._restarts_by_others = 0
        self._on_health_change = on_health_change
        self._make_room = make_room
        self._lane: Lane | None = None
        self._capabilities: Capabilities | None = None
        self._held: OnDone | None = None
        self._imported: set[Block] = set()  # what the lane's cache may be pinning
        self._pins_freed_memory = False
        self._unpinned: asyncio.Event | None = None  # while somebody waits for that
        self._attempted: asyncio.Event | None = None  # while it is reconnecting
        self._tasks: set[asyncio.Task[None]] = set()
        self._stopped = False

    @property
    def restarts(self) -> int:
        return self._resetter.count + self._restarts_by_others

    @property
    def is_ready(self) -> bool:
        return self._lane is not None

    async def ready(self) -> None:
        """Only an outage's first attempt is waited for. After it, jobs fail at once."""
        if not (self._lane or self._stopped):
            await (self._attempted or self._start_reconnecting()).wait()
        if self._stopped:
            raise Unavailable("the daemon shut down before the job ran")
        if self.trouble:
            raise (WrongFirmware if self._is_wrong_firmware else Unavailable)(self.trouble)

    def prepare_spare(self) -> None:
        """The EV74 cannot pause a job."""

    def submit(self, submission: Submission, own: OwnRelocations, on_done: OnDone) -> None:
        descriptor = submission.descriptor
        relocations = (*submission.relocations, *map(Relocation._make, own))
        if error := self._send(descriptor, relocations, on_done):
            self._spawn(self._send_again(descriptor, relocations, on_done, error))

    def abort(self, reason: str) -> None:
        if on_done := self._held:
            self._close_lane()
            self._start_reconnecting(self._resetter.begin(reason, on_done))

    async def unpin(self) -> bool:
        """Only closing the lane makes the driver let go of freed buffers. Says if it had any."""
        if not self._pins_freed_memory:
            return False
        if self._held:
            self._unpinned = self._unpinned or asyncio.Event()
            await self._unpinned.wait()
        else:
            self._close_lane()
        return True

    async def stop(self) -> None:
        self._stopped = self._resetter.is_shutting_down = True
        on_done, tasks = self._held, list(self._tasks)
        self._close_lane()
        if on_done:
            on_done(self._resetter.left_running("the daemon shut down during the job"))
        await asyncio.sleep(0)  # a task that never began could not answer for its job
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self._resetter.finish()

    def _send(
        self, descriptor: bytes, relocations: Sequence[Relocation], on_done: OnDone
    ) -> OSError | Error | None:
        if not self._lane:
            return OSError(errno.ENOTRECOVERABLE, "there is no lane")
        for _, block, _ in relocations:
            self._imported.add(block)
            block.on_discard.add(self._forget)
        try:
            self._lane.submit(descriptor, relocations, self._complete)
        except (OSError, Error) as error:
            return error
        self._held = on_done
        return None

    async def _send_again(
        self,
        descriptor: bytes,
        relocations: Sequence[Relocation],
        on_done: OnDone,
        error: OSError | Error | None,
    ) -> None:
        """The EV74 never saw the job. If it was restarted while idle, a new lane will take it."""
        try:
            if isinstance(error, OSError) and error.errno in (errno.ENOTRECOVERABLE, errno.EBUSY):
                self._restarts_by_others += self.is_ready
                self._close_lane()
                await self.ready()
                error = self._send(descriptor, relocations, on_done)
        except Error as failure:
            error = failure
        except asyncio.CancelledError:
            error = Unavailable("the daemon shut down before the job ran")
        if error:
            on_done(_refusal(error) if isinstance(error, OSError) else error)

    def _complete(self, outcome: Completion | Error) -> None:
        on_done, self._held = self._held, None
        assert on_done
        if self._unpinned:
            self._close_lane()
        on_done(outcome)

    def _forget(self, block: Block) -> None:
        self._pins_freed_memory |= block in self._imported
        self._imported.discard(block)

    def _close_lane(self) -> None:
        if self._lane:
            self._lane.close()
        self._lane, self._held, self._pins_freed_memory = None, None, False
        self._imported.clear()
        if self._unpinned:
            self._unpinned.set()
            self._unpinned = None

    def _start_reconnecting(self, first: asyncio.Task[bool] | None = None) -> asyncio.Event:
        self._attempted = attempted = asyncio.Event()
        self._spawn(self._reconnect(first, attempted))
        return attempted

    async def _reconnect(self, first: asyncio.Task[bool] | None, attempted: asyncio.Event) -> None:
        # Reset only once in an outage. Someone else's firmware would never answer, and each reset
        # ends its users' jobs.
        may_reset = bool(self._resetter.is_allowed and self._capabilities and not first)
        backoff, unanswered = Backoff(longest=30, jitter=0), 0
        try:
            is_booting = await asyncio.shield(first) if first else False
            while error := await self._attempt(is_booting):
                unanswered += isinstance(error, Unanswered)
                if unanswered and may_reset:
                    resetting = self._resetter.begin("it did not answer a query")
                    may_reset, is_booting = False, await asyncio.shield(resetting)
                    continue
                self._is_wrong_firmware = isinstance(error, WrongFirmware)
                self._set_trouble(str(error))
                attempted.set()
                seconds = backoff.seconds() if unanswered < _MOST_UNANSWERED else math.inf
                if await wait_for_restart(seconds):
                    backoff.reset()
                    unanswered = 0
                is_booting = await self._resetter.start_if_stopped()
            self._set_trouble(None)
        finally:
            attempted.set()
            self._attempted = None

    async def _attempt(self, is_booting: bool, has_made_room: bool = False) -> Error | None:
        try:
            lane, capabilities = await handshake(
                self._graph_id, self._heap, self._timeout, is_booting, self.abort
            )
        except Error as error:
            if has_made_room or not isinstance(error, HeapFull):
                return error
            self._make_room()
            return await self._attempt(is_booting, has_made_room=True)
        self._resetter.note_answer()
        self._capabilities = self._capabilities or capabilities
        if capabilities != self._capabilities:
            lane.close()
            return Unavailable("the EV74 came back with other firmware; restart the daemon")
        self._lane = lane
        return None

    def _set_trouble(self, trouble: str | None) -> None:
        if trouble == self.trouble:
            return
        if trouble and self._capabilities:  # at start-up, it is the command's one line instead
            _log.error("ev74 unavailable", cause=trouble)
        elif not trouble:
            _log.warning("ev74 available again")
        self.trouble = trouble
        self._on_health_change()

    def _spawn(self, steps: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(steps))
        task.add_done_callback(self._tasks.discard)


def _refusal(error: OSError) -> Error:
    if error.errno == errno.ENOMEM:
        return ResourceExhausted("the device could not map the job's buffers")
    return DeviceFault(f"the driver refused the job ({error.strerror})")
