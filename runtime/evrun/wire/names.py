"""The names of cameras, pipelines and stages."""

import re

from evkernels.errors import shown
from evrun.errors import InvalidRequest

_NAME = re.compile(r"\w[\w .-]{0,63}(?<! )")


def is_name(value: object) -> bool:
    return isinstance(value, str) and bool(_NAME.fullmatch(value))


def checked_name(value: object, field: str) -> str:
    """No URL is a name. One that is refused is not repeated, as it may hold a password."""
    if not (isinstance(value, str) and is_name(value)):
        got = "a URL or a path" if re.search(r"[/@:]", str(value)) else shown(value)
        rule = "must be a name of 1 to 64 letters, digits, spaces, '.', '-' and '_'"
        raise InvalidRequest(field, f"{rule}, which starts with a letter or a digit; got {got}")
    return value


def checked_model_name(value: object, field: str) -> str:
    if "/" in str(value):
        advice = "put the model in the daemon's model folder, and give its name without .onnx"
        raise InvalidRequest(field, f"must be a name, and got a URL or a path; {advice}")
    return checked_name(value, field)


def unknown_name(field: str, name: str, what: str, known: list[str]) -> InvalidRequest:
    listed = ", ".join(map(repr, known[:20])) + ", ..." * (len(known) > 20)
    return InvalidRequest(field, f"the daemon has no {what} {name!r}; it has {listed or 'none'}")
