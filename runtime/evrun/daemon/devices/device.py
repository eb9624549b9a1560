"""What the executor needs from a device. It has the shape of the board's driver."""

import asyncio
import ctypes
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from evkernels.descriptor import FirmwareStatus, Header
from evkernels.plan import ModelKey
from evrun.daemon.memory.block import Block
from evrun.errors import Cancelled, DeviceFault, Error, InvalidRequest, Unsupported

_HEADER_BYTES = ctypes.sizeof(Header)
STATUS_BYTES = slice(Header.status.offset, Header.status.offset + Header.status.size)
_SUCCESS = bytes(Header.status.size)


class Relocation(NamedTuple):
    """Asks for the address of `block` + `offset` to be written at `slot` in the descriptor."""

    slot: int
    block: Block
    offset: int


class Submission:
    """What all the jobs of one bound step have in common."""

    __slots__ = ("blocks", "descriptor", "encoded", "model", "needs_sync", "relocations")

    def __init__(
        self, descriptor: bytes, relocations: Sequence[Relocation], model: ModelKey | None = None
    ) -> None:
        self.descriptor, self.relocations, self.model = descriptor, relocations, model
        self.blocks = tuple([relocation.block for relocation in relocations])
        self.needs_sync = any(block.needs_sync for block in self.blocks)
        self.encoded: bytes | None = None  # the relocations, as the step's device sends them


# The relocations of one job's own memory. They are plain tuples, which are quicker to make.
OwnRelocations = Sequence[tuple[int, Block, int]]


class Completion(NamedTuple):
    kernel_seconds: float
    reply: bytes  # the start of the descriptor, as the firmware left it


OnDone = Callable[[Completion | Error], None]


class FirmwareLost(DeviceFault):
    """The firmware died or hung during the job, and is known to have stopped."""


class StopUnconfirmed(FirmwareLost):
    """The firmware may go on using the job's blocks until `stopped` is done, if it ever is."""

    def __init__(self, message: str, stopped: asyncio.Future[Any]) -> None:
        super().__init__(message)
        self.stopped = stopped


class Withdrawn(Cancelled):
    """The job was stopped on request, part of the way through. It can be run again."""


class Pausable(Protocol):
    """A job on a device that can pause. It may end at any time, even just after a pause."""

    firmware_seconds: float | None  # once the firmware has answered, whatever it said
    is_taken_back: bool  # it was sent ahead, and will never run or end

    def add_follower(
        self, submission: Submission, own: OwnRelocations, on_done: OnDone
    ) -> "Pausable | None":
        """Adds a *follower*, to run after this running job and its other followers.

        None if the device cannot take it now. A follower starts only if the job before it
        succeeds, and is otherwise taken back. It counts as running once that job has ended.
        """

    def send_followers(self) -> None:
        """Call it straight after adding some. It is cheaper to send several together."""

    def take_back_followers(self) -> None:
        """Takes back those that have not started. Pause or withdraw a job only if it has none."""

    def busy_seconds(self) -> float:
        """The CPU time of its threads, since the first time that this was called."""

    def pause(self) -> None: ...

    def resume(self) -> None:
        """Call it only when no other job runs."""

    def withdraw(self) -> None:
        """Makes it end in `Withdrawn`. It no longer counts as running, or as paused."""


class Processor(Protocol):
    """What serves a target. A `Device` is one that runs a single step at a time."""

    name: str

    @property
    def restarts(self) -> int: ...

    async def stop(self) -> None:
        """Shuts it down for good. The jobs that it holds fail."""


class Device(Processor, Protocol):
    most_paused: int  # the jobs that it can keep paused while it runs another
    most_followers: int  # see `Pausable.add_follower`

    @property
    def is_ready(self) -> bool:
        """Whether it can take a job now."""

    async def ready(self) -> None:
        """Waits for one attempt to make it so, and raises if that fails."""

    def prepare_spare(self) -> None:
        """Tries to become ready while a job runs, so that this job can be paused for another."""

    def submit(
        self, submission: Submission, own: OwnRelocations, on_done: OnDone
    ) -> Pausable | None:
        """Starts a job, when no other runs. `on_done` is called once, from the event loop.

        By then the device has let go of the blocks, unless the outcome is `StopUnconfirmed`.
        """

    def abort(self, reason: str) -> None:
        """Makes the job that runs, if there still is one, end in `FirmwareLost`."""


class ModelSource(NamedTuple):
    """For the queue of a device that runs models. It submits a step only if its model is held."""

    holds: Callable[[ModelKey], bool]
    load_again: Callable[[ModelKey], Awaitable[None]]


async def run(device: Device, descriptor: bytes, relocations: Sequence[Relocation]) -> Completion:
    """One job on a device that has no queue in front of it."""
    await device.ready()
    done: asyncio.Future[Completion | Error] = asyncio.get_running_loop().create_future()
    device.submit(Submission(descriptor, relocations), (), done.set_result)
    if isinstance(outcome := await asyncio.shield(done), Error):
        raise outcome
    return outcome


def refusal_in(reply: bytes) -> Error | None:
    if len(reply) < _HEADER_BYTES:
        return DeviceFault("the firmware's reply was cut short")
    if reply[STATUS_BYTES] == _SUCCESS:
        return None
    header = Header.from_buffer_copy(reply)
    said = header.error.decode(errors="replace")
    if header.status == FirmwareStatus.REJECTED:
        field, _, rule = said.partition(": ")
        return InvalidRequest(field, f"{rule}, got {np.float32(header.rejected)!s}")
    reason = f"the firmware refused the job ({said})"
    if header.status == FirmwareStatus.UNSUPPORTED:
        return Unsupported("operation", reason)
    return DeviceFault(reason)
