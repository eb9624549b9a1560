"""The structures and numbers of the board's /dev/cvu."""

from ctypes import LittleEndianStructure, c_int32, c_uint32, c_uint64

CVU_PATH = "/dev/cvu"
CVU_IOC_SUBMIT = 0xC0285601
DO_NOT_BLOCK = 1

# Stock firmware is known to have graphs here, and one of them could wedge on our descriptor.
RESERVED_GRAPH_IDS = frozenset((2, 3, 4, 6, 7, 8, 20, 200, 202, *range(221, 228), *range(235, 239)))


class Submit(LittleEndianStructure):
    _fields_ = (
        ("graph_id", c_uint32),
        ("descriptor_fd", c_int32),
        ("relocation_count", c_uint32),
        ("flags", c_uint32),
        ("relocations", c_uint64),
        ("request", c_uint64),
        ("firmware_status", c_uint32),
        ("zero", c_uint32),
    )


class Reloc(LittleEndianStructure):
    _fields_ = (("slot", c_uint32), ("fd", c_int32), ("offset", c_uint64))


class Reply(LittleEndianStructure):
    _fields_ = (("request", c_uint64), ("firmware_status", c_uint32), ("result", c_int32))
