"""What a client says about itself, in the metadata of a Session or Execute call."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, get_args
from urllib.parse import quote, unquote

from evkernels.errors import shown
from evrun.errors import InvalidRequest

Priority = Literal["normal", "background"]

NAME_KEY, PRIORITY_KEY = "evrun-name", "evrun-priority"
MAX_NAME = 64


class Identity(NamedTuple):
    name: str = ""  # any text, so it must be escaped wherever it is shown
    priority: Priority = "normal"

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (NAME_KEY, quote(self.name, errors="replace")), (PRIORITY_KEY, self.priority)


def checked_identity(name: object, priority: object) -> Identity:
    if not isinstance(name, str) or len(name) > MAX_NAME:
        rule = f"must be text of at most {MAX_NAME} characters"
        raise InvalidRequest("name", f"{rule}, got {shown(name)}")
    for known in get_args(Priority):
        if isinstance(priority, str) and priority == known:
            return Identity(name, known)
    raise InvalidRequest("priority", f"must be 'normal' or 'background', got {shown(priority)}")


def identity_in(metadata: Mapping[str, str]) -> Identity:
    name = unquote(metadata.get(NAME_KEY, ""))
    return checked_identity(name, metadata.get(PRIORITY_KEY, "normal"))
