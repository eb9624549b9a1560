"""What a model's process adds to the soft device's protocol, whose jobs it takes unchanged.

It first loads its model, writes a `LoadReport` to a file that it inherits, and sends `LOADED`.
A job's reply is empty if it succeeded, and otherwise a byte for the kind of failure, and a text.
"""

import base64
import json
import os
from collections.abc import Iterable
from typing import NamedTuple

from evkernels.plan import ModelKey
from evrun.daemon.devices.device import FirmwareLost
from evrun.errors import DeviceFault, Error, ResourceExhausted, Unavailable

LOADED = b"loaded"
_FAILURES = (DeviceFault, FirmwareLost, ResourceExhausted, Unavailable)

Stamp = tuple[int, ...]  # it changes whenever its file does, and is empty if there is none


class LoadReport(NamedTuple):
    problem: str = ""  # why the model cannot run
    key: ModelKey | None = None
    info: bytes = b""  # a serialised ModelInfo
    data_files: tuple[tuple[str, Stamp], ...] = ()  # its external data, as it was when it was read
    resident_bytes: int = 0
    may_pass: bool = False  # the problem may be the host's, and not the file's

    def serialized(self) -> bytes:
        fields = self._asdict() | {"info": base64.b64encode(self.info).decode()}
        return json.dumps([*fields.values()]).encode()

    @classmethod
    def parse(cls, data: bytes) -> "LoadReport":
        problem, key, info, files, *rest = json.loads(data)
        stamps = tuple((path, tuple(stamp)) for path, stamp in files)
        return cls(problem, key and ModelKey(*key), base64.b64decode(info), stamps, *rest)


def stamp_of(path: str | os.PathLike[str]) -> Stamp:
    """The size comes first."""
    try:
        about = os.stat(path)
    except OSError:
        return ()
    return about.st_size, about.st_ino, about.st_mtime_ns, about.st_ctime_ns


def stamps_of(paths: Iterable[os.PathLike[str]]) -> tuple[tuple[str, Stamp], ...]:
    return tuple((os.fspath(path), stamp_of(path)) for path in paths)


def reply_for(failure: Error) -> bytes:
    return bytes([_FAILURES.index(type(failure))]) + str(failure).encode(errors="replace")


def failure_in(reply: bytes) -> Error | None:
    return _FAILURES[reply[0]](reply[1:].decode(errors="replace")) if reply else None
