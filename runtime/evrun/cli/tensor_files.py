"""Writes a model's input in the format that a file's extension names."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from evkernels.dtypes import DType
from evrun.cli.output_file import replacing
from evrun.client.tensor import Tensor, in_stored_order


def write_tensor(path: Path, tensor: Tensor, flag: str = "-o") -> None:
    with replacing(path, flag) as draft:
        _WRITERS[path.suffix.lower()](draft, tensor)


def _write_png(file: BinaryIO, tensor: Tensor) -> None:
    from PIL import Image

    Image.fromarray(np.asarray(tensor)).save(file, "PNG")


def _write_jpeg(file: BinaryIO, tensor: Tensor) -> None:
    from PIL import Image

    Image.fromarray(np.asarray(tensor)).save(file, "JPEG", quality=90)


def _write_npy(file: BinaryIO, tensor: Tensor) -> None:
    # The format has no bfloat16, and float32 holds every one exactly.
    widened = np.float32 if tensor.spec.dtype is DType.BFLOAT16 else None
    np.save(file, np.ascontiguousarray(in_stored_order(tensor), widened))


def _write_bin(file: BinaryIO, tensor: Tensor) -> None:
    file.write(tensor.tobytes())


_WRITERS = {".png": _write_png, ".jpg": _write_jpeg, ".npy": _write_npy, ".bin": _write_bin}
