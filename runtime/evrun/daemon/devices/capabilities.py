"""Asks a device's firmware what it can run."""

from collections.abc import Callable
from dataclasses import dataclass

from evkernels import descriptor
from evrun.daemon.devices.device import Device, run

QUERY = descriptor.seal(
    descriptor.CapabilitiesDesc(),
    descriptor.CAPABILITIES_OPCODE,
    descriptor.CAPABILITIES_ABI_VERSION,
)


@dataclass(frozen=True, slots=True)
class Capabilities:
    isa: str
    workers: int
    operations: frozenset[tuple[int, int]]  # opcode and ABI version
    check: Callable[[bytes], object] | None = None  # refuses a descriptor that it cannot run


async def query_capabilities(device: Device) -> Capabilities:
    return capabilities_in((await run(device, QUERY, ())).reply)


def capabilities_in(answer: bytes) -> Capabilities:
    reply = descriptor.CapabilitiesDesc.from_buffer_copy(answer)
    return Capabilities(
        isa=descriptor.ISA_NAMES[reply.isa],
        workers=reply.workers,
        operations=frozenset(
            (entry.opcode, entry.abi_version) for entry in reply.operations[: reply.count]
        ),
    )
