"""The flags that say what `evrun stream` reads and what it writes."""

import contextlib
import dataclasses
import functools
import importlib.util
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from evrun.cli.common.files import OutputPath
from evrun.cli.common.flags import flag, parse_size, refusal
from evrun.config.rules import flag_of
from evrun.config.toml_file import read_toml
from evrun.errors import InvalidRequest
from evrun.media.video.dropping import checked_fps
from evrun.media.video.merging import checked_in_flight
from evrun.media.video.source import LARGEST_SIDE, Source, is_device, is_raw, is_url
from evrun.media.video.source_thread import positive_seconds
from evrun.ops import ColorMatrix
from evrun.pipelines.catalog import source_in
from evrun.pipelines.pipeline import Stage
from evrun.stages import Classify, Detect
from evrun.wire.names import checked_model_name

STDOUT = Path("-")
OBJECTS, KINDS = "objects", "kinds"  # the stages of --detect and --classify

_STDOUT_FILENO = 1
_SOURCE_FIELDS = ("size", "format", "fps", "ca", "pin", "proxy")  # each has a --source-* flag
_source = functools.partial(flag, rich_help_panel="Sources")
_models = functools.partial(flag, rich_help_panel="Models")
_output = functools.partial(flag, rich_help_panel="Output")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SourceFlags:
    cameras: Path | None = _source("FILE", "Read more sources from this TOML file.", readable=False)
    fps: float | None = _source("NUMBER", "Take at most this many frames a second of each video.")
    in_flight: int = _source("N", "How many frames of each video are processed at once.", 2)
    max_age: float | None = _source("SECONDS", "Drop a live frame that has waited this long.")
    timeout: float = _source("SECONDS", "A camera that is silent this long has stalled.", 5.0)
    wait: bool = _source("", "Keep trying even if no camera is there at first.", False)
    color_matrix: ColorMatrix | None = _source(
        "MATRIX", f"Ignore the streams' colour tags. One of {', '.join(ColorMatrix)}."
    )
    source_size: str | None = _source("WxH", "A raw file's size, or a V4L2 camera's.")
    source_format: str | None = _source(
        "FORMAT", "nv12 or i420; for a V4L2 camera also yuyv, mjpeg or h264."
    )
    source_fps: float | None = _source(
        "NUMBER", "The rate of a raw file or V4L2 camera, or of fetching a still picture."
    )
    source_ca: str | None = _source("FILE", "Trust the cameras' authority in this PEM file.")
    source_pin: str | None = _source("HEX", "Trust the camera's certificate with this SHA-256.")
    source_proxy: str | None = _source("URL", "Reach the cameras through this HTTP proxy.")

    def require_valid(self) -> None:
        """Even if there are only photographs, which use none of these."""
        checked_in_flight(self.in_flight)
        positive_seconds(self.timeout, "timeout")
        if self.max_age is not None:
            positive_seconds(self.max_age, "max_age")
        try:
            checked_fps(self.fps)
        except InvalidRequest as error:  # `naming_flags` would blame --source-fps
            raise InvalidRequest("--fps", error.reason) from None

    def sources(self, locations: list[str]) -> list[Source]:
        """Each --source-* flag goes to those of `locations` that can use it."""
        urls = [place for place in locations if is_url(place.strip())]
        web = [url for url in urls if url.strip().lower().startswith("http")]
        raw = [place for place in locations if is_raw(place) or is_device(place)]
        if not raw and (self.source_format or not web):  # raw files with other extensions
            raw = [place for place in locations if place not in urls]
        fields: dict[str, dict[str, Any]] = {place: {} for place in locations}
        for name in _SOURCE_FIELDS:
            if (value := getattr(self, f"source_{name}")) is None:
                continue
            if not locations:
                raise InvalidRequest(name, "is for sources on the command line, and there are none")
            if name == "size":
                value = parse_size("--source-size", value, (LARGEST_SIDE,) * 2)
            users = {"size": raw, "format": raw, "fps": raw + web}.get(name, urls)
            for place in users or locations:  # if none can use it, `Source` says why
                fields[place][name] = value
        sources = [Source(place, **fields[place]) for place in locations]
        return sources + (_read_cameras(self.cameras) if self.cameras else [])

    def watch_options(self) -> dict[str, Any]:
        names = ("in_flight", "max_age", "timeout", "wait")
        return {name: getattr(self, name) for name in names}

    def naming_flags(self, error: InvalidRequest) -> InvalidRequest:
        """The same refusal, with the flag in place of the SDK's argument."""
        name = f"source_{error.field}" if error.field in _SOURCE_FIELDS else error.field
        if name == "source":
            return InvalidRequest("", error.reason)
        return InvalidRequest(flag_of(name), error.reason) if name in vars(self) else error


def _read_cameras(path: Path) -> list[Source]:
    """Each table [cameras.NAME] holds the fields of a `Source`."""
    tables = read_toml(path, "--cameras", 'text goes in quotes, as in "rtsp://door/main"')
    cameras = tables.pop("cameras", None)
    if tables or not (cameras and isinstance(cameras, dict)):
        rule = "must hold a table [cameras.NAME] for each camera, and nothing else"
        raise InvalidRequest("--cameras", f"{str(path)!r} {rule}")
    where = f"--cameras: {path}: cameras"
    return [source_in(table, name, f"{where}.{name}") for name, table in cameras.items()]


