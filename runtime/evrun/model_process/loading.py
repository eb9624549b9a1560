"""Loads a model, and reports what it is or why it cannot run."""

import contextlib
from pathlib import Path
from typing import NamedTuple

from evkernels.ops.infer.parameters import ModelSignature, key_of
from evrun.daemon.devices.models.protocol import LoadReport, Stamp, stamp_of, stamps_of
from evrun.errors import FieldError, InvalidRequest
from evrun.model_process.describing import describe, problem_in, signature_of
from evrun.model_process.memory import settled_bytes
from evrun.model_process.onnx_file import OnnxFile
from evrun.model_process.ports import Findings, find_ports
from evrun.model_process.sessions import Session, cause_of, is_out_of_memory, open_session
from evrun.models.own_file import named_files
from evrun.models.reading import declared_size, read_limits

_LARGEST_FILE = 2**31 - 1  # that protobuf parses
_BRIEF_CPU_SECONDS = 0.002  # for less work, waking other threads costs more than it saves


class Model(NamedTuple):
    session: Session
    signature: ModelSignature
    file: Path


class Loading:
    def __init__(self, file: Path, name: str, threads: int, memory_bytes: int) -> None:
        self._file, self._name = file, name
        self._threads, self._memory_bytes = threads, memory_bytes
        self._folder = file.parent if file.name == f"{name}.onnx" else file.parent.parent
        self._data_files: tuple[tuple[str, Stamp], ...] = ()
        self._stage = "ONNX Runtime cannot load it ({}); export it again"

    def attempt(self) -> tuple[Model | None, LoadReport]:
        before, model = stamp_of(self._file), None
        try:
            model = self._load()
            metadata = model.session.get_modelmeta().custom_metadata_map
            info = describe(model.signature, self._file, self._folder, metadata).SerializeToString()
            report = LoadReport("", key_of(model.signature), info, resident_bytes=settled_bytes())
        except (FieldError, OSError) as error:
            report = LoadReport(problem_in(error))
        except Exception as error:  # ONNX Runtime's have no common base
            cause = self._stage.format(cause_of(error, self._file))
            report = LoadReport(self._too_large() if is_out_of_memory(error) else cause)
        stamps = [(str(self._file), before), *self._data_files]
        if any(stamp_of(path) != stamp for path, stamp in stamps):
            report = LoadReport("its files changed while it was being loaded; try again")
        return model if report.key else None, report._replace(data_files=self._data_files)

    def _load(self) -> Model:
        self._data_files = stamps_of(named_files(self._file, self._folder))
        limits = read_limits(self._file, self._folder)
        self._require_room(nbytes := self._file.stat().st_size)
        if nbytes > _LARGEST_FILE:
            raise InvalidRequest("", "its file is over 2 GiB; save its weights as external data")
        onnx_file = OnnxFile(self._file, self._folder)
        self._data_files += stamps_of(onnx_file.data_files.values())
        self._require_room(nbytes + sum(sum(stamp[:1]) for _, stamp in self._data_files))
        data = onnx_file.read_data()
        session = open_session(self._file, data, self._threads)
        found = self._find_ports(session)
        if self._threads > 1 and found.cpu_seconds < _BRIEF_CPU_SECONDS:
            del session
            session = open_session(self._file, data, 1)
        ports = found.inputs, found.outputs
        signature = signature_of(self._name, onnx_file.revision, *ports, limits)
        return Model(session, signature, self._file)

    def _find_ports(self, session: Session) -> Findings:
        own_file, size = f"{self._name}.toml", None
        with contextlib.suppress(FieldError):  # the recipe will say what is wrong
            size = declared_size(
                self._file, self._folder, session.get_modelmeta().custom_metadata_map
            )
        self._stage = (
            "it failed a trial run ({}); export it with fixed shapes, or if it takes an image, "
            f"put size = [WIDTH, HEIGHT] under [input] in {own_file}"
        )
        return find_ports(session, size, own_file)

    def _require_room(self, nbytes: int) -> None:
        if nbytes > self._memory_bytes:
            raise InvalidRequest("", f"its files have {nbytes} bytes, so {self._too_large()}")

    def _too_large(self) -> str:
        return (
            f"it needs more than model_memory_bytes, {self._memory_bytes}; raise that setting, or "
            "use a smaller model"
        )
