"""Sends a session's commands in order, within its credits, and matches up the replies.

Only the queue moves a command along, never the task that gave it. So a task may be cancelled at
any moment, and `CommandQueue.abandon` undoes as much as its command has done.
"""

import asyncio
import contextlib
import itertools
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from evkernels.ports import MAX_INPUTS
from evkernels.values import coercer
from evrun.client.transfer.shared_memory import SharedMemory
from evrun.client.transfer.staging import Staging
from evrun.client.transfer.transfer import Transfer
from evrun.client.transfer.upload import upload_for
from evrun.errors import DeadlineExceeded, Error, InvalidRequest, ResourceExhausted
from evrun.v1 import session_pb2 as pb
from evrun.wire.errors import decode_error, encode_error, wire_text
from evrun.wire.session_stream import Credits, Payload

CANCELLED = "the job was cancelled before it ran"

_as_seconds = coercer(float)

OnSuccess = Callable[[pb.Reply], None]  # runs as the reply arrives, even if nobody waits for it


class CommandOutbox(Protocol):
    """Where a transport takes commands."""

    def put(self, frame: pb.Command, payload: Sequence[bytes] = ()) -> None:
        """It copies the payload, and never waits. If it raises, nothing is sent."""

    def close(self) -> None:
        """No more will come."""

    def discard(self) -> None:
        """Drops what it holds, and whatever comes."""


class Deadline:
    """When the wait for a job ends."""

    def __init__(self, timeout: float) -> None:
        self.timeout = _as_seconds(timeout, "timeout")
        if not self.timeout >= 0:
            raise InvalidRequest("timeout", f"must be zero or more seconds, got {timeout}")
        self._at: float = time.monotonic() + self.timeout

    @property
    def seconds_left(self) -> float:
        return self._at - time.monotonic()

    def error(self, is_sent: bool) -> DeadlineExceeded:
        within = f"within {self.timeout:g} s"
        if is_sent:
            return DeadlineExceeded(f"the job did not finish {within}; it still may")
        return DeadlineExceeded(f"the job could not be sent {within}")


@dataclass(slots=True, eq=False)
class PendingCommand:
    """A command, from when it joins the queue until it is answered."""

    id: int
    unsent: pb.Command | None  # None once it has been sent or withdrawn
    reply: asyncio.Future[pb.Reply]  # the daemon's error is a reply too, so none goes uncollected
    transfer: Transfer | None = None
    fd: int | None = None
    on_success: OnSuccess | None = None
    is_sent: bool = False
    may_grow_staging: bool = True
    credited_bytes: int | None = None  # None if it holds no credit
    replacement: pb.Command | None = None  # is sent in its place, if it was withdrawn
    dequeued: asyncio.Future[None] | None = None  # exists only if somebody waits for that
    timer: asyncio.TimerHandle | None = None  # for its deadline

    @property
    def is_cancelled(self) -> bool:
        """True as soon as the task that waits for it is, which is before that task knows."""
        return self.reply.cancelled() or bool(self.dequeued and self.dequeued.cancelled())

    async def wait_until_dequeued(self) -> None:
        if self.unsent is not None:
            self.dequeued = self.reply.get_loop().create_future()
            await self.dequeued

    def stop_timer(self) -> None:
        if self.timer:
            self.timer.cancel()
            self.timer = None

    def mark_dequeued(self) -> None:
        self.unsent = None
        if self.dequeued and not self.dequeued.done():
            self.dequeued.set_result(None)

    def withdraw(self, reason: str) -> None:
        """Replaces an unsent command with one that invalidates what it would have written."""
        if (command := self.unsent) is None:
            return
        if command.HasField("write"):
            self.replacement = invalidation([command.write.view], (), reason)
            if self.replacement and command.write.HasField("strided"):
                self.replacement.invalidate.strided.CopyFrom(command.write.strided)
        else:
            outputs, inputs = command.submit.outputs, command.submit.inputs
            self.replacement = invalidation(
                (port.view for port in outputs), (port.view for port in inputs), reason
            )
        self.transfer = None
        self.mark_dequeued()


