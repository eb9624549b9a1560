"""Writes a command's OUT completely, or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from evrun.errors import InvalidRequest


def require_writable(output: Path, source: Path) -> None:
    """Finds out before any work is done."""
    with os_errors_refused(output):
        target = _behind_links(output)
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            target.stat()  # from Python 3.14 on, the questions below hide every error
        if target.is_dir():
            raise output_refusal(output, "is a folder; name a file in it")
        if not target.parent.is_dir():
            raise output_refusal(
                output, f"needs the folder {str(target.parent)!r}; create it first"
            )
        if target.exists():
            if not target.is_file():
                raise output_refusal(output, "is not a regular file; choose another name")
            if os.path.exists(source) and target.samefile(source):
                raise output_refusal(output, "is the input file; choose another name")
            if not os.access(target, os.W_OK):
                raise output_refusal(output, "is read-only; choose another name")
        tempfile.TemporaryFile(dir=target.parent).close()


@contextlib.contextmanager
def replacing(output: Path, flag: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `output` if the block succeeds."""
    target = _behind_links(output)
    # Not from tempfile, whose files only their owner may read.
    draft = target.with_name(f".evrun-{os.urandom(8).hex()}.tmp")
    with os_errors_refused(output, flag):
        try:
            with draft.open("xb") as file:
                with contextlib.suppress(OSError):  # a new file, or a file system without modes
                    shutil.copymode(target, draft)
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _behind_links(path: Path) -> Path:
    return Path(os.path.realpath(path))


@contextlib.contextmanager
def os_errors_refused(output: Path, flag: str = "-o") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot be written ({error.strerror or error}); choose another place"
        raise output_refusal(output, problem, flag) from None


def output_refusal(output: Path, problem: str, flag: str = "-o") -> InvalidRequest:
    return InvalidRequest(flag, f"{str(output)!r} {problem}")
