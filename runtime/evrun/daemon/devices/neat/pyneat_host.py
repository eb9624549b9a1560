"""PYTHON -I pyneat_host.py CONNECTION_FD LOCKS_FD FIRST_LOCK LOCKS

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
import sys
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

_FOR_EVER = -1
_MOST_GRAPHS = 4  # each holds one of the few channels, which other programs need too
_IDLE_SECONDS = 10
_TIMED_OUT = re.compile(r"time.?out|timed out", re.IGNORECASE)


class Unanswered(Exception):
    """pyneat has stopped waiting for the run in `args[1]`, but the device may not have stopped."""


class Host:
    def __init__(self, pyneat: Any) -> None:
        self._pyneat = pyneat
        self._runs: dict[str, Any] = {}  # by request, the least recently used first
        self._model: Any = None
        self._tensors: list[Any] = []  # the device may read them until it has answered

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
        self._tensors = tensors = list(map(self._tensor, request["tensors"], data))
        run = self._runs.pop(key) if key in self._runs else self._build(request, tensors)
        try:
            outputs = list(run.run(tensors, _FOR_EVER))
        except Exception as error:
            if _is_timeout(error):
                raise Unanswered(str(error), run) from None
            run.close()
            raise
        self._runs[key], self._tensors = run, []
        return outputs

    def close_runs(self, kept: int = 0) -> None:
        while len(self._runs) > kept:
            self._runs.pop(next(iter(self._runs))).close()

    def _build(self, request: dict[str, Any], tensors: list[Any]) -> Any:
        self.close_runs(kept=_MOST_GRAPHS - 1)
        while True:
            try:
                return self._new_run(request, tensors)
            except self._pyneat.NeatError:
                if not self._runs:
                    raise
                self.close_runs()  # their channels may be the only ones

    def _new_run(self, request: dict[str, Any], tensors: list[Any]) -> Any:
        pyneat = self._pyneat
        options = pyneat.RunOptions()
        options.output_memory = pyneat.OutputMemory.Owned
        options.input_timeout_ms = 2**31 - 1  # by default, ten idle seconds end a run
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


@contextlib.contextmanager
def _lock(fd: int, places: range) -> Iterator[bool]:
    """The locks count the calls that the device has not answered, in every such process."""
    for place in places:
        try:
            fcntl.lockf(fd, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, place)
        except OSError:
            continue
        try:
            yield True
        finally:
            fcntl.lockf(fd, fcntl.LOCK_UN, 1, place)
        return
    yield False


def _send(parent: Connection, **fields: Any) -> None:
    parent.send_bytes(json.dumps(fields).encode())


def _answer(host: Host, parent: Connection, key: str, data: list[bytes]) -> None:
    request, outputs = json.loads(key), list[bytes]()
    try:
        if "model" in request:
            reply = host.open_model(request["model"])
        else:
            tensors = host.run(key, request, data)
            reply = {"outputs": [{"dtype": t.dtype.name, "shape": list(t.shape)} for t in tensors]}
            outputs = [tensor.copy_dense_bytes_tight() for tensor in tensors]
    except Unanswered as error:
        with contextlib.suppress(OSError):
            _send(parent, unanswered=error.args[0])
        host.close_runs()
        while not _late_result(error.args[1]):
            time.sleep(1)
        error.args[1].close()
        raise EOFError from None
    except Exception as error:
        reply = {"error": str(error), "code": getattr(error, "error_code", "")}
    _send(parent, **reply)
    for output in outputs:
        parent.send_bytes(output)


def _is_timeout(error: Exception) -> bool:
    """A NeatError's text also has its whole pipeline, with any option that is named so."""
    return bool(_TIMED_OUT.search(getattr(error, "error_code", "") or str(error)))


def _late_result(run: Any) -> bool:
    try:
        return bool(run.pull(_FOR_EVER))
    except Exception as error:
        return not _is_timeout(error)


def main(connection: int, locks: int, first: int, count: int) -> None:
    parent = Connection(connection)
    try:
        import pyneat  # type: ignore[import-not-found]
    except Exception as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "pyneat"
        _send(parent, error=f"{type(error).__name__}: {error}", is_missing=missing)
        return
    is_vendors = all(hasattr(pyneat, name) for name in ("Graph", "NeatError", "nodes"))
    host = Host(pyneat)
    with contextlib.suppress(EOFError, OSError):
        _send(parent, version=str(getattr(pyneat, "__version__", "")), is_vendors=is_vendors)
        while True:
            if not parent.poll(_IDLE_SECONDS):
                host.close_runs()
            key = parent.recv_bytes().decode()
            data = [parent.recv_bytes() for _ in json.loads(key).get("tensors", ())]
            with _lock(locks, range(first, first + count)) as is_free:
                if is_free:
                    _answer(host, parent, key, data)
                else:
                    _send(parent, is_stuck=True)
    host.close_runs()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
    os._exit(0)