@dataclasses.dataclass(frozen=True, kw_only=True)
class StageFlags:
    detect: str | None = _models("NAME", "Find objects with this model.")
    threshold: float | None = _models("SCORE", "The lowest score to keep.", show_default="0.25")
    classes: str | None = _models("LABEL,...", "Keep only these classes, by label or number.")
    track: bool = _models("", "Give each object an id that follows it through a video.", False)
    tiles: str | None = _models("CxR", "Also look in columns x rows tiles, for small objects.")
    classify: str | None = _models("NAME", "Classify each object, or else the frame, with this.")

    def stages(self) -> dict[str, Stage]:
        stages: dict[str, Stage] = {}
        given = {name: getattr(self, name) for name in ("threshold", "classes", "track", "tiles")}
        given = {name: v for name, v in given.items() if v is not None and v is not False}
        if given and self.detect is None:
            raise InvalidRequest(flag_of(min(given)), "is for --detect NAME; add that")
        if self.classes is not None:
            classes = [each.strip() for each in self.classes.split(",")]
            given["classes"] = [int(c) if re.fullmatch("[0-9]{1,9}", c) else c for c in classes]
        if self.tiles is not None:
            if not (counts := re.fullmatch("([0-9]{1,9})[xX]([0-9]{1,9})", self.tiles.strip())):
                raise refusal("--tiles", self.tiles, "must be COLUMNSxROWS, such as 3x2")
            given["tiles"] = [*map(int, counts.groups())]
        if self.detect is not None:
            stages[OBJECTS] = Detect(checked_model_name(self.detect, "--detect"), **given)
        if self.classify is not None:
            of = OBJECTS if stages else None
            stages[KINDS] = Classify(checked_model_name(self.classify, "--classify"), of)
        return stages

    def naming_flags(self, error: InvalidRequest) -> InvalidRequest:
        """The same refusal, with the flag in place of the stage's field."""
        name = error.field.removeprefix(f"{OBJECTS}.").partition("[")[0]
        name = "classify" if name.startswith(f"{KINDS}.") else {"model": "detect"}.get(name, name)
        if (value := getattr(self, name, None)) is None:
            return error
        reason, *lines = error.reason.split("\n")
        if lines:  # an error has one line, and these must be pasted
            reason += f" see `evrun models {shlex.quote(str(value))}`"
        reason = re.sub("a (Detect|Classify) stage$", lambda m: flag_of(m[1].lower()), reason)
        return InvalidRequest(flag_of(name), reason)


@dataclasses.dataclass(frozen=True, kw_only=True)
class OutputFlags:
    tensors: Path | None = _output("FOLDER", "Write each frame's tensor under this folder.")
    previews: Path | None = _output(
        "FOLDER", "Write JPEGs of what was found, or else of the input."
    )
    video: Path | None = _output("FILE", "Write the same pictures as an MP4 video.")
    every: int = _output("N", "Write tensors and previews of every Nth frame only.", 1)
    histograms: Path | None = _output(
        "FILE", "Write a JSON line with each frame's histogram; - is stdout."
    )
    events: Path | None = _output(
        "FILE", "Write a JSON line with each frame's results; - is stdout."
    )
    overwrite: bool = _output("", "Replace an earlier run's output.", False)
    frames: int | None = _output("N", "Stop after this many frames in all.")

    def folders(self) -> dict[str, Path]:
        named = {"--tensors": self.tensors, "--previews": self.previews}
        return {name: folder for name, folder in named.items() if folder}

    def line_files(self) -> dict[str, Path]:
        named = {"--histograms": self.histograms, "--events": self.events}
        return {name: path for name, path in named.items() if path}

    def files(self) -> dict[str, Path]:
        return self.line_files() | ({"--video": self.video} if self.video else {})

    def keeps(self, frame_id: int) -> bool:
        """Whether this frame's tensors and previews are written."""
        return frame_id % self.every == 0

    def with_stdout_named(self) -> Self:
        """If lines go to the file behind stdout, the summary must not be written over them."""
        return dataclasses.replace(
            self, histograms=_stdout_named(self.histograms), events=_stdout_named(self.events)
        )

    def require_usable(self, inputs: Sequence[str | Path]) -> None:
        """Finds out before any work is done, and without creating anything."""
        for name, count in (("--every", self.every), ("--frames", self.frames)):
            if count is not None and count < 1:
                raise refusal(name, count, "must be at least 1")
        for name, folder in self.folders().items():
            with OutputPath(folder, name).refusing_os_errors():
                existing = next(p for p in (folder, *folder.parents) if p.exists())
            if not (existing.is_dir() and os.access(existing, os.W_OK)):
                raise OutputPath(existing, name).refusal("is not a folder that can be written to")
        if self.video and self.video.suffix.lower() != ".mp4":
            raise refusal("--video", self.video, "must be a file whose name ends in .mp4")
        if self.video and not importlib.util.find_spec("av"):
            raise InvalidRequest("--video", "needs PyAV: pip install 'evrun[camera]'")
        for name, path in self.files().items():
            if path == STDOUT:
                continue
            with (output := OutputPath(path, name)).refusing_os_errors():
                if path.is_dir() or not path.parent.is_dir():
                    raise output.refusal("must be a file in a folder that exists")
                if path.exists() and any(os.path.exists(p) and path.samefile(p) for p in inputs):
                    raise output.refusal("is a source; choose another name")
        places: dict[str, str] = {}
        for name, path in self.with_stdout_named().files().items():
            other = places.setdefault(place := os.path.realpath(path), name)
            if other != name and place != os.devnull:
                problem = f"is also the file of {other}; choose another name"
                raise OutputPath(self.files()[name], name).refusal(problem)


def _stdout_named(path: Path | None) -> Path | None:
    with contextlib.suppress(OSError):
        if path and path.is_file() and os.path.samestat(path.stat(), os.fstat(_STDOUT_FILENO)):
            return STDOUT
    return path
