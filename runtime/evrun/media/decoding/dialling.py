"""Connects to a live source, or says why it cannot."""

import errno
import socket
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from evrun.errors import DeadlineExceeded, Error, Unauthenticated, Unavailable
from evrun.media.decoding.decoder import open_container
from evrun.media.source import Kind, Source, kind_of, refusal

_PORTS = {"rtsp": 554, "rtsps": 322, "http": 80, "https": 443}
_PROBE_SECONDS = 0.5
_V4L2_FORMATS = {"i420": "yuv420p", "yuyv": "yuyv422"}


def dial(source: Source, timeout: float) -> InputContainer:
    # Probing for long would only make the first frames old.
    location, container_format, options = str(source.location), None, {"probesize": "32"}
    if kind_of(source) is Kind.V4L2:
        container_format, options = "v4l2", {**options, **_mode(source)}
    else:
        scheme, colon, rest = location.partition(":")
        location = scheme.lower() + colon + rest
        if kind_of(source) is Kind.RTSP:  # over UDP, a busy host loses pieces of pictures
            options |= {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
        else:
            options = {"analyzeduration": "100000", "fpsprobesize": "0"}
    try:
        return open_container(location, container_format, options, timeout=timeout)
    except av.FFmpegError as error:
        failure = _why_undialled(source, error, timeout)
    raise failure  # out here, so that FFmpeg's error, which quotes the URL, is not its context


def stall(source: Source, timeout: float) -> DeadlineExceeded:
    return DeadlineExceeded(f"{source.name!r} stalled: it sent no video for {timeout:g} s")


def silence(source: Source, timeout: float) -> Error:
    """To FFmpeg, a camera that is not there looks like one that accepts and says nothing."""
    if kind_of(source) is Kind.V4L2 or not (obstacle := _obstacle(source)):
        return stall(source, timeout)
    return _unreachable(source, obstacle)


def _mode(source: Source) -> dict[str, str]:
    asked = {
        "video_size": source.size and "{}x{}".format(*source.size),
        "input_format": source.format and _V4L2_FORMATS.get(source.format, source.format),
        "framerate": source.fps,
    }
    return {name: str(value) for name, value in asked.items() if value}


def _why_undialled(source: Source, error: av.FFmpegError, timeout: float) -> Error:
    if kind_of(source) is Kind.V4L2:
        return _why_device_failed(source, error)
    match error:
        case av.HTTPUnauthorizedError() | av.HTTPForbiddenError():
            return Unauthenticated(
                f"{source.name!r} refused the user name or password; give them as "
                "USER:PASSWORD@HOST, with any punctuation in them percent-encoded"
            )
        case av.HTTPNotFoundError():
            return Unavailable(f"{source.name!r} has no stream at that path; check the URL")
        case av.ExitError() | TimeoutError():
            return silence(source, timeout)
        case av.InvalidDataError() | EOFError():
            return Unavailable(f"{source.name!r} answers, but not with video; check the URL")
        case ConnectionRefusedError():
            return _unreachable(source, error.strerror)
    if obstacle := _obstacle(source):  # FFmpeg calls a failed lookup an input/output error
        return _unreachable(source, obstacle)
    return Unavailable(f"{source.name!r} cannot be opened ({error.strerror})")


def _why_device_failed(source: Source, error: av.FFmpegError) -> Error:
    if error.errno == errno.ENOENT:
        return Unavailable(f"{source.name!r} does not exist; check that the camera is plugged in")
    if error.errno == errno.EACCES:
        return refusal(source, "cannot be opened; its user must be in the device's group, 'video'")
    if error.errno in (errno.ENOTTY, errno.ENOSYS):
        return refusal(source, "is not a V4L2 camera")
    if error.errno == errno.EINVAL:
        return refusal(source, "offers no such size or format; see 'v4l2-ctl --list-formats-ext'")
    return Unavailable(f"{source.name!r} cannot be opened ({error.strerror})")


def _obstacle(source: Source) -> str | None:
    """What keeps a TCP connection from the source's host, in words that quote none of its URL."""
    try:
        url = urlsplit(str(source.location))
        if not url.hostname:
            return "its URL has no host"
        address = url.hostname, url.port or _PORTS[url.scheme]
        socket.create_connection(address, _PROBE_SECONDS).close()
    except ValueError:
        return "its URL is malformed; percent-encode any punctuation in a password"
    except socket.gaierror:
        return "its host's name is unknown"
    except OSError as error:
        return error.strerror or "it does not answer"
    return None


def _unreachable(source: Source, obstacle: str | None) -> Unavailable:
    return Unavailable(f"{source.name!r} cannot be reached ({obstacle})")
