"""Reads the file of `evrun stream --cameras`, which keeps passwords off the command line."""

import dataclasses
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evrun.errors import InvalidRequest

if TYPE_CHECKING:
    from evrun.media import Source

_FLAG = "--cameras"
_LARGEST_BYTES = 1 << 20


def read_cameras(path: Path) -> list["Source"]:
    """Each table [cameras.NAME] holds the fields of a `Source`."""
    from evrun.media import Source

    def refusal(problem: str) -> InvalidRequest:
        return InvalidRequest(_FLAG, f"{str(path)!r} {problem}")

    try:
        with path.open("rb") as file:
            if len(data := file.read(_LARGEST_BYTES + 1)) > _LARGEST_BYTES:
                raise refusal(f"must be at most {_LARGEST_BYTES} bytes")
        tables = tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise refusal(f"cannot be read ({error.strerror})") from None
    except UnicodeDecodeError:
        raise refusal("is not UTF-8; save it as that") from None
    except tomllib.TOMLDecodeError as error:
        raise refusal(f"is not TOML: {error}") from None
    cameras: Any = tables.pop("cameras", None)
    if tables or not (cameras and isinstance(cameras, dict)):
        raise refusal("must hold a table [cameras.NAME] for each camera, and nothing else")
    known = [f.name for f in dataclasses.fields(Source) if f.init and f.name != "name"]
    sources = []
    for name, fields in cameras.items():
        if not isinstance(fields, dict) or "location" not in fields:
            raise refusal(f'needs location = "..." in a table [cameras.{name}]')
        if unknown := fields.keys() - known:
            rule = f"the keys are {', '.join(known)}"
            raise refusal(f"has {min(unknown)!r} in [cameras.{name}], but {rule}")
        try:
            sources.append(Source(name=name, **fields))
        except InvalidRequest as error:
            raise refusal(f"has a fault in [cameras.{name}]: {error}") from None
    return sources
