"""Writes the manual's tables of flags and settings from the code that declares them.

The tables stand in the pages, so that a git host shows them too. After changing a flag or a
setting, run `python docs/generate_tables.py`.
"""

import dataclasses
import enum
import re
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from evrun.cli.common.connection import ClientFlags
from evrun.cli.common.model_flags import ModelFlags
from evrun.cli.qualify import QualifyFlags
from evrun.cli.stream.flags import OutputFlags, SourceFlags, StageFlags
from evrun.cli.top import TopFlags
from evrun.config.rules import Setting, flag_of
from evrun.daemon.settings import GROUPS

PAGES = [Path(__file__).parent / "reference" / name for name in ("commands.md", "settings.md")]

_TABLE = re.compile(r"(<!-- generate_tables\.py: ([\w ]+) -->\n).*?(<!-- end -->)", re.S)
# --help is plain text. These are the parts of it that the manual sets as code.
_CHOICES = re.compile(r"(?<=[Oo]ne of )\w+(, \w+)+")
_CODE = re.compile(
    r"--[a-z-]+|unix:PATH|HOST:PORT|/dev/\w+|\.bin|\*"
    r"|\b(\w+_\w+|auto|soft|cvu|Execute|evrun serve)\b"
)


def _text(help: str) -> str:
    help = _CHOICES.sub(lambda names: re.sub(r"\w+", r"`\g<0>`", names[0]), help)
    return _CODE.sub(r"`\g<0>`", help).replace("``", "`")


def _choices(hint: Any) -> Iterator[str]:
    if isinstance(hint, enum.EnumType):
        yield from map(str, hint)
    for part in typing.get_args(hint):
        yield from [part] if isinstance(part, str) else _choices(part)


def _flag_rows(group: type) -> Iterator[tuple[str, ...]]:
    yield "Flag", "Default", "Meaning"
    for field in dataclasses.fields(group):
        metavar, help = field.metadata["metavar"], field.metadata["help"]
        if metavar is None:  # --help shows the choices in its place
            help += f" One of {', '.join(_choices(field.type))}."
        default = field.metadata.get("show_default") or field.default or ""
        usage = f"{flag_of(field.name)} {metavar or ''}".strip()
        yield f"`{usage}`", _text(str(default)), _text(help)


def _setting_rows(settings: Mapping[str, Setting]) -> Iterator[tuple[str, ...]]:
    yield "Name", "Default", "Meaning", "Must be"
    for name, (rule, default, help) in settings.items():
        yield f"`{name}`", _text(default), _text(help), _text(rule.text.partition(", such as")[0])


def with_current_tables(page: str) -> str:
    groups = ClientFlags, ModelFlags, OutputFlags, SourceFlags, StageFlags, QualifyFlags, TopFlags
    tables = {group.__name__: _flag_rows(group) for group in groups}
    tables |= {heading: _setting_rows(settings) for heading, settings in GROUPS.items()}

    def fill(match: re.Match[str]) -> str:
        headings, *rows = tables[match[2]]
        lines = [f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *rows)]
        return f"{match[1]}\n{''.join(lines)}\n{match[3]}"

    return _TABLE.sub(fill, page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_current_tables(path.read_text()))
