"""Declares a setting: one dataclass field with its rule, its default and its help.

The flag, the variable, the TOML key and the manual's row are all made from that field.
pydantic-settings would do a part of this, but importing it makes a daemon start a quarter slower.
"""

import contextlib
import dataclasses
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from evkernels.errors import shown
from evrun.errors import InvalidRequest

_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9} | {
    letter + ending: 1024**power
    for power, letter in enumerate("kmg", 1)
    for ending in ("", "i", "ib")
}
_SWITCHES = dict.fromkeys(("1", "true", "yes", "on"), True)
_SWITCHES |= dict.fromkeys(("0", "false", "no", "off"), False)
_LONGEST_SECONDS = 86400


class Rule(NamedTuple):
    """Which values a setting takes."""

    metavar: str
    text: str  # completes "must be ..."
    convert: Callable[[Any], Any]  # gives None for a value that breaks the rule
    types: tuple[type, ...] = ()  # what it takes besides text

    def parse(self, value: object, where: str) -> Any:
        if type(value) not in (str, *self.types) or (parsed := self.convert(value)) is None:
            raise InvalidRequest(where, f"must be {self.text}; got {shown(value)}")
        return parsed


class Setting(NamedTuple):
    rule: Rule
    default: str  # in words, or empty if it is unset or off
    help: str


def setting(rule: Rule, help: str, default: Any = None, *, described: str = "") -> Any:
    """A default may be text such as "1GiB". `described` explains one that depends on something."""
    metadata = {"setting": Setting(rule, described or str(default or ""), help)}
    if callable(default):
        return dataclasses.field(default_factory=default, metadata=metadata)
    value = rule.convert(default) if isinstance(default, str) else default
    return dataclasses.field(default=value, metadata=metadata)


def settings_of(cls: type) -> dict[str, Setting]:
    return {field.name: field.metadata["setting"] for field in dataclasses.fields(cls)}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def count(most: int, least: int = 1) -> Rule:
    def convert(value: object) -> int | None:
        digits = re.fullmatch(r"[0-9]{1,9}", _text(value))
        return int(digits[0]) if digits and least <= int(digits[0]) <= most else None

    return Rule("N", f"a whole number in {least}..{most}", convert, (int,))


def size(most_gib: int) -> Rule:
    def convert(value: object) -> int | None:
        match = re.fullmatch(r"([0-9]{1,15})(?:\.([0-9]{1,9}))? ?([a-z]*)", _text(value))
        if not match or match[3] not in _UNITS:
            return None
        whole, decimals, unit = match.groups("")
        nbytes: int = int(whole + decimals) * _UNITS[unit] // 10 ** len(decimals)
        return nbytes if 4096 <= nbytes <= most_gib << 30 else None

    return Rule("SIZE", f"a size from 4KiB to {most_gib}GiB, such as 512MiB", convert, (int,))


def choice(*names: str) -> Rule:
    known = {name: name for name in names}
    return Rule("NAME", f"one of {', '.join(names)}", lambda value: known.get(_text(value)))


def _text(value: object) -> str:
    return str(value).strip().lower()


def _seconds(value: object) -> float | None:
    with contextlib.suppress(ValueError):
        if 0 < (seconds := float(str(value).strip().removesuffix("s"))) <= _LONGEST_SECONDS:
            return seconds
    return None


def _addresses(value: str | list[Any]) -> tuple[str, ...] | None:
    items = [item.strip() for item in value.split(",")] if isinstance(value, str) else value
    return tuple(items) if items and all(isinstance(item, str) and item for item in items) else None


def _file(value: str) -> Path | None:
    with contextlib.suppress(RuntimeError):  # an unknown user's home
        return Path(value).expanduser() if value else None
    return None


SECONDS = Rule("SECONDS", f"seconds above 0, up to {_LONGEST_SECONDS}", _seconds, (int, float))
SWITCH = Rule("", "true or false", lambda value: _SWITCHES.get(_text(value)), (bool,))
FILE = Rule("FILE", "a file's path", _file)
FOLDER = Rule("FOLDER", "a folder's path", _file)
ADDRESS = Rule("ADDRESS", "HOST:PORT", lambda value: value if ":" in value else None)
ADDRESSES = Rule("ADDRESS", "unix:PATH or HOST:PORT", _addresses, (list,))
