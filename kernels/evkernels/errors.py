"""The errors that admission raises."""

import reprlib

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 80


def shown(value: object) -> str:
    """Echoes a caller's value in a message, however large it is."""
    return _SHORT.repr(value)


class Error(Exception):
    """The base of every error that evrun raises."""


class FieldError(Error):
    """A refusal that can point at one field of the request."""

    field: str

    def __init__(self, field: str, reason: str) -> None:
        super().__init__(field, reason)
        self.field = field
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.field}: {self.reason}" if self.field else self.reason


class InvalidRequest(FieldError):
    """The request breaks a rule. The message gives the value and the rule.

    Attributes:
        field: The part of the request that was refused, such as `inputs[0].dtype`.
    """


class Unsupported(FieldError):
    """The request is valid, but this target or firmware cannot represent or run it.

    Attributes:
        field: The part of the request that was refused, such as `target`.
    """


def field_path(parent: str, child: str) -> str:
    return f"{parent}.{child}" if parent and child else parent or child
