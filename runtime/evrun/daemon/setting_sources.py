"""Reads settings from one TOML file, then `EVRUN_*` variables, then flags. The later wins."""

import difflib
import re
import tomllib
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from evkernels.errors import shown
from evrun.daemon.settings import LIMITS, MOST_SESSION_BYTES, OPERATION, SETTINGS, Settings
from evrun.errors import InvalidRequest
from evrun.wire.credentials import checked_token, read_file, read_token
from evrun.wire.status import Limits

_OTHER_VARIABLES = ("EVRUN_CONFIG", "EVRUN_TOKEN", "EVRUN_FIRMWARE", "EVRUN_CLIENT_ONLY")
_FROM_KUBERNETES = ("EVRUN_PORT", "EVRUN_SERVICE_")  # if there is a Service named evrun


class _TokenFile(NamedTuple):
    """It is read last, because one that a later source replaces need not exist."""

    path: Path
    field: str


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def load_settings(
    flags: Mapping[str, Any], config: str | None, environment: Mapping[str, str]
) -> Settings:
    _require_known_variables(environment)
    config_field = "EVRUN_CONFIG" if config is None else "--config"
    config = environment.get("EVRUN_CONFIG") if config is None else config
    if config == "":  # the file that went missing may be the one that restricts access
        raise InvalidRequest(config_field, "must be a file's path; got ''")
    from_environment = _from_environment(environment, SETTINGS)
    if "EVRUN_TOKEN" in environment:  # an empty one is a secret that went missing, so it is refused
        if "token" in from_environment:
            raise InvalidRequest("EVRUN_TOKEN", "cannot go with EVRUN_TOKEN_FILE")
        from_environment["token"] = checked_token(environment["EVRUN_TOKEN"], "EVRUN_TOKEN")
    values = _from_file(Path(config), config_field) if config else {}
    values |= from_environment
    for name, value in flags.items():
        values |= _parsed(name, value, flag_of(name))
    return _assemble(values)


def load_private_settings(environment: Mapping[str, str]) -> Settings:
    """Its environment is its owner's, so it overlooks variables that it has no use for."""
    return _assemble({"log_level": "warning"} | _from_environment(environment, OPERATION | LIMITS))


def _from_environment(environment: Mapping[str, str], names: Collection[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name in names:
        text = environment.get(variable := f"EVRUN_{name.upper()}")
        if text or (text == "" and name in ("token_file", "tls_client_ca")):
            values |= _parsed(name, text, variable)
    return values


def _read_toml(path: Path, field: str) -> dict[str, Any]:
    try:
        text = read_file(path, field).decode("utf-8-sig")
        return tomllib.loads(text)
    except UnicodeDecodeError:
        raise InvalidRequest(field, f"{str(path)!r} must be saved as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        hint = _syntax_hint(text, str(error))
        raise InvalidRequest(field, f"{str(path)!r} is not valid TOML: {error}{hint}") from None


def _syntax_hint(text: str, error: str) -> str:
    """The parser gives a place, where the cause may be invisible."""
    place = re.search(r"at line (\d+), column (\d+)", error)
    line = text.split("\n")[int(place[1]) - 1] if place else text.rpartition("\n")[2]
    if place and not (char := line[int(place[2]) - 1 :][:1]).isascii():
        return f"; it has a {unicodedata.name(char, 'control code').lower()} there"
    if error.startswith(("Invalid value", "Expected newline")) and '"' not in line:
        return '; text and sizes go in quotes, as in "512MiB"'
    return ""


def _from_file(path: Path, field: str) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in _read_toml(path, field).items():
        where = f"{path}: {name}"
        if name not in SETTINGS:
            if isinstance(value, dict):
                raise InvalidRequest(where, "settings go at the top level, not in a table")
            raise InvalidRequest(where, _unknown(name, SETTINGS))
        kind = SETTINGS[name].kind
        if type(value) not in (str, *kind.toml_types):
            raise InvalidRequest(where, f"must be {kind.rule}; got {shown(value)}")
        values |= _parsed(name, value, where, path.parent)
    return values


def _parsed(name: str, value: Any, where: str, folder: Path = Path()) -> dict[str, Any]:
    kind = SETTINGS[name].kind
    parsed = kind.parse(value)
    if parsed is None:
        raise InvalidRequest(where, f"must be {kind.rule}; got {shown(value)}")
    if isinstance(parsed, Path):
        parsed = folder / parsed
    return {"token": _TokenFile(parsed, where)} if name == "token_file" else {name: parsed}


def _require_known_variables(environment: Mapping[str, str]) -> None:
    known = [*_OTHER_VARIABLES, *(f"EVRUN_{name.upper()}" for name in SETTINGS)]
    injected = _FROM_KUBERNETES if "KUBERNETES_SERVICE_HOST" in environment else ()
    for variable in environment:
        if variable.startswith("EVRUN_") and not (
            variable in known or variable.startswith(injected)
        ):
            raise InvalidRequest(variable, _unknown(variable, known, "EVRUN_"))


def _unknown(name: str, known: Collection[str], prefix: str = "") -> str:
    """The prefix is left out of the comparison, as it would make any two names look alike."""
    stems = {other.removeprefix(prefix).lower(): other for other in known}
    for nearest in difflib.get_close_matches(name.removeprefix(prefix).lower(), stems, 1):
        return f"is not a setting; did you mean {stems[nearest]}?"
    return "is not a setting; 'evrun serve --help' lists them"


def _assemble(values: dict[str, Any]) -> Settings:
    for given, needed in (
        ("tls_cert", "tls_key"),
        ("tls_key", "tls_cert"),
        ("tls_client_ca", "tls_cert"),
    ):
        if given in values and needed not in values:
            raise InvalidRequest(flag_of(given), f"needs {flag_of(needed)} too")
    if isinstance(values.get("token"), _TokenFile):
        values["token"] = read_token(*values["token"])
    limits = {name: values.pop(name) for name in LIMITS if name in values}
    memory = limits.get("memory_bytes", Limits().memory_bytes)
    share = limits.setdefault("session_memory_bytes", min(memory // 2, MOST_SESSION_BYTES))
    if share > memory:
        raise InvalidRequest(
            flag_of("session_memory_bytes"), f"must not exceed memory_bytes, {memory}; got {share}"
        )
    return Settings(**values, limits=Limits(**limits))
