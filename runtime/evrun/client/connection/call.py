"""One command, from when it takes its place in a session's order until it is answered."""

import asyncio
from collections.abc import Callable, Iterable

from evkernels.ports import MAX_INPUTS
from evrun.client.transfer.cargo import Cargo
from evrun.client.transfer.staging import Span
from evrun.v1 import session_pb2 as pb
from evrun.wire.errors import decode_error, wire_text

CANCELLED = "the job was cancelled before it ran"

OnSuccess = Callable[[pb.Reply], None]  # runs as the reply arrives, even if nobody waits for it


class Call:
    """It waits in line for as long as it has a `command`. Then it is either sent or withdrawn."""

    __slots__ = (
        "cargo",
        "command",
        "credited_bytes",
        "departure",
        "fd",
        "id",
        "is_sent",
        "may_grow_staging",
        "on_success",
        "reply",
        "span",
        "stand_in",
    )

    def __init__(
        self,
        command: pb.Command,
        reply: asyncio.Future[pb.Reply],
        cargo: Cargo | None = None,
        fd: int | None = None,
        on_success: OnSuccess | None = None,
    ) -> None:
        self.id = command.id
        self.command: pb.Command | None = command
        self.reply = reply  # the daemon's error is a reply too, so nobody has to collect it
        self.cargo = cargo
        self.fd = fd
        self.on_success = on_success
        self.is_sent = False
        self.may_grow_staging = True
        self.credited_bytes: int | None = None
        self.span: Span | None = None
        self.stand_in: pb.Command | None = None  # goes in its place, once it is withdrawn
        self.departure: asyncio.Future[None] | None = None

    @property
    def is_cancelled(self) -> bool:
        """True as soon as the task that waits for it is, which is before that task knows."""
        return self.reply.cancelled() or bool(self.departure and self.departure.cancelled())

    async def wait_in_line(self) -> None:
        if self.command is not None:
            self.departure = self.reply.get_loop().create_future()
            await self.departure

    def leave_line(self) -> None:
        self.command = None
        if self.departure and not self.departure.done():
            self.departure.set_result(None)

    def withdraw(self, reason: str) -> None:
        """It will never be sent, so what it would have written must not keep an older result."""
        if (command := self.command) is None:
            return
        if command.HasField("write"):
            self.stand_in = invalidation([command.write.view], (), reason)
            if self.stand_in and command.write.HasField("strided"):
                self.stand_in.invalidate.strided.CopyFrom(command.write.strided)
        else:
            outputs, inputs = command.submit.outputs, command.submit.inputs
            self.stand_in = invalidation(
                (port.view for port in outputs), (port.view for port in inputs), reason
            )
        self.cargo = None
        self.leave_line()


def invalidation(
    outputs: Iterable[pb.View], inputs: Iterable[pb.View], reason: str
) -> pb.Command | None:
    """None if no output is on the device."""
    if not (lost := [view for view in outputs if view.buffer]):
        return None
    buffers = {view.buffer for view in lost}
    spared = [view for view in inputs if view.buffer in buffers]
    message = pb.Invalidate(
        outputs=lost[:MAX_INPUTS], inputs=spared[:MAX_INPUTS], reason=wire_text(reason)
    )
    return pb.Command(invalidate=message)


def reason_for(error: BaseException) -> str:
    """Why a job that ended with this has no result."""
    if isinstance(error, asyncio.CancelledError):
        return CANCELLED
    return str(error) or type(error).__name__


def checked(reply: pb.Reply) -> pb.Reply:
    if reply.HasField("error"):
        raise decode_error(reply.error)
    return reply
