"""Reads a command's image, and writes its output files completely or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from evkernels.dtypes import DType
from evrun.client.tensor import Tensor, in_stored_order
from evrun.errors import InvalidRequest

_STDERR = 2


@contextlib.contextmanager
def reading_image() -> Iterator[None]:
    """Keeps a refusal to one line, which starts with the file's name."""
    with open(os.devnull, "wb") as nowhere:
        stderr = os.dup(_STDERR)
        try:
            os.dup2(nowhere.fileno(), _STDERR)  # decoders write their complaints straight to it
            yield
        except InvalidRequest as error:
            raise InvalidRequest("", error.reason) from None
        finally:
            os.dup2(stderr, _STDERR)
            os.close(stderr)


class OutputPath:
    """A file or folder to write, and the flag that a refusal names."""

    def __init__(self, path: Path, flag: str) -> None:
        self.path, self.flag = path, flag

    def refusal(self, problem: str) -> InvalidRequest:
        return InvalidRequest(self.flag, f"{str(self.path)!r} {problem}")

    @contextlib.contextmanager
    def refusing_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = error.strerror or error
            raise self.refusal(f"cannot be written ({cause}); choose another place") from None

    def require_writable(self, source: Path) -> None:
        """Finds out before any work is done whether `write_tensor` may replace it."""
        with self.refusing_os_errors():
            target = Path(os.path.realpath(self.path))
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                target.stat()  # from Python 3.14 on, the questions below hide every error
            if target.is_dir():
                raise self.refusal("is a folder; name a file in it")
            if not target.parent.is_dir():
                raise self.refusal(f"needs the folder {str(target.parent)!r}; create it first")
            if target.exists():
                if not target.is_file():
                    raise self.refusal("is not a regular file; choose another name")
                if os.path.exists(source) and target.samefile(source):
                    raise self.refusal("is the input file; choose another name")
                if not os.access(target, os.W_OK):
                    raise self.refusal("is read-only; choose another name")
            tempfile.TemporaryFile(dir=target.parent).close()

    def write_tensor(self, tensor: Tensor) -> None:
        """In the format that the extension names. An earlier file survives a failure."""
        target = Path(os.path.realpath(self.path))
        # Not from tempfile, whose files only their owner may read.
        draft = target.with_name(f".evrun-{os.urandom(8).hex()}.tmp")
        with self.refusing_os_errors():
            try:
                with draft.open("xb") as file:
                    with contextlib.suppress(OSError):  # a new file, or a file system without modes
                        shutil.copymode(target, draft)
                    _encode(tensor, self.path.suffix.lower(), file)
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)


def _encode(tensor: Tensor, extension: str, file: BinaryIO) -> None:
    if extension == ".png":
        Image.fromarray(np.asarray(tensor)).save(file, "PNG")
    elif extension == ".jpg":
        Image.fromarray(np.asarray(tensor)).save(file, "JPEG", quality=90)
    elif extension == ".npy":  # it has no bfloat16, and float32 holds every one exactly
        widened = np.float32 if tensor.spec.dtype is DType.BFLOAT16 else None
        np.save(file, np.ascontiguousarray(in_stored_order(tensor), widened))
    else:
        file.write(tensor.tobytes())
