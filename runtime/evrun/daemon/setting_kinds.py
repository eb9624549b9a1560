"""The kinds of value that a setting can have. Each parses text, or a value from TOML."""

import contextlib
import re
from collections.abc import Callable
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_UNITS |= {
    letter + ending: 1024**power
    for power, letter in enumerate("kmg", 1)
    for ending in ("", "i", "ib")
}
_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True)
_SWITCHES |= dict.fromkeys(("0", "false", "no", "off"), False)
_LEAST_BYTES = 4096
_LONGEST_SECONDS = 86400


class Kind(NamedTuple):
    metavar: str
    rule: str
    parse: Callable[[Any], Any]  # None for a value that breaks the rule
    toml_types: tuple[type, ...] = ()  # besides text


def count(most: int, least: int = 1) -> Kind:
    def parse(value: Any) -> int | None:
        is_whole = re.fullmatch(r"[0-9]{1,9}", str(value).strip())
        return int(value) if is_whole and least <= int(value) <= most else None

    return Kind("N", f"a whole number in {least}..{most}", parse, (int,))


def size(most: int) -> Kind:
    def parse(value: Any) -> int | None:
        match = re.fullmatch(
            r"([0-9]{1,15}(?:\.[0-9]{1,9})?) ?([a-z]*)", str(value).strip().lower()
        )
        if not match or match[2] not in _UNITS:
            return None
        nbytes = int(Fraction(match[1]) * _UNITS[match[2]])
        return nbytes if _LEAST_BYTES <= nbytes <= most else None

    return Kind("SIZE", f"a size from 4KiB to {most >> 30}GiB, such as 512MiB", parse, (int,))


def choice(*names: str) -> Kind:
    def parse(value: str) -> str | None:
        name = value.strip().lower()
        return name if name in names else None

    return Kind("NAME", f"one of {', '.join(names)}", parse)


def _seconds(value: Any) -> float | None:
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(str(value).strip().removesuffix("s"))) <= _LONGEST_SECONDS:
            return seconds
    return None


def _addresses(value: str | list[Any]) -> tuple[str, ...] | None:
    items = [item.strip() for item in value.split(",")] if isinstance(value, str) else value
    valid = items and all(isinstance(item, str) and item for item in items)
    return tuple(items) if valid else None


def _file(value: str) -> Path | None:
    with contextlib.suppress(RuntimeError):  # an unknown user's home
        return Path(value).expanduser() if value else None
    return None


SECONDS = Kind("SECONDS", f"seconds above 0, up to {_LONGEST_SECONDS}", _seconds, (int, float))
SWITCH = Kind("", "true or false", lambda value: _SWITCHES.get(str(value).strip().lower()), (bool,))
FILE = Kind("FILE", "a file's path", _file)
ADDRESS = Kind("ADDRESS", "HOST:PORT", lambda value: value if ":" in value else None)
ADDRESSES = Kind("ADDRESS", "unix:PATH or HOST:PORT", _addresses, (list,))
