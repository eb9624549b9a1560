"""Reads NAME.toml, in which the operator says what a model's other files do not."""

import contextlib
import difflib
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from evkernels.errors import field_path, shown
from evkernels.ops.box_decode.parameters import BoxProfile, ScoreActivation
from evkernels.values import coercer
from evrun.config import rules
from evrun.config.small_files import read_text, require_small_file
from evrun.config.toml_file import read_toml
from evrun.errors import InvalidRequest
from evrun.media.geometry import Size
from evrun.media.preprocessing.model_input import INPUT_KEYS
from evrun.media.preprocessing.side_limits import SideLimits
from evrun.models.facts import Facts
from evrun.models.labels import labels_in
from evrun.models.recipe import Task

_TYPES: dict[str, Any] = {
    "task": Task,
    "profile": BoxProfile,
    "heads": tuple[str, ...],
    "iou": float,
    "activation": ScoreActivation,
    "mask_port": str,
}
_RULES = {"timeout_seconds": rules.SECONDS, "max_batch": rules.count(4096)}
KEYS = (*_TYPES, "labels", *_RULES, "input")
# The dtype is always the port's.
KEYS_OF_INPUT = (*(key for key in INPUT_KEYS if key != "dtype"), "side_limits")
_INPUT_TYPES: dict[str, Any] = {"size": Size, "side_limits": SideLimits, "layout": str}


def read_own_file(file: Path, folder: Path) -> Facts:
    """Its origin is the file's name within the model folder, even if there is no such file."""
    name = _place(file, folder)
    facts, table = Facts(name), _table(path := folder / name, name)
    try:
        _require_known(table, KEYS, "")
        facts.input = _input(table.pop("input", {}))
        facts.values = {key: _value(key, value, path) for key, value in table.items()}
    except InvalidRequest as error:
        raise InvalidRequest(f"{name}: {error.field}", error.reason) from None
    return facts


def named_files(file: Path, folder: Path) -> list[Path]:
    """What NAME.toml refers to, even if that is missing, so that a change to it can be noticed."""
    with contextlib.suppress(InvalidRequest):
        name = _place(file, folder)
        if isinstance(labels := _table(folder / name, name).get("labels"), str):
            return [_beside(folder / name, labels)]
    return []


def _table(path: Path, name: str) -> dict[str, Any]:
    if not os.path.lexists(path):
        return {}
    require_small_file(path, name)
    try:
        return read_toml(path, name, 'text goes in quotes, as in task = "detect"')
    except InvalidRequest as error:
        raise InvalidRequest(name, error.reason.removeprefix(f"{str(path)!r} ")) from None


def _place(file: Path, folder: Path) -> str:
    if file.parent == folder:
        return f"{file.with_suffix('').stem if file.suffix == '.gz' else file.stem}.toml"
    name = file.parent.name
    places = dict.fromkeys((f"{name}/{name}.toml", f"{name}/model.toml", f"{name}.toml"))
    found = [place for place in places if os.path.lexists(folder / place)]
    if len(found) > 1:
        raise InvalidRequest(found[0], f"and {found[1]} describe the same model; keep one of them")
    return next(iter(found or places))


def _require_known(table: Mapping[str, Any], known: Collection[str], parent: str) -> None:
    for key in table:
        if key in known:
            continue
        if key in (KEYS if parent else KEYS_OF_INPUT):
            hint = f"it goes {'above' if parent else 'under'} the line [input]"
        elif close := difflib.get_close_matches(key[:64], known, 1):
            hint = f"did you mean {close[0]}?"
        else:
            hint = f"the keys are {', '.join(known)}"
        name = key if key.isidentifier() and len(key) <= 64 else shown(key)
        raise InvalidRequest(field_path(parent, name), f"is not a key here; {hint}")


def _input(table: Any) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InvalidRequest("input", f"must be a table, [input]; got {shown(table)}")
    _require_known(table, KEYS_OF_INPUT, "input")
    if table.keys() >= {"size", "side_limits"}:
        raise InvalidRequest("input.side_limits", "cannot go with size; give one or the other")
    return {
        key: coercer(_INPUT_TYPES[key])(value, f"input.{key}") if key in _INPUT_TYPES else value
        for key, value in table.items()
    }


def _value(key: str, value: Any, path: Path) -> Any:
    if key in _RULES:
        return _RULES[key].parse(value, key)
    if key == "labels":
        return labels_in(_lines(value, path) if isinstance(value, str) else value, key)
    value = coercer(_TYPES[key])(value, key)
    if key == "iou" and not 0 <= value <= 1:
        raise InvalidRequest(key, f"must be from 0 to 1, got {value}")
    return value


def _beside(path: Path, name: str) -> Path:
    if not name or name.startswith(".") or "/" in name or not name.isprintable():
        rule = "must be a list, or the name of a text file beside this one, with no folder"
        raise InvalidRequest("labels", rule)
    return path.with_name(name)


def _lines(name: str, own_file: Path) -> list[str]:
    text = read_text(_beside(own_file, name), f"labels: {shown(name)}")
    lines = [line.strip() for line in text.rstrip().split("\n")]
    if "" in lines:  # skipping it, or not, might misnumber every later class
        raise InvalidRequest("labels", f"line {lines.index('') + 1} of {shown(name)} is empty")
    return lines
