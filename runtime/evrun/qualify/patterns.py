"""Input bytes that no platform or library version can change."""

import hashlib
from collections.abc import Callable

Pattern = Callable[[str, int], bytes]  # of a seed and a length


def noise(seed: str, nbytes: int) -> bytes:
    return hashlib.shake_128(seed.encode()).digest(nbytes)


def noise_of(*levels: int) -> Pattern:
    table = bytes(levels[index % len(levels)] for index in range(256))
    return lambda seed, nbytes: noise(seed, nbytes).translate(table)


def constant(level: int) -> Pattern:
    return lambda _, nbytes: bytes([level]) * nbytes


def exactly(data: bytes) -> Pattern:
    return lambda _, __: data


def ramp(_: str, nbytes: int) -> bytes:
    return (bytes(range(256)) * (nbytes // 256 + 1))[:nbytes]
