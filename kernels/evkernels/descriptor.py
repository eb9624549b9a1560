"""Mirrors of the structures in firmware/include/evfw/wire.h."""

import ctypes
from ctypes import c_char, c_float, c_uint16, c_uint32, c_uint64
from enum import Enum, IntEnum

MAGIC = 0x44525645
MAX_SPAN = 2**32 - 1
MAX_OPERATIONS = 64
MAX_RELOCATIONS = 64
MAX_DESCRIPTOR_BYTES = 4096 + 128 * 1024
MAX_WORKERS = 4
CACHE_LINE = 64  # the A65's. A CPU that writes one byte of a line writes all of it back
CAPABILITIES_OPCODE = 0
CAPABILITIES_ABI_VERSION = 1
ISA_NAMES = ("scalar", "avx2", "avx512", "avx512vbmi", "neon", "neonfp16")  # by wire value
# Each architecture's tiers. A CPU that runs one runs all before it.
ISA_LADDERS = (("scalar", "avx2", "avx512", "avx512vbmi"), ("scalar", "neon", "neonfp16"))


class FirmwareStatus(IntEnum):
    OK = 0
    MALFORMED = 1
    UNSUPPORTED = 2
    REJECTED = 3


class Struct(ctypes.LittleEndianStructure):
    """A subclass named `FooBar` mirrors `struct evfw_foo_bar`."""


class Header(Struct):
    _fields_ = (
        ("magic", c_uint32),
        ("opcode", c_uint16),
        ("abi_version", c_uint16),
        ("size", c_uint32),
        ("status", c_uint32),
        ("error", c_char * 92),
        ("rejected", c_float),
    )


class Span(Struct):
    _fields_ = (("address", c_uint64), ("size", c_uint64))


class Capability(Struct):
    _fields_ = (("opcode", c_uint16), ("abi_version", c_uint16))


class CapabilitiesDesc(Struct):
    _fields_ = (
        ("header", Header),
        ("isa", c_uint32),
        ("workers", c_uint32),
        ("count", c_uint32),
        ("operations", Capability * MAX_OPERATIONS),
    )


def wire_code(member: Enum | str) -> int:
    """An enum travels as its member's position, so new members go last."""
    assert isinstance(member, Enum)
    return list(type(member)).index(member)


def seal(
    descriptor: ctypes.LittleEndianStructure, opcode: int, abi_version: int, table: bytes = b""
) -> bytes:
    """Fills in the header, and returns the bytes that go to a device."""
    descriptor.header = Header(MAGIC, opcode, abi_version, ctypes.sizeof(descriptor) + len(table))
    return bytes(descriptor) + table
