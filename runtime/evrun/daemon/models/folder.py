"""Finds a model's files by its name, and tells whether they have changed. It all blocks."""

import contextlib
import os
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from evrun.daemon.devices.models.protocol import Stamp, stamp_of
from evrun.errors import InvalidRequest, Unavailable

_MOST_BESIDE = 1024  # files in a model's own folder


class Files(NamedTuple):
    """A model's files at one moment."""

    model: Path
    stamps: dict[str, Stamp]  # by path
    problem: str = ""

    @property
    def nbytes(self) -> int:
        return sum(self.stamps[str(self.model)][:1])


def require_folder(folder: Path, suffix: str) -> Path:
    try:
        os.scandir(folder).close()
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        rule = f"must be a folder that holds NAME{suffix} or NAME/model{suffix}"
        raise InvalidRequest("--models", f"{rule}; got {str(folder)!r}: {cause}") from None
    return folder.absolute()


def names_in(folder: Path, suffix: str) -> list[str]:
    """Even those that are not valid, so that their owner can be told."""
    try:
        entries = [name for name in os.listdir(folder) if not name.startswith(".")]
    except OSError as error:
        raise Unavailable(f"the daemon cannot read its model folder: {error.strerror}") from None
    names = {name for name in entries if os.path.lexists(folder / name / f"model{suffix}")}
    files = [name for name in entries if name.endswith(suffix) and name not in names]
    return sorted(names | {name.removesuffix(suffix) for name in files})


def files_of(folder: Path, suffix: str, name: str, data_files: Iterable[str]) -> Files | None:
    """None if there is no such model. `data_files` is its external data, if that is known."""
    forms = [folder / f"{name}{suffix}", folder / name / f"model{suffix}"]
    if not (found := list(filter(os.path.lexists, forms))):
        return None
    model, problem = found[0], ""
    paths = [*map(str, found), str(folder / f"{name}.toml"), *data_files]
    if len(found) > 1:
        problem = f"both {name}{suffix} and {name}/model{suffix} exist; remove or rename one"
    elif not os.path.isfile(model):
        problem = f"{model.relative_to(folder)} must be a file, or a link to one that exists"
    elif model.parent != folder:
        with contextlib.suppress(OSError), os.scandir(model.parent) as beside:
            paths += [entry.path for entry in islice(beside, _MOST_BESIDE) if entry.is_file()]
    return Files(model, {path: stamp_of(path) for path in paths}, problem)
