"""Reads the sizes and numbers that flags hold. A refusal echoes what was typed."""

import math
import re

from evkernels.errors import shown
from evrun.errors import InvalidRequest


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
