"""Starts `pyneat_host` under the board's interpreter, and calls it. Everything here blocks."""

import contextlib
import fcntl
import functools
import json
import os
import re
import subprocess
import zlib
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Self

from evkernels.errors import shown
from evrun import memfd
from evrun.daemon.devices.device import FirmwareLost
from evrun.errors import DeviceFault, Error, Unavailable

DEFAULT_PYTHON = "~/pyneat/bin/python"
VERSIONS = ("0.4", "0.5", "0.6")
MOST_UNANSWERED = 2  # so one hang costs one job, and a device that is stuck gets no more

_START_SECONDS = 60
_EXIT_SECONDS = 2
_LONGEST_CAUSE = 300
_LEDGER_BYTES = 8
# pyneat keeps two buffers of each size for as long as its process lasts.
_MOST_SIZES, _MOST_POOLED_BYTES = 64, 64 << 20
_NO_CHANNEL = re.compile(r"dispatcher.?unavailable", re.IGNORECASE)
# What the vendor's libraries may need. Any other variable may hold a secret.
INHERITED = re.compile(r"HOME|USER|PATH|LANG|TMPDIR|LD_LIBRARY_PATH|(LC|XDG|GST|SIMA|NEAT)_.*")
_NO_RESETS = {"SIMA_DISPATCHER_AUTO_RECOVER": "0"}  # a reset would end other programs' jobs
_WAY_OUT = f"set --neat-python to the interpreter that came with the board, {DEFAULT_PYTHON}"


def probe(python: str | None) -> str:
    """Returns pyneat's version. It does not touch the device."""
    with Board(python, ledger=0) as board:
        return board.start()


@functools.cache
def daemons_ledger() -> int:
    """The file that `pyneat_host.Ledger` describes. It lasts as long as this process."""
    fcntl.lockf(fd := memfd.create("evrun-neat-ledger"), fcntl.LOCK_EX, 1, 0)
    return fd


def first_lock(model: str = "") -> int:
    """Where the EV74's place in the ledger begins, or that model's."""
    return (2 + zlib.crc32(model.encode()) % 2**20 if model else 1) * _LEDGER_BYTES


class Board:
    def __init__(self, python: str | None, ledger: int, model: str = "") -> None:
        self._python = os.path.expanduser(python or DEFAULT_PYTHON)
        self._ledger, self._first_lock = ledger, first_lock(model)
        self._sizes: set[int] = set()  # of the tensors that this host has made
        self._child: subprocess.Popen[bytes] | None = None
        self._connection: Connection[Any, Any] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        if self._child:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(_EXIT_SECONDS)

    @property
    def is_started(self) -> bool:
        return bool(self._connection and self._child and self._child.poll() is None)

    @property
    def pid(self) -> int:
        assert self._child
        return self._child.pid

    def start(self) -> str:
        """Returns pyneat's version."""
        self.close()
        self._sizes.clear()
        try:
            return self._version(self._spawn())
        except Unavailable:
            self.close()
            raise

    def call(
        self, request: Mapping[str, Any], data: Sequence[Any] = (), seconds: float | None = None
    ) -> tuple[dict[str, Any], list[bytes]]:
        """Returns the reply, and the bytes of its outputs."""
        connection = self._connection
        assert connection
        try:
            for message in json.dumps(request).encode(), *data:
                connection.send_bytes(message)
            is_late = not connection.poll(seconds)
            reply = {"unanswered": "no answer"} if is_late else json.loads(connection.recv_bytes())
            outputs = [connection.recv_bytes() for _ in reply.get("outputs", ())]
        except (EOFError, OSError):
            self.close()
            raise FirmwareLost("pyneat's process died during the job") from None
        self._sizes.update(map(len, data))
        is_full = len(self._sizes) > _MOST_SIZES or sum(self._sizes) > _MOST_POOLED_BYTES
        if is_full or "unanswered" in reply:
            self.close()
        if failure := _failure_in(reply):
            raise failure
        return reply, outputs

    def close(self) -> None:
        """The host ends by itself, once that is safe."""
        if self._connection:
            self._connection.close()
        self._connection = None

    def _spawn(self) -> dict[str, Any]:
        self._connection, theirs = Pipe()
        numbers = theirs.fileno(), self._ledger, self._first_lock, MOST_UNANSWERED
        inherited = {key: value for key, value in os.environ.items() if INHERITED.fullmatch(key)}
        script = str(Path(__file__).with_name("pyneat_host.py"))
        try:
            with theirs:
                self._child = subprocess.Popen(
                    [self._python, "-I", script, *map(str, numbers)],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,  # the daemon's log is JSON
                    env=inherited | _NO_RESETS,
                    pass_fds=[*filter(None, numbers[:2])],
                    start_new_session=True,
                )
        except OSError as error:
            raise self._refusal(f"cannot be run ({error.strerror})") from None
        if not self._connection.poll(_START_SECONDS):
            self._child.kill()  # it has given the device no work
            raise self._refusal(f"did not import pyneat within {_START_SECONDS} s")
        try:
            return dict(json.loads(self._connection.recv_bytes()))
        except (EOFError, OSError):
            raise self._refusal(f"ended with status {self._child.wait()}") from None

    def _version(self, hello: Mapping[str, Any]) -> str:
        if hello.get("is_missing"):
            raise self._refusal("has no pyneat", f"{_WAY_OUT}, and do not install PyPI's pyneat")
        if "error" in hello:
            way_out = "install Neat again with the board's own installer"
            raise self._refusal(f"cannot import pyneat ({_cause(hello['error'])})", way_out)
        if not hello["is_vendors"]:
            raise self._refusal("has PyPI's pyneat, which is unrelated to SiMa.ai's")
        version = str(hello["version"]).removeprefix("v")
        if ".".join(version.split(".")[:2]) not in VERSIONS:
            known = f"evrun knows {VERSIONS[0]} to {VERSIONS[-1]}"
            way_out = "install one of those, upgrade evrun, or use --ev74 soft"
            raise self._refusal(f"has pyneat {shown(version)}, and {known}", way_out)
        return version

    def _refusal(self, cause: str, way_out: str = _WAY_OUT) -> Unavailable:
        return Unavailable(f"neat: {self._python!r} {cause}; {way_out}")


def _failure_in(reply: Mapping[str, Any]) -> Error | None:
    if "unanswered" in reply:
        return FirmwareLost(
            f"the device failed, or did not answer pyneat ({_cause(reply['unanswered'])})"
        )
    if reply.get("is_stuck"):
        return Unavailable(
            f"neat: the device has yet to answer {MOST_UNANSWERED} earlier jobs, so it gets no "
            "more; if it stays so, restart the daemon, and then the board"
        )
    if "error" not in reply:
        return None
    if _NO_CHANNEL.search(reply["code"] + reply["error"]):
        return Unavailable(
            f"neat: no channel to the device is free, or its firmware is not running "
            f"({_cause(reply['error'])}); stop another program that uses it, or restart the board"
        )
    return DeviceFault(f"pyneat failed: {_cause(reply['error'])}")


def _cause(text: str) -> str:
    """One line, without the folders of the host's paths, or the vendor's advice."""
    text = text.partition("How to fix")[0]
    words = " ".join(re.sub(r"(?<![\w.])/(?:[^\s/]+/)+", "", text).split())[:_LONGEST_CAUSE]
    return "".join(letter if letter.isprintable() else "?" for letter in words)
