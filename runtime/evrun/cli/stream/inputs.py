"""Tells apart what `evrun stream` is given: photographs, sources and the daemon's cameras."""

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from evrun.client.client import Client
from evrun.errors import InvalidRequest
from evrun.media.video.source import Source, is_live, kind_of, refusal
from evrun.wire.names import is_name, unknown_name

# Not Pillow's list, which has PDF, HDF5 and MPEG.
_PHOTOGRAPH_EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".tif", ".tiff", ".bmp", ".gif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".qoi"),
)


class Photograph(NamedTuple):
    source: str  # the name of its folder, or its own
    id: int
    path: str
    is_in_folder: bool


class Inputs:
    def __init__(self, typed: Sequence[Source], listed: Sequence[Source]) -> None:
        """`typed` are from the command line, and `listed` from --cameras. All names differ."""
        self.names = [source.name for source in (*typed, *listed)]
        self.photographs: list[Photograph] = []
        self.videos: list[Source | str] = []  # a string is what only the daemon could know
        self.paths = [str(source.location) for source in (*typed, *listed)]
        for source in typed:
            self._add(source)
        self.videos += listed

    @property
    def cameras(self) -> list[str]:
        return [video for video in self.videos if isinstance(video, str)]

    @property
    def is_live(self) -> bool:
        return any(isinstance(video, str) or is_live(video) for video in self.videos)

    async def require_cameras(self, client: Client) -> None:
        known = [camera.name for camera in await client.cameras()] if self.cameras else []
        for place, name in enumerate(self.cameras):
            if name not in known:
                reason = unknown_name("", name, "camera", known).reason
                raise InvalidRequest("", f"{name!r} does not exist as a path, and {reason}")
            if name in self.cameras[:place]:
                raise InvalidRequest("", f"the camera {name!r} is named twice; name it once")

    def _add(self, source: Source) -> None:
        path = str(source.location)
        if os.path.isdir(path):
            paths = _photographs_in(source)
            self.photographs += (Photograph(source.name, *each, True) for each in enumerate(paths))
            self.paths += paths
        elif is_name(path) and not os.path.lexists(path):
            self.videos.append(path)
        elif kind_of(source) == "file" and _is_photograph(path):
            self.photographs.append(Photograph(source.name, 0, path, False))
        else:
            self.videos.append(source)


def _photographs_in(folder: Source) -> list[str]:
    """A broken link is kept, so that it is reported."""
    try:
        with os.scandir(str(folder.location)) as entries:
            paths = [entry.path for entry in entries if not entry.name.startswith(".")]
    except OSError as error:
        raise refusal(folder, f"cannot be read ({error.strerror})") from None
    paths = [p for p in paths if _has_extension(p) and (os.path.isfile(p) or not os.path.exists(p))]
    if not paths:
        advice = "videos and subfolders must be named themselves"
        raise refusal(folder, f"is a folder with no photographs, such as .jpg or .png; {advice}")
    return sorted(paths)


def _has_extension(path: str) -> bool:
    return Path(path).suffix.lower() in _PHOTOGRAPH_EXTENSIONS


def _is_photograph(path: str) -> bool:
    """An animation is a video, if there is PyAV to play it."""
    if not (_has_extension(path) and os.path.isfile(path)):
        return False
    if not (importlib.util.find_spec("av") and os.access(path, os.R_OK)):
        return True
    from evrun.media.video.decoding.recordings.photographs import frame_count, is_photograph

    return not os.path.getsize(path) or (is_photograph(path) and frame_count(path) == 1)
