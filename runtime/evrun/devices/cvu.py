"""The cvu device: a board's EV74, through /dev/cvu."""

import asyncio
import errno
from collections.abc import Callable, Coroutine, Sequence

import structlog

from evrun.devices.capabilities import Capabilities
from evrun.devices.cvu_greeting import greet
from evrun.devices.cvu_lane import Lane
from evrun.devices.device import Completion, FirmwareLost, OnDone, Relocation, StopUnconfirmed
from evrun.devices.remoteproc import Remoteproc
from evrun.errors import DeviceFault, Error, ResourceExhausted, Unavailable
from evrun.memory.block import Block
from evrun.memory.dma_heap import DmaHeap

_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 0.1, 30

_log = structlog.get_logger()


class CvuDevice:
    """It keeps one lane, because the queue gives it one job at a time. A lane's first job is always
    the capability query, since the firmware may have changed whenever no lane was open."""

    name = "cvu"

    def __init__(
        self,
        graph_id: int,
        heap: DmaHeap,
        timeout: float,
        remoteproc: Remoteproc | None = None,
        on_health_change: Callable[[], None] = lambda: None,
    ) -> None:
        """Without a `remoteproc`, it never resets the EV74."""
        self.restarts = 0
        self.trouble: str | None = None  # why the last attempt to reach it failed
        self._graph_id = graph_id
        self._heap = heap
        self._timeout = timeout
        self._remoteproc = remoteproc
        self._on_health_change = on_health_change
        self._lane: Lane | None = None
        self._capabilities: Capabilities | None = None
        self._held: OnDone | None = None
        self._imported: set[Block] = set()  # what the lane's cache may be pinning
        self._pins_freed_memory = False
        self._unconfirmed: list[asyncio.Future[None]] = []
        self._attempted: asyncio.Event | None = None  # while there is no lane and one is sought
        self._tasks: set[asyncio.Task[None]] = set()
        self._giving_up: asyncio.Task[bool] | None = None
        self._stopped = False

    @property
    def is_ready(self) -> bool:
        return self._lane is not None

    async def ready(self) -> None:
        """Only an outage's first attempt is waited for. After it, jobs fail at once."""
        if not (self._lane or self._stopped):
            await (self._attempted or self._seek()).wait()
        if self._stopped:
            raise Unavailable("the daemon shut down before the job ran")
        if self.trouble:
            raise Unavailable(self.trouble)

    def submit(self, descriptor: bytes, relocations: Sequence[Relocation], on_done: OnDone) -> None:
        if error := self._send(descriptor, relocations, on_done):
            self._spawn(self._send_again(descriptor, relocations, on_done, error))

    def abort(self, reason: str) -> None:
        if on_done := self._held:
            self._close_lane()
            self._giving_up = asyncio.create_task(self._give_up(on_done, reason))
            self._seek(self._giving_up)

    async def stop(self) -> None:
        self._stopped = True
        on_done, tasks = self._held, list(self._tasks)
        self._close_lane()
        if on_done:
            on_done(self._left_running("the daemon shut down during the job"))
        await asyncio.sleep(0)  # a task that never began could not answer for its job
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if self._giving_up:  # half a reset would leave the EV74 stopped for everybody
            await self._giving_up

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
                self.restarts += self.is_ready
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
        if self._pins_freed_memory:
            self._close_lane()
        on_done(outcome)

    def _forget(self, block: Block) -> None:
        """Only closing the lane makes the driver let go of a buffer that we have freed."""
        if block in self._imported:
            self._pins_freed_memory = True
            if not self._held:
                self._close_lane()

    def _close_lane(self) -> None:
        if self._lane:
            self._lane.close()
        self._lane, self._held, self._pins_freed_memory = None, None, False
        self._imported.clear()

    async def _give_up(self, on_done: OnDone, reason: str) -> bool:
        """Ends a job that did not answer. Says whether the EV74 is now booting."""
        has_stopped = await self._command(b"stop")
        self.restarts += has_stopped
        on_done(FirmwareLost(reason) if has_stopped else self._left_running(reason))
        if has_stopped:
            _log.warning("ev74 reset", cause=reason)
            self._confirm_stops()
        return has_stopped and await self._command(b"start")

    async def _command(self, word: bytes) -> bool:
        if not self._remoteproc:
            return False
        try:
            await asyncio.to_thread(self._remoteproc.command, word)
        except OSError as error:
            _log.error("ev74 reset failed", step=word.decode(), cause=error.strerror)
            return False
        return True

    def _left_running(self, reason: str) -> StopUnconfirmed:
        self._unconfirmed.append(stopped := asyncio.get_running_loop().create_future())
        hint = "" if self._remoteproc or self._stopped else " without --cvu-allow-reset"
        return StopUnconfirmed(f"{reason}, and it could not be stopped{hint}", stopped)

    def _confirm_stops(self) -> None:
        while self._unconfirmed:
            self._unconfirmed.pop().set_result(None)

    def _seek(self, first: asyncio.Task[bool] | None = None) -> asyncio.Event:
        self._attempted = attempted = asyncio.Event()
        self._spawn(self._seek_lane(first, attempted))
        return attempted

    async def _seek_lane(self, first: asyncio.Task[bool] | None, attempted: asyncio.Event) -> None:
        backoff = _FIRST_BACKOFF_SECONDS
        try:
            is_booting = await asyncio.shield(first) if first else False
            while not await self._attempt(is_booting):
                attempted.set()
                await asyncio.sleep(backoff)
                is_booting, backoff = False, min(2 * backoff, _LONGEST_BACKOFF_SECONDS)
        finally:
            attempted.set()
            self._attempted = None

    async def _attempt(self, is_booting: bool) -> bool:
        try:
            lane, capabilities = await greet(
                self._graph_id, self._heap, self._timeout, is_booting, self.abort
            )
        except Error as error:
            self._note(str(error))
            return False
        # It runs jobs one after another, so whatever was sent before the query is over.
        self._confirm_stops()
        self._capabilities = self._capabilities or capabilities
        if capabilities != self._capabilities:
            lane.close()
            self._note("the EV74 came back with other firmware; restart the daemon")
            return False
        self._lane = lane
        self._note(None)
        return True

    def _note(self, trouble: str | None) -> None:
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
    return DeviceFault(
        f"the driver refused the job ({error.strerror}), as it does a dma-buf that the EV74 "
        "cannot reach"
    )
