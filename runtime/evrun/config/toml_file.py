"""Reads a TOML file that a person wrote: the daemon's settings, or a list of cameras."""

import re
import tomllib
import unicodedata
from pathlib import Path
from typing import Any

from evrun.errors import InvalidRequest

_LARGEST_BYTES = 64 << 20  # only a wrong path, such as a video's or /dev/zero, comes near it


def read_toml(path: Path, field: str, quoting_hint: str) -> dict[str, Any]:
    """A refusal quotes no line of the file, because it may hold a password."""
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_BYTES + 1)
        if len(data) <= _LARGEST_BYTES:
            return tomllib.loads(text := data.decode("utf-8-sig"))
        problem = f"must be at most {_LARGEST_BYTES} bytes"
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except UnicodeDecodeError:
        problem = "must be saved as UTF-8"
    except (ValueError, RecursionError) as error:
        problem = f"is not valid TOML: {error}{_likely_cause(text, str(error), quoting_hint)}"
    raise InvalidRequest(field, f"{str(path)!r} {problem}")


def _likely_cause(text: str, error: str, quoting_hint: str) -> str:
    """The parser gives only a place, and the character there may look like a right one."""
    place = re.search(r"at line (\d+), column (\d+)", error)
    line = text.split("\n")[int(place[1]) - 1] if place else text.rpartition("\n")[2]
    if place and not (char := line[int(place[2]) - 1 :][:1]).isascii():
        return f"; it has a {unicodedata.name(char, 'control code').lower()} there"
    if error.startswith(("Invalid value", "Expected newline")) and '"' not in line:
        return f"; {quoting_hint}"
    return ""
