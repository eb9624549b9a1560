"""Checks the cameras and the pipelines of the daemon's settings file."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evrun.errors import InvalidRequest
from evrun.media.video.source import Source, is_url
from evrun.pipelines.messages import encode_pipeline
from evrun.pipelines.pipeline import Pipeline, stages_in
from evrun.wire.names import checked_name

_SOURCE_KEYS = [f.name for f in dataclasses.fields(Source) if f.init and f.name != "name"]


def checked_cameras(tables: Mapping[str, Any], path: Path) -> dict[str, dict[str, Any]]:
    """Each camera's fields of `Source`. A relative path starts at the file's folder."""
    cameras = {}
    for name, table in tables.items():
        where = f"{path}: cameras.{checked_name(name, f'{path}: cameras')}"
        cameras[name] = _from_folder(table, path.absolute().parent)
        source_in(cameras[name], name, where)
    return cameras


def source_in(table: object, name: str, where: str) -> Source:
    """The source of a table [cameras.NAME]. A refusal's field starts with `where`."""
    if not (isinstance(table, dict) and "location" in table):
        raise InvalidRequest(where, 'must be a table with the key location = "..."')
    if unknown := table.keys() - _SOURCE_KEYS:
        keys = ", ".join(_SOURCE_KEYS)
        raise InvalidRequest(f"{where}.{min(unknown)}", f"is not a key; the keys are {keys}")
    try:
        return Source(name=name, **table)
    except InvalidRequest as error:
        key = "location" if error.field == "source" else error.field
        raise InvalidRequest(f"{where}.{key}", error.reason) from None


def checked_pipelines(tables: Mapping[str, Any], path: Path) -> dict[str, bytes]:
    """Each pipeline's serialised message."""
    pipelines = {}
    for name, stages in tables.items():
        where = f"{path}: pipelines.{checked_name(name, f'{path}: pipelines')}"
        if not isinstance(stages, dict):
            raise InvalidRequest(where, f"must have a table [pipelines.{name}.NAME] for each stage")
        try:
            pipelines[name] = encode_pipeline(Pipeline(**stages_in(stages))).SerializeToString()
        except InvalidRequest as error:
            raise InvalidRequest(f"{where}.{error.field}", error.reason) from None
    return pipelines


def _from_folder(table: Any, folder: Path) -> Any:
    if isinstance(table, dict):
        table = dict(table)
        for key in ("location", "ca"):
            if isinstance(text := table.get(key), str) and text and not is_url(text.strip()):
                table[key] = str(folder / text)
    return table
