"""What a caller can name as a source of frames."""

import os
import re
import ssl
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import Literal

from evkernels.errors import shown
from evkernels.values import coercer
from evrun.errors import InvalidRequest
from evrun.media.geometry import positive_size
from evrun.media.video.dropping import checked_fps
from evrun.media.video.passwords import Secret, without_password, without_passwords
from evrun.media.video.url import PORTS, Url
from evrun.ops import ColorMatrix

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://", re.IGNORECASE)
LARGEST_SIDE = 16384

SourceKind = Literal["file", "raw", "rtsp", "http", "v4l2"]


class SourceFormat(StrEnum):
    NV12 = "nv12"
    I420 = "i420"
    YUYV = "yuyv"
    MJPEG = "mjpeg"
    H264 = "h264"


_RAW_EXTENSIONS = {".nv12": "nv12", ".i420": "i420", ".yuv": "i420"}


@dataclass(frozen=True, slots=True)
class Source:
    """A file, a URL or a V4L2 device, with what it cannot say about itself.

    Attributes:
        location: A path, a device such as `/dev/video0`, or a URL of `rtsp`, `rtsps`, `http` or
            `https`. A user name and password go in the URL, with any punctuation percent-encoded.
        name: What frames, statistics, errors and logs call it. By default it is the location, with
            `***` for whatever could be a secret.
        size: A raw file's (width, height), or those to ask of a V4L2 camera. At most 16384 a side.
        format: A raw file's, `nv12` or `i420`, if its extension does not say. A V4L2 camera may
            also be asked for `yuyv`, `mjpeg` or `h264`.
        fps: The rate that a raw file's `pts` follows (25 by default), the rate to ask of a V4L2
            camera, or how often a still picture's URL is fetched (2). From 0.001 to 10000.
        color_matrix: Overrides the stream's colour tags.
        ca: A PEM file of the authorities to trust in place of the system's. Names and dates are
            still checked.
        pin: The SHA-256 of the camera's own certificate, in hexadecimal. Only that certificate is
            then accepted from the camera's host, whatever its name, dates or authority.
        proxy: An HTTP proxy, as `http://[USER:PASSWORD@]HOST:PORT`. It must allow `CONNECT` for
            all but `http` sources. Variables such as `http_proxy` are ignored.

    Raises:
        InvalidRequest: A field is invalid, or is not for this kind of source.
    """

    location: str | os.PathLike[str] = field(repr=False)
    _: KW_ONLY
    name: str = ""
    size: tuple[int, int] | None = None
    format: SourceFormat | str | None = None
    fps: float | None = None
    color_matrix: ColorMatrix | str | None = None
    ca: str | os.PathLike[str] | None = None
    pin: str | None = None
    proxy: str | None = field(default=None, repr=False)
    _kind: SourceKind = field(init=False, repr=False)

    def __post_init__(self) -> None:
        def store(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        location = _location(self.location)
        name = coercer(str)(self.name, "name")
        # A mistyped URL is taken for a missing file, and its password is still secret.
        default = str(location) if os.path.exists(location) else without_password(str(location))
        store("location", Secret(location))
        store("name", (without_passwords(name) if is_url(name) else name) or default)
        store("format", coercer(SourceFormat | None)(self.format, "format"))
        store("fps", checked_fps(self.fps))
        store("color_matrix", coercer(ColorMatrix | None)(self.color_matrix, "color_matrix"))
        if self.size is not None:
            store("size", positive_size(self.size, "size", LARGEST_SIDE))
        store("_kind", self._find_kind(location))
        if self._kind == "raw":
            store("format", self._raw_format(location))
        elif self._kind != "v4l2":
            self._require_no_mode()
        for name, checked in (("ca", _ca), ("pin", _pin), ("proxy", _proxy)):
            if (value := getattr(self, name)) is not None:
                if not is_url(location):
                    raise InvalidRequest(name, f"is for URLs, but {self.name!r} is not one")
                store(name, checked(value))

    def _find_kind(self, location: str) -> SourceKind:
        if scheme := _SCHEME.match(location):
            if scheme[1].lower() not in PORTS:
                raise refusal(self, f"must be a path, or a URL of {', '.join(PORTS)}")
            if not Url.parse(location):
                raise refusal(
                    self, "has no valid host and port; percent-encode any punctuation in a password"
                )
            return "rtsp" if scheme[1].lower().startswith("rtsp") else "http"
        if is_device(location):
            return "v4l2"
        return "raw" if self.format or is_raw(location) else "file"

    def _raw_format(self, location: str) -> SourceFormat | str:
        chosen = self.format or SourceFormat(_RAW_EXTENSIONS[Path(location).suffix.lower()])
        if chosen not in _RAW_EXTENSIONS.values():
            raise InvalidRequest("format", f"a raw file's must be nv12 or i420, got {chosen}")
        if self.size is None:
            raise InvalidRequest("size", f"is needed, because {self.name!r} is raw {chosen}")
        return chosen

    def _require_no_mode(self) -> None:
        for name in ("size", "format") if self._kind == "http" else ("size", "format", "fps"):
            if (value := getattr(self, name)) is not None:
                stills = "still pictures' URLs, " if name == "fps" else ""
                raise InvalidRequest(
                    name,
                    f"is for {stills}V4L2 cameras and raw files ({', '.join(_RAW_EXTENSIONS)}, or "
                    f"with a format), but {self.name!r} is not one; got {value}",
                )


SourceLike = Source | str | os.PathLike[str]


def kind_of(source: Source) -> SourceKind:
    return source._kind


def is_live(source: Source) -> bool:
    return source._kind not in ("file", "raw")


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
    """It goes by the name too, because a camera that is unplugged has no device file."""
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
    """Accepts a fingerprint as evrun, OpenSSL or a browser shows it."""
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
