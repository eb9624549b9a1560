"""Answers for the models by name, and has the device load each when it is first wanted.

Every lookup compares a model's files with those that were loaded, so a change needs no signal.
"""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import structlog

from evkernels.plan import ModelKey
from evrun.daemon.devices.models.protocol import LoadReport
from evrun.daemon.models.folder import Files, files_of, names_in
from evrun.errors import Error, InvalidRequest, Unsupported
from evrun.v1 import pipeline_service_pb2 as pb
from evrun.wire.errors import wire_text
from evrun.wire.names import checked_model_name, checked_name, unknown_name

_LISTED_AT_ONCE = 2
_LISTING_SECONDS = 30  # any that take longer are listed as loading
_RETRY_SECONDS = 30  # after a problem that may have been the host's
_NO_FOLDER = (
    "the daemon has no model folder; start it with --models FOLDER, or use "
    "evrun.local(models=FOLDER)"
)

_log = structlog.get_logger()


class Loader(Protocol):
    """What the library needs from the device that serves mla."""

    async def load(self, name: str, file: Path, nbytes: int) -> LoadReport: ...

    def holds(self, key: ModelKey) -> bool: ...

    def memory_by_name(self) -> Mapping[str, int]: ...

    def keep(self, key: ModelKey) -> None: ...

    def let_go(self, key: ModelKey) -> None: ...


class Shelf(NamedTuple):
    folder: Path
    suffix: str  # of the files that the loader takes
    loader: Loader


@dataclass(eq=False)
class _Entry:
    """One attempt to load a model. Its files are as they were just before."""

    files: Files
    loading: "asyncio.Task[LoadReport | Error] | None" = None
    report: LoadReport | None = None
    is_wanted: bool = False  # by more than a list
    stale_at: float = float("inf")


class Models:
    def __init__(self, shelf: Shelf | None = None, lack: str = "") -> None:
        """`lack` says what to install, if there is a folder and nothing that can run its models."""
        self._shelf, self._lack = shelf, lack
        self._entries: dict[str, _Entry] = {}
        self._listing = asyncio.Semaphore(_LISTED_AT_ONCE)

    async def info(self, name: str) -> pb.ModelInfo:
        """Loads the model, unless these very files have been loaded before. Raises if it fails."""
        return pb.ModelInfo.FromString((await self._usable(name)).info)

    async def listed(self) -> list[pb.ModelInfo]:
        if not (self._shelf or self._lack):
            return []
        folder, suffix, _ = self._require_shelf()
        names = await asyncio.to_thread(names_in, folder, suffix)
        for name in self._entries.keys() - set(names):
            self._forget(name)
        deadline = asyncio.get_running_loop().time() + _LISTING_SECONDS
        return await asyncio.gather(*[self._row(name, deadline) for name in names])

    def memory_by_name(self) -> Mapping[str, int]:
        """Of those that are loaded."""
        return self._shelf.loader.memory_by_name() if self._shelf else {}

    async def require(self, key: ModelKey) -> None:
        """Refuses a request whose model is not what it says."""
        if not self._require_shelf().loader.holds(key):
            _require_same(key, await self._usable(key.name))

    async def load_again(self, key: ModelKey) -> None:
        """For a job whose model has been unloaded, or whose process has died."""
        while not self._require_shelf().loader.holds(key):
            _require_same(key, await self._usable(key.name, needed=key))

    def _require_shelf(self) -> Shelf:
        if self._shelf:
            return self._shelf
        raise (
            Unsupported("model", self._lack) if self._lack else InvalidRequest("model", _NO_FOLDER)
        )

    async def _row(self, name: str, deadline: float) -> pb.ModelInfo:
        shown = wire_text(name)
        try:
            async with asyncio.timeout_at(deadline), self._listing:
                report = await _outcome(await self._look_up(checked_name(name, "")))
        except TimeoutError:
            return pb.ModelInfo(name=shown, state="loading", problem="it is still being loaded")
        except InvalidRequest as error:
            report = LoadReport(error.reason if error.field else f"rename it: NAME {error}")
        if report.problem:
            return pb.ModelInfo(name=shown, state="refused", problem=wire_text(report.problem))
        return pb.ModelInfo.FromString(report.info)

    async def _usable(self, name: str, needed: ModelKey | None = None) -> LoadReport:
        entry = await self._look_up(checked_model_name(name, "model"), needed)
        entry.is_wanted = True
        if not (report := await _outcome(entry)).key:
            raise InvalidRequest("model", f"{name!r} cannot run: {report.problem}")
        if self._entries.get(name) is entry:
            self._require_shelf().loader.keep(report.key)
        return report

    async def _look_up(self, name: str, needed: ModelKey | None = None) -> _Entry:
        """Starts a load if the files have changed, or if they are those of `needed`."""
        folder, suffix, loader = self._require_shelf()
        while True:
            entry = self._entries.get(name)
            report = entry.report if entry else None
            data_files = [path for path, _ in report.data_files] if report else []
            files = await asyncio.to_thread(files_of, folder, suffix, name, data_files)
            if self._entries.get(name) is entry and (not entry or entry.report is report):
                break  # or another lookup has got further meanwhile
        if not files:
            self._forget(name)
            known = await asyncio.to_thread(names_in, folder, suffix)
            raise unknown_name("model", name, "model", known)
        is_lost = bool(needed and report and report.key == needed and not loader.holds(needed))
        if entry and entry.files == files and time.monotonic() < entry.stale_at and not is_lost:
            return entry
        self._forget(name)
        entry = self._entries[name] = _Entry(files)
        entry.loading = asyncio.create_task(self._load(name, entry))
        return entry

    async def _load(self, name: str, entry: _Entry) -> LoadReport | Error:
        files, loader, began = entry.files, self._require_shelf().loader, time.monotonic()
        try:
            if files.problem:
                report = LoadReport(files.problem)
            else:
                report = await loader.load(name, files.model, files.nbytes)
        except Error as error:
            return error
        entry.report = report
        files.stamps.update(report.data_files)
        if report.may_pass:
            entry.stale_at = time.monotonic() + _RETRY_SECONDS
        if not report.key:
            _log.info("model refused", model=name, reason=report.problem)
            return report
        seconds, nbytes = round(time.monotonic() - began, 3), report.resident_bytes
        _log.info("model loaded", model=name, seconds=seconds, resident_bytes=nbytes)
        if not (entry.is_wanted and self._entries.get(name) is entry):
            loader.let_go(report.key)
        return report

    def _forget(self, name: str) -> None:
        """Plans that were made for it keep it loaded for as long as they are used."""
        if (entry := self._entries.pop(name, None)) and entry.report and entry.report.key:
            self._require_shelf().loader.let_go(entry.report.key)


async def _outcome(entry: _Entry) -> LoadReport:
    assert entry.loading
    if isinstance(outcome := await asyncio.shield(entry.loading), Error):
        raise type(outcome)(str(outcome))
    return outcome


def _require_same(key: ModelKey, report: LoadReport) -> None:
    assert report.key
    if key != report.key:
        what = "weights" if key.revision != report.key.revision else "ports or limits"
        raise InvalidRequest(
            "model",
            f"the daemon's {key.name!r} has other {what} than this request's; if the model was "
            "replaced, get it again with client.model()",
        )
