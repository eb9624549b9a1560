"""Writes the catalogue's seeds, for every tier, as inputs of the form in harness.h."""

import argparse
import random
import struct
from collections.abc import Iterator
from pathlib import Path

from evkernels import descriptor
from evkernels.admission import admit
from evkernels.catalogue import SEED, cases_of
from evkernels.chunks import place_chunks
from evkernels.plan import Step

_CHOICES = struct.Struct("6B2x")
_ADDRESS = struct.Struct("<Q")
_PORT_SPACING = 1 << 24  # a span can grow without meeting the next
_NOISE_MASKS = (0xFF, 0xFF, 0x01, 0x00)
# The noise's mask and flip, for operations that reject most noise. This makes bf and f about 22700.
_FIXED_NOISE = {"simor_depth": (0xFF, 0xC9)}


def _relocated(step: Step, least_aligned: bool) -> bytes:
    """The descriptor with made-up addresses. Chunks take turns in two buffers."""
    places, ends = [], [0, 0]
    for index, need in enumerate(step.inputs):
        places.append((index % 2, ends[index % 2]))
        ends[index % 2] += need.size
    placed, covers = place_chunks(step, places)
    needs = [*step.inputs, *step.outputs, *filter(None, [step.workspace])]
    slots = [(need.slot, need.alignment) for need in needs if not need.is_chunk]
    slots += [(cover.slot, step.inputs[0].alignment) for cover in covers]
    relocated = bytearray(placed)
    for number, (slot, alignment) in enumerate(slots, 1):
        _ADDRESS.pack_into(relocated, slot, number * _PORT_SPACING + least_aligned * alignment)
    return bytes(relocated)


def _descriptors(choose: random.Random) -> Iterator[tuple[str, bytes]]:
    query = descriptor.CapabilitiesDesc()
    opcode, abi_version = descriptor.CAPABILITIES_OPCODE, descriptor.CAPABILITIES_ABI_VERSION
    yield "capabilities", descriptor.seal(query, opcode, abi_version)
    # The fuzzer makes its own data, so jobs that differ only in theirs are one seed.
    requests = dict.fromkeys(job.request for case in cases_of(SEED) for job in case.jobs)
    for plan in map(admit, requests):
        yield plan.operation, _relocated(plan.steps[0], least_aligned=choose.random() < 0.5)


def write_seeds(folder: Path) -> None:
    folder.mkdir(parents=True)
    choose = random.Random(0)
    for number, (operation, body) in enumerate(_descriptors(choose)):
        for tier in range(max(map(len, descriptor.ISA_LADDERS))):
            workers, scratch_fill, noise_flip = choose.randbytes(3)
            noise_mask = choose.choice(_NOISE_MASKS)
            noise_mask, noise_flip = _FIXED_NOISE.get(operation, (noise_mask, noise_flip))
            choices = _CHOICES.pack(tier, workers, False, scratch_fill, noise_mask, noise_flip)
            (folder / f"{operation}-{number}-tier{tier}").write_bytes(choices + body)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="must not exist yet")
    write_seeds(parser.parse_args().folder)
