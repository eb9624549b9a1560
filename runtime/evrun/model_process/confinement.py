"""Ties the process to its daemon, and keeps it off the network."""

import contextlib
import ctypes
import errno
import os
import resource
import signal
import struct

_SET_PDEATHSIG, _SET_SECCOMP, _SET_NO_NEW_PRIVS = 1, 22, 38
_FILTER_MODE = 2
_LOAD_WORD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _FAIL_WITH = 0x7FFF0000, 0x00050000
_CALL_OFFSET, _ARCHITECTURE_OFFSET = 0, 4
# The kernel's number for each architecture, and that of its system call socket().
_SOCKET_CALLS = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}

_libc = ctypes.CDLL(None)


def confine() -> None:
    tie_to_daemon()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    _refuse_sockets()
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")  # a host that runs out of memory loses a model, and not its daemon


def tie_to_daemon() -> None:
    _prctl(_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the daemon drains first, and then ends us
    os.dup2(2, 1)  # a firmware has its permits there, which a stray print must not reach
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core would hold clients' bytes


def _refuse_sockets() -> None:
    """Where the kernel allows it, no release of any library can then reach the network."""
    if not (numbers := _SOCKET_CALLS.get(os.uname().machine)):
        return
    architecture, call = numbers
    steps = [  # each an instruction, how many to skip if true and if false, and an operand
        (_LOAD_WORD, 0, 0, _ARCHITECTURE_OFFSET),
        (_JUMP_IF_EQUAL, 0, 3, architecture),
        (_LOAD_WORD, 0, 0, _CALL_OFFSET),
        (_JUMP_IF_EQUAL, 0, 1, call),
        (_RETURN, 0, 0, _FAIL_WITH | errno.EACCES),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
    _prctl(_SET_NO_NEW_PRIVS, 1)
    _prctl(_SET_SECCOMP, _FILTER_MODE, ctypes.addressof(program))


def _prctl(option: int, first: int, second: int = 0) -> None:
    _libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0)))
