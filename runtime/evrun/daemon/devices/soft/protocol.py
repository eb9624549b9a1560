"""Mirrors of the messages in firmware/ports/linux/protocol.h."""

import struct
from ctypes import c_uint32, c_uint64

from evkernels.descriptor import Struct

MAP, UNMAP, SUBMIT, PAUSE, RESUME, FOLLOW = 1, 2, 3, 4, 5, 6
RAN, BAD_SUBMISSION, NOT_MAPPED, PAUSED = 0, 1, 2, 3
MAX_FOLLOWERS, MAX_FOLLOWER_BYTES = 16, 8192


class SoftMap(Struct):
    _fields_ = (
        ("kind", c_uint32),
        ("size", c_uint32),
        ("buffer", c_uint64),
        ("writable", c_uint64),
    )


class SoftUnmap(Struct):
    _fields_ = (("kind", c_uint32), ("in_background", c_uint32), ("buffer", c_uint64))


class SoftControl(Struct):
    _fields_ = (("kind", c_uint32), ("wants_answer", c_uint32), ("zero", c_uint64))


class SoftSubmit(Struct):
    _fields_ = (("kind", c_uint32), ("relocations", c_uint32), ("request", c_uint64))


class SoftRelocation(Struct):
    _fields_ = (("slot", c_uint32), ("offset", c_uint32), ("buffer", c_uint64))


class SoftCompletion(Struct):
    _fields_ = (
        ("request", c_uint64),
        ("kernel_ns", c_uint64),
        ("result", c_uint32),
        ("zero", c_uint32),
    )


def _codec(mirror: type[Struct]) -> struct.Struct:
    """For the messages of every job: it is several times as fast as ctypes."""
    codes = {c_uint32: "I", c_uint64: "Q"}
    return struct.Struct("<" + "".join(codes[field[1]] for field in mirror._fields_))  # type: ignore[index]


SUBMISSION, RELOCATION, COMPLETION = map(_codec, (SoftSubmit, SoftRelocation, SoftCompletion))
