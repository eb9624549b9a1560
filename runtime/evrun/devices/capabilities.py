"""Asks a device's firmware what it can run."""

from dataclasses import dataclass

from evkernels import descriptor
from evrun.devices.device import Device, run


@dataclass(frozen=True, slots=True)
class Capabilities:
    isa: str
    workers: int
    operations: frozenset[tuple[int, int]]  # opcode and ABI version


async def query_capabilities(device: Device) -> Capabilities:
    query = descriptor.seal(
        descriptor.CapabilitiesDesc(),
        descriptor.CAPABILITIES_OPCODE,
        descriptor.CAPABILITIES_ABI_VERSION,
    )
    reply = descriptor.CapabilitiesDesc.from_buffer_copy((await run(device, query, ())).reply)
    return Capabilities(
        isa=descriptor.ISA_NAMES[reply.isa],
        workers=reply.workers,
        operations=frozenset(
            (entry.opcode, entry.abi_version) for entry in reply.operations[: reply.count]
        ),
    )
