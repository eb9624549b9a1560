"""PYTHON -I pyneat_host.py CONNECTION_FD LEDGER_FD FIRST_LOCK LOCKS

It runs under the board's own interpreter, so it imports only NumPy, 1 or 2, and pyneat. It makes
the calls that it is sent, each a JSON message and then its tensors' bytes, and knows no operation.

pyneat cannot cancel, and a process that ends frees memory that the device may still be writing. So
nobody kills this one. If its parent goes, it ends once the device has answered.
"""

import contextlib
import fcntl
import json
import operator
import os
import re
import struct
import sys
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

_FOR_EVER = -1
_MOST_GRAPHS = 2  # each may hold one of about four channels, which models and others need too
_IDLE_SECONDS = 10
_REVIEW_SECONDS = 0.5
# With these, pyneat has given up on a job, but the device may not have.
_UNANSWERED = re.compile(r"accelerator_execution_failed|time.?out", re.IGNORECASE)
_TIME = struct.Struct("d")


class Unanswered(Exception):
    pass


class Ledger:
    """A file that all of a daemon's hosts share. The daemon holds the lock on its first byte.

    Each device has some locks there, which count its unanswered calls, and the time at which its
    last answered job began.
    """

    def __init__(self, fd: int, locks: range) -> None:
        self._fd, self._locks = fd, locks

    @contextlib.contextmanager
    def call(self) -> Iterator[bool]:
        """False if too many are unanswered."""
        place = next(filter(self._try_lock, self._locks), None)
        try:
            yield place is not None
        finally:
            if place is not None:
                fcntl.lockf(self._fd, fcntl.LOCK_UN, 1, place)

    def note_answer(self, began: float) -> None:
        os.pwrite(self._fd, _TIME.pack(began), self._locks.start)

    def wait_for_later_answer(self) -> None:
        """The device takes jobs in order, so it has then left this one. Or the daemon has ended."""
        now = time.monotonic()
        while self._last_answered() < now and not self._try_lock(0):
            time.sleep(_REVIEW_SECONDS)

    def _last_answered(self) -> float:
        data = os.pread(self._fd, _TIME.size, self._locks.start)
        return float(_TIME.unpack(data.ljust(_TIME.size, b"\0"))[0])

    def _try_lock(self, place: int) -> bool:
        with contextlib.suppress(OSError):
            fcntl.lockf(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
            return True
        return False


class Host:
    def __init__(self, pyneat: Any) -> None:
        self._pyneat = pyneat
        self._runs: dict[str, tuple[Any, float]] = {}  # with their last use, the oldest first
        self._model: Any = None
        self._in_doubt: list[Any] = []  # what the device may still be using

    @property
    def has_runs(self) -> bool:
        return bool(self._runs)

    def open_model(self, path: str) -> dict[str, Any]:
        options = self._pyneat.ModelOptions()
        options.preprocess.kind = self._pyneat.InputKind.Tensor
        options.preprocess.enable = self._pyneat.AutoFlag.Off
        self._model = self._pyneat.Model(path, options)
        inputs = [
            {"dtypes": [dtype.name for dtype in spec.dtypes], "shape": list(spec.shape)}
            for spec in self._model.input_specs()
        ]
        return {"inputs": inputs, "batch": self._model.compiled_batch_size()}

    def run(self, key: str, request: dict[str, Any], data: list[bytes]) -> list[Any]:
        tensors = list(map(self._tensor, request["tensors"], data))
        run = self._runs.pop(key)[0] if key in self._runs else self._build(request, tensors)
        try:
            outputs = list(run.run(tensors, _FOR_EVER))
        except Exception as error:
            # A NeatError's text also has its whole pipeline, with any option that is named so.
            if _UNANSWERED.search(getattr(error, "error_code", "") or str(error)):
                self._in_doubt += run, tensors
                raise Unanswered(str(error)) from None
            run.close()
            raise
        self._runs[key] = run, time.monotonic()
        return outputs

    def close_runs(self, kept: int = 0) -> None:
        """It keeps no idle ones."""
        for key, (run, used_at) in list(self._runs.items()):
            if len(self._runs) > kept or time.monotonic() - used_at > _IDLE_SECONDS:
                del self._runs[key]
                run.close()

    def _build(self, request: dict[str, Any], tensors: list[Any]) -> Any:
        self.close_runs(kept=_MOST_GRAPHS - 1)
        try:
            return self._new_run(request, tensors)
        except self._pyneat.NeatError:
            if not self._runs:
                raise
        self.close_runs()  # they may have the only channels, or the memory
        return self._new_run(request, tensors)

    def _new_run(self, request: dict[str, Any], tensors: list[Any]) -> Any:
        pyneat = self._pyneat
        options = pyneat.RunOptions()
        options.output_memory = pyneat.OutputMemory.Owned
        options.input_timeout_ms = 2**31 - 1  # by default, ten idle seconds end a run
        options.startup_preflight = False  # or building would give the device a job
        if self._model is not None:
            return self._model.build(tensors, pyneat.ModelRouteOptions(), options)
        node = self._filled(getattr(pyneat, request["options_class"])(), request["options"])
        graph = pyneat.Graph()
        graph.add(pyneat.nodes.input(self._filled(pyneat.InputOptions(), request["source"])))
        graph.add(getattr(pyneat.nodes, request["node"])(node))
        graph.add(pyneat.nodes.output())
        return graph.build(tensors, options)

    def _tensor(self, given: dict[str, Any], data: bytes) -> Any:
        import numpy as np

        # DLPack exports no read-only array before NumPy 2.
        array = np.frombuffer(bytearray(data), given["dtype"]).reshape(given["shape"])
        keywords = {name: self._value(value) for name, value in given["keywords"].items()}
        memory = "cpu" if given["planes"] else "ev74"  # the device takes YUV only with its planes
        tensor = self._pyneat.Tensor.from_numpy(array, copy=True, memory=memory, **keywords)
        self._filled(tensor, given["fields"])
        if not given["planes"]:
            return tensor
        tensor.planes = [self._filled(self._pyneat.Plane(), each) for each in given["planes"]]
        return tensor.cvu()

    def _filled(self, thing: Any, fields: dict[str, Any]) -> Any:
        for path, value in fields.items():
            owner, _, name = path.rpartition(".")
            setattr(getattr(thing, owner) if owner else thing, name, self._value(value))
        return thing

    def _value(self, value: Any) -> Any:
        """A text such as "pyneat.Format.RGB" stands for that member."""
        if isinstance(value, list):
            return list(map(self._value, value))
        if isinstance(value, str) and value.startswith("pyneat."):
            return operator.attrgetter(value.removeprefix("pyneat."))(self._pyneat)
        return value


def _send(parent: Connection, **fields: Any) -> None:
    parent.send_bytes(json.dumps(fields).encode())


def _answer(host: Host, ledger: Ledger, parent: Connection, key: str, data: list[bytes]) -> None:
    request, outputs = json.loads(key), list[bytes]()
    try:
        if "model" in request:
            reply = host.open_model(request["model"])
        else:
            began, tensors = time.monotonic(), host.run(key, request, data)
            ledger.note_answer(began)
            reply = {"outputs": [{"dtype": t.dtype.name, "shape": list(t.shape)} for t in tensors]}
            outputs = [tensor.copy_dense_bytes_tight() for tensor in tensors]
    except Unanswered as error:
        host.close_runs()
        with contextlib.suppress(OSError):
            _send(parent, unanswered=str(error))
        ledger.wait_for_later_answer()
        raise EOFError from None
    except Exception as error:
        reply = {"error": str(error), "code": getattr(error, "error_code", "")}
    _send(parent, **reply)
    for output in outputs:
        parent.send_bytes(output)


def main(connection: int, ledger_fd: int, first: int, count: int) -> None:
    parent = Connection(connection)
    try:
        import pyneat  # type: ignore[import-not-found]
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "pyneat"
        _send(parent, error=f"{type(error).__name__}: {error}", is_missing=missing)
        return
    is_vendors = all(hasattr(pyneat, name) for name in ("Graph", "NeatError", "nodes"))
    host, ledger = Host(pyneat), Ledger(ledger_fd, range(first, first + count))
    with contextlib.suppress(EOFError, OSError):
        _send(parent, version=str(getattr(pyneat, "__version__", "")), is_vendors=is_vendors)
        while True:
            host.close_runs(kept=_MOST_GRAPHS)
            if not parent.poll(_IDLE_SECONDS if host.has_runs else None):
                continue
            key = parent.recv_bytes().decode()
            data = [parent.recv_bytes() for _ in json.loads(key).get("tensors", ())]
            with ledger.call() as is_free:
                if is_free:
                    _answer(host, ledger, parent, key, data)
                else:
                    _send(parent, is_stuck=True)
    host.close_runs()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))  # at a normal exit, pyneat removes the models that it unpacked