class CommandQueue:
    """A command waits here until it can be sent, and is then remembered until it is answered."""

    def __init__(
        self, outbox: CommandOutbox, welcome: pb.Welcome, shared: SharedMemory | None
    ) -> None:
        self.ended: Error | None = None
        self.loop = asyncio.get_running_loop()
        self.staging = Staging(
            welcome.largest_command, shared is not None, self._free_now, self.loop.call_later
        )
        self._outbox = outbox
        self._shared = shared
        self._credits = Credits(
            welcome.command_credits, welcome.byte_credits, welcome.largest_command
        )
        self._waiting: deque[PendingCommand | pb.Command] = deque()  # a bare one needs no credit
        self._unanswered: dict[int, PendingCommand] = {}
        self._blockers: set[int] = set()  # nothing waiting is sent until these are answered
        self._collected: deque[int] = deque()  # the handles of garbage-collected objects
        self._ids = itertools.count(1)

    @property
    def awaits_replies(self) -> bool:
        return bool(self._unanswered)

    def post(
        self,
        command: pb.Command,
        transfer: Transfer | None = None,
        fd: int | None = None,
        on_success: OnSuccess | None = None,
        deadline: Deadline | None = None,
    ) -> PendingCommand:
        """The command is sent, and its arrays are copied, once it has a credit and staging and
        every earlier one has been sent. If it cannot be sent, its reply says why."""
        if self._collected:  # this command may need their memory
            self._free_collected()
        pending = self._numbered(command)
        pending.transfer, pending.fd, pending.on_success = transfer, fd, on_success
        if deadline:
            pending.timer = self.loop.call_later(
                deadline.seconds_left, self._expire, pending, deadline
            )
        self._waiting.append(pending)
        self._advance()
        return pending

    async def ask(
        self, command: pb.Command, transfer: Transfer | None = None, fd: int | None = None
    ) -> pb.Reply:
        """Posts a command and waits for its reply, which is raised if it is an error."""
        pending = self.post(command, transfer, fd)
        try:
            return checked(await pending.reply)
        except asyncio.CancelledError:
            self.abandon(pending)
            # The next command may need the memory or the handle that this one is making.
            if not transfer and pending.id in self._unanswered:
                self._blockers.add(pending.id)
            raise

    def tell_now(self, command: pb.Command) -> None:
        """Sends a command that needs no credit and no reply, ahead of those that wait."""
        if not self.ended:
            self._outbox.put(command)

    async def free(self, handle: int) -> None:
        """Frees a handle. This needs no credit, so the caller never waits for one."""
        command = self._forget(handle)
        # Waiting commands may use the handle, and the daemon bounds the replies that it owes.
        if self.ended or self._waiting or len(self._unanswered) >= self._credits.commands:
            self._tell(command)
        else:
            pending = self._numbered(command)
            self._send(pending, command, None)
            await pending.reply

    def free_soon(self, handle: int) -> None:
        """Frees a handle from a finaliser, which may run on any thread and at any moment."""
        self._collected.append(handle)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(self._free_collected)

    def abandon(self, pending: PendingCommand, reason: str = CANCELLED) -> None:
        """Withdraws, cancels or undoes a command that nobody waits for. It may be repeated."""
        pending.reply.cancel()
        pending.stop_timer()
        if pending.unsent is not None:
            pending.withdraw(reason)
            self._advance()
        elif pending.id in self._unanswered:  # whatever it makes is freed when its reply arrives
            self.tell_now(pb.Command(cancel=pb.Cancel(command=pending.id)))
        elif not pending.reply.cancelled() and not pending.reply.exception():
            self._free_unclaimed(pending.reply.result())

    def end_map(self, pending: PendingCommand) -> None:
        """Undoes a Map command, however far it has got."""
        self.abandon(pending)
        if pending.is_sent:
            self._tell(pb.Command(unmap=pb.Unmap(command=pending.id)))

    def on_reply(self, reply: pb.Reply, payload: Payload) -> None:
        pending = self._unanswered.pop(reply.id, None)
        if pending is None:
            return  # the session has ended
        if pending.credited_bytes is not None:
            self._credits.give_back(pending.credited_bytes)
        if pending.timer:
            pending.stop_timer()
        is_wanted, transfer = not pending.reply.done(), pending.transfer
        if not (has_failed := reply.HasField("error")):
            try:
                if pending.on_success:
                    pending.on_success(reply)
                if transfer and is_wanted:
                    transfer.copy_in(payload)
            except Error as error:
                self._free_unclaimed(reply)
                reply, has_failed = pb.Reply(error=encode_error(error)), True
        elif transfer:
            reply = transfer.fail(reply)
        if transfer:
            transfer.release(self.staging)
        if is_wanted:
            pending.reply.set_result(reply)
        else:
            self._free_unclaimed(reply)
        if has_failed and isinstance(decode_error(reply.error), ResourceExhausted):
            self.staging.trim()  # what we keep for later may be what is in the way
        self._blockers.discard(pending.id)
        if self._waiting:
            self._advance()

    def end(self, cause: Error) -> None:
        """Answers every command with `cause`, including any that come later."""
        self.ended = cause
        self._outbox.close()
        for command_id in list(self._unanswered):
            self.on_reply(pb.Reply(id=command_id, error=encode_error(cause)), [])
        self._advance()
        self.staging.close()

    def require_open(self) -> None:
        if self.ended:
            raise decode_error(encode_error(self.ended))  # a new one, with its own traceback

    def _expire(self, pending: PendingCommand, deadline: Deadline) -> None:
        if not pending.reply.done():
            error = deadline.error(pending.is_sent)
            pending.reply.set_result(pb.Reply(error=encode_error(error)))
            self.abandon(pending, str(error))

    def _tell(self, command: pb.Command) -> None:
        """Like `tell_now`, but it follows those that wait."""
        self._waiting.append(command)
        self._advance()

    def _numbered(self, command: pb.Command) -> PendingCommand:
        command.id = number = next(self._ids)
        return PendingCommand(number, command, asyncio.Future(loop=self.loop))

    def _advance(self) -> None:
        """Sends from the front of the queue, until a command has to wait."""
        waiting = self._waiting
        while waiting:
            if not isinstance(first := waiting[0], PendingCommand):
                self.tell_now(first)
            elif first.unsent is not None:
                if first.is_cancelled:
                    first.withdraw(CANCELLED)
                    continue
                try:
                    if first.transfer and first.transfer.planes and self._upload(first.transfer):
                        continue
                    if not self._try_to_send(first, first.unsent):
                        return
                except BaseException as error:  # it belongs to that command's caller, not to ours
                    self._refuse(first, error)
                    continue
            elif first.replacement:
                waiting[0] = self._numbered(first.replacement)
                continue
            waiting.popleft()

    def _try_to_send(self, pending: PendingCommand, command: pb.Command) -> bool:
        if self.ended:
            self.require_open()
        transfer = pending.transfer
        nbytes = transfer.nbytes if transfer else 0
        if self.staging.results.wanted and self._credits.allow(0):
            self.staging.add_result_block(self._offer_block)
        if self._blockers or not self._credits.allow(nbytes):
            return False
        if transfer and not transfer.reserve(self.staging) and pending.may_grow_staging:
            pending.may_grow_staging = False  # if growing fails, its bytes go inline
            self._grow_staging(pending, transfer.staged_bytes)
            return False
        self._send(pending, command, nbytes)
        return True

    def _send(self, pending: PendingCommand, command: pb.Command, credited: int | None) -> None:
        payload = pending.transfer.copy_out(self.staging) if pending.transfer else []
        if pending.fd is not None and self._shared:
            self._shared.send_fd(pending.id, pending.fd)
        self._outbox.put(command, payload)
        if credited is not None:  # only now, when nothing more can fail
            self._credits.take(credited)
        pending.credited_bytes, pending.is_sent = credited, True
        pending.mark_dequeued()
        self._unanswered[pending.id] = pending

    def _refuse(self, pending: PendingCommand, error: BaseException) -> None:
        pending.stop_timer()
        if pending.transfer:
            pending.transfer.release(self.staging)
        pending.withdraw(reason_for(error))
        if pending.reply.done():
            return
        if isinstance(error, Error):
            pending.reply.set_result(pb.Reply(error=encode_error(error)))
        else:
            pending.reply.set_exception(error)

    def _grow_staging(self, wanted_by: PendingCommand, size: int) -> None:
        """Asks the daemon for another arena, and blocks the queue until it answers."""

        def add(reply: pb.Reply) -> None:
            made, mapped = reply.allocated, None
            if self._shared:
                mapped = self._shared.receive_buffer(reply.id, made.size, True, made.needs_sync)
            arena = self.staging.add(made, mapped)
            if not self._waiting or self._waiting[0] is not wanted_by:
                self.staging.drop_if_surplus(arena)

        allocate = pb.Allocate(size=self.staging.arena_size(size), staging=self.staging.is_shared)
        command = pb.Command(allocate=allocate)
        growth = self._numbered(command)
        growth.on_success = add
        self._send(growth, command, 0)
        self._blockers.add(growth.id)

    def _offer_block(self, fd: int, on_adopted: OnSuccess) -> None:
        """Has the daemon adopt a block for later results. Nothing waits for its answer."""
        command = pb.Command(adopt=pb.Adopt(staging=True))
        adoption = self._numbered(command)
        adoption.fd, adoption.on_success = fd, on_adopted
        self._send(adoption, command, 0)

    def _upload(self, job: Transfer) -> bool:
        """Whether it put a write of the first job's frames ahead of that job."""
        if upload := upload_for(job, self.staging):
            self._waiting.appendleft(write := self._numbered(upload.command))
            write.transfer = upload
        return upload is not None

    def _forget(self, handle: int) -> pb.Command:
        """Drops our mapping of a handle, and returns the command that frees it."""
        if self._shared:
            self._shared.mapped.pop(handle, None)
        return pb.Command(free=pb.Free(handle=handle))

    def _free_now(self, handle: int) -> None:
        """Frees a handle that no waiting command uses."""
        self.tell_now(self._forget(handle))

    def _free_collected(self) -> None:
        while self._collected:
            self._free_now(self._collected.popleft())

    def _free_unclaimed(self, reply: pb.Reply) -> None:
        """Frees the buffer or plan in a reply that no caller will get."""
        if handle := reply.allocated.handle or reply.prepared.handle:
            self._free_now(handle)


def invalidation(
    outputs: Iterable[pb.View], inputs: Iterable[pb.View], reason: str
) -> pb.Command | None:
    """The command that marks outputs as having no result, or None if none is on the device."""
    if not (lost := [view for view in outputs if view.buffer]):
        return None
    buffers = {view.buffer for view in lost}
    spared = [view for view in inputs if view.buffer in buffers]
    message = pb.Invalidate(
        outputs=lost[:MAX_INPUTS], inputs=spared[:MAX_INPUTS], reason=wire_text(reason)
    )
    return pb.Command(invalidate=message)


def reason_for(error: BaseException) -> str:
    """The reason to record for the outputs of a job that ended with this error."""
    if isinstance(error, asyncio.CancelledError):
        return CANCELLED
    return str(error) or type(error).__name__


def detached(reply: pb.Reply) -> pb.Reply:
    """A result keeps its reply, which must not keep a payload or a larger message alive."""
    reply.ClearField("payload")
    return pb.Reply.FromString(reply.SerializeToString())


def checked(reply: pb.Reply) -> pb.Reply:
    if reply.HasField("error"):
        raise decode_error(reply.error)
    return reply
