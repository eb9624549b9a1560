"""Reads the small text files that come with a model. A refusal names the file, not its path."""

import json
import stat
from pathlib import Path
from typing import Any

from evrun.errors import InvalidRequest

LARGEST_BYTES = 8 << 20  # ImageNet-21k's labels, with their descriptions, take under half of it


def require_small_file(path: Path, name: str) -> None:
    try:
        status = path.stat()
    except OSError as error:
        raise InvalidRequest(name, f"cannot be read: {error.strerror}") from None
    except ValueError:
        raise InvalidRequest(name, "cannot be read: no file can have that name") from None
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
        raise InvalidRequest(name, "must be a regular file")
    if status.st_size > LARGEST_BYTES:
        raise InvalidRequest(name, f"must be at most {LARGEST_BYTES} bytes, got {status.st_size}")


def read_text(path: Path, name: str) -> str:
    require_small_file(path, name)
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise InvalidRequest(name, f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InvalidRequest(name, "must be saved as UTF-8") from None
    if "\0" in text:  # UTF-16 without its mark
        raise InvalidRequest(name, "must be saved as UTF-8")
    return text


def read_json(path: Path) -> dict[str, Any]:
    text = read_text(path, path.name)
    try:
        table = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(path.name, f"is not valid JSON: {error}") from None
    if not isinstance(table, dict):
        raise InvalidRequest(path.name, "must hold a JSON object")
    return table
