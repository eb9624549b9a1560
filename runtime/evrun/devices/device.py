"""What the executor needs from a device. It has the shape of the board's driver."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from evkernels.descriptor import FirmwareStatus, Header
from evrun.errors import DeviceFault, Unsupported
from evrun.memory.block import Block

MAX_RELOCATIONS = 64


class Relocation(NamedTuple):
    """Asks for the address of `block` + `offset` to be written at `slot` in the descriptor."""

    slot: int
    block: Block
    offset: int


class Completion(NamedTuple):
    kernel_seconds: float
    reply: bytes  # the start of the descriptor, as the firmware left it


class FirmwareLost(DeviceFault):
    """The firmware died or hung during the job, and is known to have stopped."""


class StopUnconfirmed(FirmwareLost):
    """The firmware may go on using the job's blocks until `stopped` is done, if it ever is."""

    def __init__(self, message: str, stopped: asyncio.Future[Any]) -> None:
        super().__init__(message)
        self.stopped = stopped


class Device(Protocol):
    name: str
    restarts: int

    async def ready(self) -> None:
        """Returns once the device can take a job, or raises if it cannot be started."""

    async def run(self, descriptor: bytes, relocations: Sequence[Relocation]) -> Completion:
        """Runs one job. Calls do not overlap, and only a capability query is ever cancelled.

        Whether it returns or raises an `evrun.Error`, the device has let go of the blocks. The one
        exception is `StopUnconfirmed`.
        """

    def abort(self, reason: str) -> None:
        """Makes the job that it holds, if there still is one, end in `FirmwareLost`."""

    async def stop(self) -> None:
        """Shuts the device down for good. A job that it holds fails."""


def raise_if_refused(reply: bytes) -> None:
    header = Header.from_buffer_copy(reply)
    if header.status == FirmwareStatus.OK:
        return
    reason = f"the firmware refused the job ({header.error.decode(errors='replace')})"
    if header.status == FirmwareStatus.UNSUPPORTED:
        raise Unsupported("operation", reason)
    raise DeviceFault(reason)
