"""Classes that behave as bound C++ structs do: fixed, typed fields, and no keyword arguments."""

import copy
import operator
from enum import Enum

import numpy as np

from ._errors import modelled, require


class Field:
    """`kind` is the default's type unless given. A list of one kind stands for a vector."""

    def __init__(self, default, kind=None, fixed=False):
        self.default, self.kind, self.fixed = default, kind or type(default), fixed

    def __set_name__(self, owner, name):
        self.name = name

    def __get__(self, instance, owner):
        if instance is None:
            return self
        value = instance._values[self.name]
        # A vector is converted on each read, so changing it in place is lost.
        return list(value) if isinstance(value, list) else value

    def __set__(self, instance, value):
        if value is not None or self.default is not None:
            value = converted(value, self.kind, self.name)
        modelled(not self.fixed or value == self.default, f"{self.name} = {value!r}")
        instance._values[self.name] = value


def fixed(default):
    """A real option of which only the default is modelled."""
    return Field(default, fixed=True)


def _unmodelled(name):
    def refuse(*_):
        modelled(False, name)

    return property(refuse, refuse)


def converted(value, kind, name):
    wrong = f"{name}: incompatible function arguments: {value!r}"
    if isinstance(kind, list):
        require(isinstance(value, list | tuple | np.ndarray), wrong, TypeError)
        return [converted(item, kind[0], name) for item in value]
    if kind is int:
        require(-(2**31) <= operator.index(value) < 2**31, wrong, TypeError)
        return int(value)
    if kind in (float, np.float32):
        require(hasattr(value, "__float__"), wrong, TypeError)
        return float(kind(value))
    require(isinstance(value, kind), wrong, TypeError)
    return copy.copy(value)


class _Bound(type):
    def __new__(cls, name, bases, body, unmodelled=""):
        for key, value in body.items():
            if key[0] != "_" and isinstance(value, int | float | str | Enum):
                body[key] = Field(value)
        body |= {key: _unmodelled(f"{name}.{key}") for key in unmodelled.split()}
        return super().__new__(cls, name, bases, {"__slots__": (), **body})


class Struct(metaclass=_Bound):
    __slots__ = ("_values",)

    def __init__(self):
        members = (getattr(type(self), name) for name in dir(type(self)))
        self._values = {m.name: copy.copy(m.default) for m in members if isinstance(m, Field)}

    def __copy__(self):
        other = type(self)()
        other._values = {name: copy.copy(value) for name, value in self._values.items()}
        return other
