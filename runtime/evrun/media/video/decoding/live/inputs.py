"""What a live stream needs of each kind of camera, and how V4L2 and RTSP provide it."""

import abc
import errno
from collections.abc import Iterator
from typing import Any, Protocol

import av
from av.container import InputContainer

from evrun.errors import Error, Unavailable
from evrun.media.video.decoding.decoder import open_container
from evrun.media.video.decoding.live.packet_queue import PacketQueue
from evrun.media.video.network.remote import RemoteCamera, no_stream, no_video, stall
from evrun.media.video.network.rtsp_relay import RtspRelay
from evrun.media.video.source import Source, refusal

# A packet of any stream, and when to decode it if not at once.
DuePackets = Iterator[tuple["av.Packet[Any]", float | None]]

_NO_PROBING = {"probesize": "32"}  # probing for long would only make the first frames old
_V4L2_FORMATS = {"i420": "yuv420p", "yuyv": "yuyv422"}
_V4L2_MISTAKES = {
    errno.EACCES: "cannot be opened; its user must be in the device's group, 'video'",
    errno.EINVAL: "offers no such size or format; see 'v4l2-ctl --list-formats-ext'",
    errno.ENOSYS: "is not a V4L2 camera",
    errno.ENOTTY: "is not a V4L2 camera",
}


class Connection(Protocol):
    failure: Error | None

    def interrupt(self) -> None: ...
    def close(self) -> None: ...


class CameraInput(abc.ABC):
    """One attempt to read a camera."""

    source: Source
    # Any thread may interrupt this. V4L2 has none, since PyAV cannot interrupt a driver.
    connection: Connection | None = None

    @abc.abstractmethod
    def open(self) -> InputContainer: ...

    def packets(self, container: InputContainer, video: av.VideoStream) -> DuePackets:
        return ((packet, None) for packet in container.demux())

    def explain(self, error: av.FFmpegError | None, has_opened: bool) -> Error:
        """Why it ended, in words that quote no URL."""
        if self.connection:
            if self.connection.failure:
                return self.connection.failure
            if isinstance(error, av.HTTPNotFoundError):
                return no_stream(self.source)
            if isinstance(error, av.InvalidDataError | EOFError) and not has_opened:
                return no_video(self.source)
        what = "dropped the connection" if has_opened else "cannot be opened"
        reason = f" ({error.strerror})" if error else ""
        return Unavailable(f"{self.source.name!r} {what}{reason}")


class V4l2Input(CameraInput):
    def __init__(self, source: Source, timeout: float) -> None:
        self.source = source
        self._timeout = timeout

    def open(self) -> InputContainer:
        source = self.source
        asked = {
            "video_size": source.size and "{}x{}".format(*source.size),
            "input_format": source.format and _V4L2_FORMATS.get(source.format, source.format),
            "framerate": source.fps,
        }
        options = _NO_PROBING | {name: str(value) for name, value in asked.items() if value}
        return open_container(str(source.location), "v4l2", options, timeout=self._timeout)

    def explain(self, error: av.FFmpegError | None, has_opened: bool) -> Error:
        source = self.source
        if isinstance(error, av.ExitError):
            return stall(source, self._timeout)
        number = error.errno if error and not has_opened else None
        if number == errno.ENOENT:
            return Unavailable(
                f"{source.name!r} does not exist; check that the camera is plugged in"
            )
        if number in _V4L2_MISTAKES:
            return refusal(source, _V4L2_MISTAKES[number])
        return super().explain(error, has_opened)


class RtspInput(CameraInput):
    connection: RtspRelay

    def __init__(self, remote: RemoteCamera, queue: PacketQueue) -> None:
        self.source, self._remote = remote.source, remote
        self.connection = RtspRelay(remote, queue.expect_silence)

    def open(self) -> InputContainer:
        options = _NO_PROBING | {"allowed_media_types": "video"}
        if self._remote.home.is_secure or self._remote.proxy:  # UDP would bypass TLS and the proxy
            options |= {"rtsp_transport": "tcp", "protocol_whitelist": "rtsp,tcp"}
        else:  # over UDP, a busy host loses pieces of pictures
            options |= {"rtsp_flags": "prefer_tcp", "protocol_whitelist": "rtsp,tcp,rtp,udp"}
        return open_container(self.connection.alias, "rtsp", options)
