"""What the executor needs from a device. It has the shape of the board's driver."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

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


class Device(Protocol):
    name: str

    async def run(self, descriptor: bytes, relocations: Sequence[Relocation]) -> Completion:
        """Runs one job. Calls do not overlap and are never cancelled.

        Whether it returns or raises an `evrun.Error`, the device has let go of the blocks.
        """

    async def stop(self) -> None:
        """Returns once the device can touch no block. A job that it holds fails."""


def raise_if_refused(reply: bytes) -> None:
    header = Header.from_buffer_copy(reply)
    if header.status == FirmwareStatus.OK:
        return
    reason = f"the firmware refused the job ({header.error.decode(errors='replace')})"
    if header.status == FirmwareStatus.UNSUPPORTED:
        raise Unsupported("operation", reason)
    raise DeviceFault(reason)
