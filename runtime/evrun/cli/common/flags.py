"""Declares flags in groups that commands can share, and reads the values that they hold."""

import dataclasses
import functools
import inspect
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from evkernels.errors import shown
from evrun.config.rules import flag_of
from evrun.errors import InvalidRequest

ImageFile = Annotated[
    Path,
    # The loader explains an unreadable file better than Typer does.
    typer.Argument(metavar="FILE", readable=False, help="An image: JPEG, PNG, TIFF, WebP, ..."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the report as one JSON object.")]


def flag(metavar: str | None, help: str, default: Any = None, **options: Any) -> Any:
    """A field of a group of flags. Without a `metavar`, --help lists the choices of its type."""
    options |= {"metavar": metavar, "help": help}
    return dataclasses.field(default=default, metadata=options)


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Turns each parameter whose type is a dataclass into one flag for each of its fields.

    Typer has no groups, and learns a command's flags only from a signature, so this makes one.
    """
    groups: dict[str, Any] = {}
    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        parameter = parameter.replace(kind=parameter.KEYWORD_ONLY)
        if not dataclasses.is_dataclass(group := parameter.annotation):
            parameters.append(parameter)
            continue
        groups[parameter.name] = group
        for field in dataclasses.fields(group):
            option = typer.Option(field.default, flag_of(field.name), **field.metadata)
            parameters.append(
                parameter.replace(name=field.name, default=option, annotation=field.type)
            )

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        command(**values)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run


def refusal(flag: str, typed: object, rule: str) -> InvalidRequest:
    return InvalidRequest(flag, f"{rule}; got {shown(str(typed))}")


def parse_size(flag: str, typed: str, largest: tuple[int, int]) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,18})[xX]([0-9]{1,18})", typed.strip())
    if not match:
        raise refusal(flag, typed, "must be WIDTHxHEIGHT, such as 640x480")
    width, height = map(int, match.groups())
    if not (1 <= width <= largest[0] and 1 <= height <= largest[1]):
        raise refusal(flag, typed, f"must be from 1x1 to {largest[0]}x{largest[1]}")
    return width, height


def parse_number(flag: str, typed: str) -> float:
    if (number := _number(typed)) is None:
        raise refusal(flag, typed, "must be a finite number, such as 0.02 or 1/255")
    return number


def parse_rgb(flag: str, typed: str) -> tuple[float, ...]:
    """One number stands for all three channels."""
    parts = typed.split(",")
    numbers = tuple(number for part in parts if (number := _number(part)) is not None)
    if len(numbers) != len(parts) or len(parts) not in (1, 3):
        raise refusal(flag, typed, "must be one finite number, or three as R,G,B")
    return numbers * (3 // len(numbers))


def _number(typed: str) -> float | None:
    numerator, slash, denominator = typed.partition("/")
    try:
        number = float(numerator) / (float(denominator) if slash else 1)
    except (ValueError, ZeroDivisionError):
        return None
    return number if math.isfinite(number) else None
