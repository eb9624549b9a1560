"""Reads a model's file and its external data, without building its graph."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from google.protobuf.message import DecodeError

from evkernels.errors import shown
from evrun.errors import InvalidRequest
from evrun.wire.records import read_head

# The fields of onnx.proto that lead to a tensor's external_data, by message.
_WAYS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {13: "entry"},
}
_KEY, _VALUE = 1, 2
_LFS_POINTER = b"version https://git-lfs"
_REVISION_DIGITS = 32


class OnnxFile:
    def __init__(self, file: Path, folder: Path) -> None:
        data = file.read_bytes()
        self._digest = hashlib.sha256(data)
        if data.startswith(_LFS_POINTER):
            raise InvalidRequest("", "its file is only a Git LFS pointer; fetch the real one")
        try:
            if not data:
                raise DecodeError
            locations = sorted(set(_locations(memoryview(data), "model")))
        except (DecodeError, IndexError, RecursionError):
            raise InvalidRequest(
                "", "its file is damaged, cut short or not ONNX; copy or export it again"
            ) from None
        self.data_files = {name: _data_file(name, file, folder) for name in locations}

    def read_data(self) -> dict[str, bytes]:
        """ONNX Runtime would map these files, and then see them change under a running model."""
        contents = {}
        for name, path in self.data_files.items():
            if not path.is_file():
                raise InvalidRequest(
                    "", f"its weights are in {shown(name)}, which is missing; put that beside it"
                )
            contents[name] = path.read_bytes()
            self._digest.update(contents[name])
        return contents

    @property
    def revision(self) -> str:
        """Of all that has been read."""
        return self._digest.hexdigest()[:_REVISION_DIGITS]


def _locations(message: memoryview, kind: str) -> Iterator[str]:
    if kind == "entry":
        fields = dict(_records(message))
        if bytes(fields.get(_KEY, b"")) == b"location":
            yield os.fsdecode(bytes(fields.get(_VALUE, b"")))
        return
    for number, body in _records(message):
        if inner := _WAYS[kind].get(number):
            yield from _locations(body, inner)


def _records(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    end = 0
    while end < len(message):
        number, start, size = read_head(message, end)
        if (end := start + size) > len(message):
            raise DecodeError
        yield number, message[start:end]


def _data_file(location: str, file: Path, folder: Path) -> Path:
    """A link may lead to where the model's own file really is, as in Hugging Face's cache."""
    path, written = file.parent / location, PurePosixPath(location)
    if location.isprintable() and not written.is_absolute() and ".." not in written.parts:
        real = Path(os.path.realpath(path))
        if real.is_relative_to(folder.resolve()) or real.is_relative_to(file.resolve().parent):
            return path
    raise InvalidRequest(
        "",
        "it keeps weights in a file outside the model folder; save it again with its external "
        "data beside it",
    )
