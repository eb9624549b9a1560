"""Frozen dataclasses that check and normalise their fields from their type annotations."""

import dataclasses
import functools
import numbers
import types
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np

from evkernels.errors import InvalidRequest, field_path, shown
from evkernels.pacing import paced

Coercer = Callable[[Any, str], Any]

F = TypeVar("F", bound=Callable[..., Any])

_INT64 = range(-(2**63), 2**63)


def cached(function: F) -> F:
    """Keeps the signature, and tells apart equal arguments of different types, such as enums."""
    return cast(F, functools.lru_cache(maxsize=None, typed=True)(function))


class Value:
    """After construction, enums are members, lists are tuples and numbers are Python's own."""

    __slots__ = ()

    def __post_init__(self) -> None:
        for name, coerce in _field_coercers(type(self)):
            object.__setattr__(self, name, coerce(getattr(self, name), name))


@cached
def field_types(cls: Any) -> dict[str, Any]:
    hints = get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def alternatives(hint: Any) -> tuple[Any, ...]:
    """The types that a field holds when it is set: `Enum | str` is normalised to the enum."""
    if get_origin(hint) not in (Union, types.UnionType):
        return (hint,)
    members = tuple(member for member in get_args(hint) if member is not types.NoneType)
    return tuple(member for member in members if member is not str) or members


def is_list_type(hint: Any) -> bool:
    return get_origin(hint) in (tuple, Sequence)


def is_list_or_rule(allowed: Sequence[Any]) -> bool:
    """`tuple[...] | Enum`: the values themselves, or the name of a rule that finds them."""
    return len(allowed) == 2 and is_list_type(allowed[0]) and issubclass(allowed[1], Enum)


@cached
def _field_coercers(cls: Any) -> tuple[tuple[str, Coercer], ...]:
    return tuple((name, coercer(hint)) for name, hint in field_types(cls).items())


@cached
def coercer(hint: Any) -> Coercer:
    """A function of (value, field) that returns the value as `hint`, or refuses it."""
    allowed = alternatives(hint)
    if len(allowed) > 1 and not is_list_or_rule(allowed):
        return functools.partial(_instance, allowed)
    if allowed[0] is not hint:
        coerce = coercer(allowed[0])
        if is_list_or_rule(allowed):
            coerce = functools.partial(_list_or_rule, coerce, allowed[1])
        if types.NoneType not in get_args(hint):
            return coerce
        return lambda value, field: None if value is None else coerce(value, field)
    if is_list_type(hint):
        items = get_args(hint)
        fixed = get_origin(hint) is tuple and ... not in items
        return functools.partial(_tuple, coercer(items[0]), len(items) if fixed else None)
    if issubclass(hint, Enum):
        return functools.partial(_member, hint)
    if issubclass(hint, Value):
        return functools.partial(_nested, hint)
    return _SCALARS[hint]


def _integer(value: Any, field: str) -> int:
    if type(value) is int and value in _INT64:
        return value
    if type(value) is not int and (not isinstance(value, np.integer) or _is_duration(value)):
        raise InvalidRequest(field, f"must be an integer, got {shown(value)}")
    if int(value) not in _INT64:
        raise InvalidRequest(field, f"must fit in 64 bits, got {int(value).bit_length()} bits")
    return int(value)


def _real(value: Any, field: str) -> float:
    if type(value) is float:
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or _is_duration(value):
        raise InvalidRequest(field, f"must be a number, got {shown(value)}")
    return float(_integer(value, field) if isinstance(value, int) else value)


def _is_duration(value: Any) -> bool:
    """NumPy counts it among the integers, though it has a unit."""
    return isinstance(value, np.timedelta64)


def _member(enum: type[Enum], value: Any, field: str) -> Enum:
    try:
        return enum(value)
    except ValueError:
        choices = ", ".join(member.value for member in enum)
        raise InvalidRequest(field, f"must be one of {choices}; got {shown(value)}") from None


def _is_list(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _tuple(coerce: Coercer, length: int | None, value: Any, field: str) -> tuple[Any, ...]:
    if not _is_list(value) or length not in (None, len(value)):
        count = "" if length is None else f" of {length} values"
        raise InvalidRequest(field, f"must be a sequence{count}, got {shown(value)}")
    return tuple([coerce(item, f"{field}[{index}]") for index, item in enumerate(paced(value))])


def _list_or_rule(coerce_list: Coercer, rules: type[Enum], value: Any, field: str) -> Any:
    if _is_list(value):
        return coerce_list(value, field)
    try:
        return rules(value)
    except ValueError:
        choices = " or ".join(repr(member.value) for member in rules)
        raise InvalidRequest(
            field, f"must be a sequence or {choices}, got {shown(value)}"
        ) from None


def _nested(cls: type, value: Any, field: str) -> Any:
    """A sequence stands for the class's positional arguments: (x, y, w, h) is a Rect."""
    if isinstance(value, cls):
        return value
    if _is_list(value):
        try:
            return cls(*value)
        except InvalidRequest as error:
            raise InvalidRequest(field_path(field, error.field), error.reason) from None
        except TypeError:
            pass
    return _instance((cls,), value, field)


def _instance(classes: tuple[type, ...], value: Any, field: str) -> Any:
    if not isinstance(value, classes):
        names = " or ".join(cls.__name__ for cls in classes)
        raise InvalidRequest(field, f"must be a {names}, got {shown(value)}")
    return value


_SCALARS: dict[type, Coercer] = {
    int: _integer,
    float: _real,
    bool: functools.partial(_instance, (bool,)),
    str: functools.partial(_instance, (str,)),
}
