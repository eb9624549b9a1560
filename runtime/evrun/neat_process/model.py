"""Loads a compiled model onto the MLA, finds its ports by a trial run, and runs its jobs."""

import hashlib
import math
from pathlib import Path
from typing import Any

import numpy as np

from evkernels.dtypes import DType
from evkernels.ops.infer.descriptor import infer_desc
from evkernels.ops.infer.parameters import ModelPort, ModelSignature, key_of
from evrun.daemon.devices.models.protocol import LoadReport, stamp_of, stamps_of
from evrun.daemon.devices.neat.board import Board
from evrun.errors import Error, FieldError, InvalidRequest, Unavailable
from evrun.model_process.describing import describe, problem_in, signature_of
from evrun.model_process.memory import settled_bytes
from evrun.models.own_file import named_files
from evrun.models.reading import read_limits
from evrun.neat_process.call import output, tensor, view
from evrun.process_memory import private_bytes

_DTYPES = {
    "UInt8": DType.UINT8,
    "Int8": DType.INT8,
    "Int32": DType.INT32,
    "BFloat16": DType.BFLOAT16,
    "Float32": DType.FLOAT32,
}
_IMAGE_RANK = 3


class CompiledModel:
    """It keeps the model's own quantisation and tiling, so its ports are plain tensors."""

    signature: ModelSignature

    def __init__(self, board: Board, file: Path, name: str) -> None:
        self._board, self._file, self._name = board, file, name
        self._folder = file.parent if file.name == f"{name}.tar.gz" else file.parent.parent
        self._stamp = stamp_of(file)
        self._request: dict[str, Any] = {}

    def load(self) -> LoadReport:
        named = stamps_of(named_files(self._file, self._folder))
        try:
            self.signature = self._find_signature()
            info = describe(self.signature, self._file, self._folder, {}).SerializeToString()
            nbytes = settled_bytes() + private_bytes(self._board.pid)
            report = LoadReport("", key_of(self.signature), info, resident_bytes=nbytes)
        except FieldError as error:
            report = LoadReport(problem_in(error))
        except Error as error:  # which may be the board's state, and not the file's fault
            report = LoadReport(str(error), may_pass=True)
        except OSError as error:
            report = LoadReport(problem_in(error))
        return report._replace(data_files=named)

    def run(self, descriptor: bytes | bytearray) -> None:
        """Once for each entry of the batch."""
        inputs = len(self.signature.inputs)
        ports = infer_desc(inputs + len(self.signature.outputs)).from_buffer_copy(descriptor).ports
        batch = ports[0].shape[0]
        rows = [view(port.span, np.uint8, (batch, port.span.size // batch)) for port in ports]
        for entry in zip(*rows, strict=True):
            if not self._board.is_started:
                self._open()
            _, data = self._board.call(self._request, entry[:inputs])
            for place, room in enumerate(entry[inputs:]):
                room[...] = output(data, place, np.uint8, room.shape)

    def _open(self) -> dict[str, Any]:
        self._board.start()
        about, _ = self._board.call({"model": str(self._file)})
        if stamp_of(self._file) != self._stamp:
            self._board.close()
            raise Unavailable(f"the file of {self._name!r} has changed; get the model again")
        return about

    def _find_signature(self) -> ModelSignature:
        limits = read_limits(self._file, self._folder)
        with self._file.open("rb") as file:
            revision = hashlib.file_digest(file, "sha256").hexdigest()
        if (about := self._open())["batch"] != 1:
            raise InvalidRequest("", f"it must be compiled for a batch of 1, got {about['batch']}")
        inputs = [
            _port(f"input{place}", next(iter(spec["dtypes"]), ""), spec["shape"])
            for place, spec in enumerate(about["inputs"])
        ]
        self._request = {"tensors": [*map(_tensor, inputs, about["inputs"])]}
        zeros = [bytes(math.prod(port.shape) * port.dtype.itemsize) for port in inputs]
        reply, _ = self._board.call(self._request, zeros)
        outputs = [
            _port(f"output{place}", spec["dtype"], spec["shape"])
            for place, spec in enumerate(reply["outputs"])
        ]
        return signature_of(self._name, revision, inputs, outputs, limits)


def _port(name: str, dtype: str, shape: list[int]) -> ModelPort:
    """pyneat may leave out the batch, and evrun's ports have it."""
    if dtype not in _DTYPES or not shape or min(shape) < 1:
        rule = f"must have a fixed shape, and be one of {', '.join(_DTYPES)}"
        raise InvalidRequest("", f"its {name} {rule}; got {dtype or 'no dtype'} {shape}")
    has_batch = shape[0] == 1 and len(shape) > 1
    return ModelPort(name, _DTYPES[dtype], (1, *shape[has_batch:]))


def _tensor(port: ModelPort, spec: dict[str, Any]) -> dict[str, Any]:
    is_image = len(spec["shape"]) == _IMAGE_RANK
    layout = {"layout": "pyneat.TensorLayout.HWC"} if is_image else {}
    if port.dtype is DType.BFLOAT16:
        return tensor(
            "uint16", spec["shape"], {"dtype": "pyneat.TensorDType.BFloat16"}, (), **layout
        )
    return tensor(str(port.dtype), spec["shape"], {}, (), **layout)
