"""What a caller can name as a source of frames."""

import os
import re
import ssl
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Enum, StrEnum, auto
from pathlib import Path

from evkernels.errors import shown
from evkernels.values import coercer
from evrun.errors import InvalidRequest
from evrun.media.geometry import positive_size
from evrun.media.video.network.url import Url
from evrun.media.video.passwords import Secret, without_password, without_passwords
from evrun.ops import ColorMatrix

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://", re.IGNORECASE)
LARGEST_SIDE = 16384


class Kind(Enum):
    FILE = auto()
    RAW = auto()
    RTSP = auto()
    HTTP = auto()
    V4L2 = auto()


class SourceFormat(StrEnum):
    NV12 = "nv12"
    I420 = "i420"
    YUYV = "yuyv"
    MJPEG = "mjpeg"
    H264 = "h264"


_KIND_OF_SCHEME = {"rtsp": Kind.RTSP, "rtsps": Kind.RTSP, "http": Kind.HTTP, "https": Kind.HTTP}
_RAW_EXTENSIONS = {
    ".nv12": SourceFormat.NV12,
    ".i420": SourceFormat.I420,
    ".yuv": SourceFormat.I420,
}


@dataclass(frozen=True, slots=True)
class Source:
    """A file, a URL or a V4L2 device, with what it cannot say about itself."""

    location: str | os.PathLike[str] = field(repr=False)
    _: KW_ONLY
    name: str = ""
    """What frames, statistics and messages call it. Default: its location, less any secret."""
    size: tuple[int, int] | None = None
    """A raw file's width and height, or those to ask of a V4L2 camera."""
    format: SourceFormat | str | None = None
    """A raw file's, if its extension does not say, or the one to ask of a V4L2 camera."""
    fps: float | None = None
    """The rate that a raw file's `pts` follows (default 25), the one to ask of a V4L2 camera, or
    how often a still picture's URL is fetched (default 2)."""
    color_matrix: ColorMatrix | str | None = None
    """Takes the place of the stream's own tags."""
    ca: str | os.PathLike[str] | None = None
    """A PEM file of the authorities to trust, in place of the system's."""
    pin: str | None = None
    """The SHA-256 of the camera's own certificate, which is then trusted whatever it says."""
    proxy: str | None = field(default=None, repr=False)
    """An HTTP proxy to go through, as http://HOST:PORT. The environment's is never used."""
    _kind: Kind = field(init=False, repr=False)

    def __post_init__(self) -> None:
        def store(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        location = _location(self.location)
        name = coercer(str)(self.name, "name")
        store("location", Secret(location))
        store("name", (without_passwords(name) if is_url(name) else name) or _name_of(location))
        store("format", coercer(SourceFormat | None)(self.format, "format"))
        store("fps", coercer(float | None)(self.fps, "fps"))
        store("color_matrix", coercer(ColorMatrix | None)(self.color_matrix, "color_matrix"))
        if self.size is not None:
            store("size", positive_size(self.size, "size", LARGEST_SIDE))
        if self.fps is not None and not 0.001 <= self.fps <= 10_000:
            raise InvalidRequest("fps", f"must be from 0.001 to 10000, got {self.fps}")
        store("_kind", self._find_kind(location))
        if self._kind is Kind.RAW:
            store("format", self._raw_format(location))
        elif self._kind is not Kind.V4L2:
            self._require_no_mode()
        for name, checked in (("ca", _ca), ("pin", _pin), ("proxy", _proxy)):
            if (value := getattr(self, name)) is not None:
                if not is_url(location):
                    raise InvalidRequest(name, f"is for URLs, but {self.name!r} is not one")
                store(name, checked(value))

    def _find_kind(self, location: str) -> Kind:
        if scheme := _SCHEME.match(location):
            if not (kind := _KIND_OF_SCHEME.get(scheme[1].lower())):
                raise refusal(self, f"must be a path, or a URL of {', '.join(_KIND_OF_SCHEME)}")
            if not Url.parse(location):
                raise refusal(
                    self, "has no valid host and port; percent-encode any punctuation in a password"
                )
            return kind
        if is_device(location):
            return Kind.V4L2
        return Kind.RAW if self.format or is_raw(location) else Kind.FILE

    def _raw_format(self, location: str) -> SourceFormat | str:
        chosen = self.format or _RAW_EXTENSIONS[Path(location).suffix.lower()]
        if chosen not in _RAW_EXTENSIONS.values():
            raise InvalidRequest("format", f"a raw file's must be nv12 or i420, got {chosen}")
        if self.size is None:
            raise InvalidRequest("size", f"is needed, because {self.name!r} is raw {chosen}")
        return chosen

    def _require_no_mode(self) -> None:
        for name in ("size", "format") if self._kind is Kind.HTTP else ("size", "format", "fps"):
            if (value := getattr(self, name)) is not None:
                stills = "still pictures' URLs, " if name == "fps" else ""
                raise InvalidRequest(
                    name,
                    f"is for {stills}V4L2 cameras and raw files ({', '.join(_RAW_EXTENSIONS)}, or "
                    f"with a format), but {self.name!r} is not one; got {value}",
                )


SourceLike = Source | str | os.PathLike[str]


def kind_of(source: Source) -> Kind:
    return source._kind


def is_live(source: Source) -> bool:
    return source._kind not in (Kind.FILE, Kind.RAW)


def refusal(source: Source, problem: str) -> InvalidRequest:
    return InvalidRequest("source", f"{source.name!r} {problem}")


def as_source(source: SourceLike, color_matrix: ColorMatrix | str | None) -> Source:
    """A source's own `color_matrix` comes before the one given here."""
    matrix = coercer(ColorMatrix | None)(color_matrix, "color_matrix")
    if not isinstance(source, Source):
        return Source(source, color_matrix=matrix)
    return replace(source, color_matrix=source.color_matrix or matrix)


def is_url(location: str) -> bool:
    return bool(_SCHEME.match(location))


def is_device(location: str) -> bool:
    """By name too, because a camera that is unplugged has no device file."""
    if location.startswith(("/dev/video", "/dev/v4l/")):
        return True
    return os.path.exists(location) and Path(location).is_char_device()


def is_raw(location: str) -> bool:
    return not is_url(location) and Path(location).suffix.lower() in _RAW_EXTENSIONS


def _location(value: object) -> str:
    location = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(location, str):
        # Only a number is echoed: anything else could hold a password.
        given = shown(value) if isinstance(value, int) else f"a {type(value).__name__}"
        raise InvalidRequest(
            "source", f"must be a path, a URL or a device such as '/dev/video0', got {given}"
        )
    if not location or "\0" in location:
        raise InvalidRequest("source", f"{without_password(location)!r} is not a path or a URL")
    return location.strip() if is_url(location.strip()) else location


def _ca(value: object) -> str:
    path: str = coercer(str)(os.fspath(value) if isinstance(value, os.PathLike) else value, "ca")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except (ssl.SSLError, ValueError):
        raise InvalidRequest("ca", f"{shown(path)} holds no PEM certificate") from None
    except OSError as error:
        raise InvalidRequest("ca", f"{shown(path)} cannot be read ({error.strerror})") from None
    return os.path.abspath(path)


def _pin(value: object) -> str:
    """As evrun, OpenSSL or a browser shows it."""
    digits = re.sub(r"^.*=|^sha-?256|[:\s]", "", coercer(str)(value, "pin").lower())
    if not re.fullmatch(r"[0-9a-f]{64}", digits):
        raise InvalidRequest(
            "pin",
            f"must be a certificate's SHA-256, of 64 hexadecimal digits, got {shown(value)}; "
            "the error for a certificate that is not trusted gives it",
        )
    return digits


def _proxy(value: object) -> str:
    if not (isinstance(value, str) and (url := Url.parse(value)) and url.scheme == "http"):
        given = repr(Secret(value)) if isinstance(value, str) else f"a {type(value).__name__}"
        raise InvalidRequest("proxy", f"must be a URL such as 'http://proxy:3128', got {given}")
    return Secret(value)


def _name_of(location: str) -> str:
    # A mistyped URL is taken for a missing file, and its password is still secret.
    return str(location) if os.path.exists(location) else without_password(str(location))
