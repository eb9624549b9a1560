"""What a client says about itself, in the metadata of a Session or Execute call."""

import os
import sys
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


def escaped(text: str) -> str:
    """With escapes for line breaks, control codes and whatever else a reader would not see."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def program_name() -> str:
    """This program's module or script. It never reads the arguments, which may hold secrets."""
    main = sys.modules.get("__main__")
    module = getattr(getattr(main, "__spec__", None), "name", "").removesuffix(".__main__")
    script = getattr(main, "__file__", None) or ""
    if "ipykernel" in sys.modules and not script:  # it has replaced the main module with its own
        return "notebook"
    if module == "__main__":  # a folder or a zip file that was run as a script
        module, script = "", os.path.dirname(script)
    if module == "_pyrepl" or script == "<stdin>" or not (module or script):
        return "python -c" if sys.argv[:1] == ["-c"] else "python"
    return (module or os.path.basename(os.path.abspath(script)))[:MAX_NAME]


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
