"""Writes pictures as H.264 in an MP4 file."""

from fractions import Fraction
from typing import BinaryIO

import av
from av.video.reformatter import ColorRange, Colorspace
from PIL import Image

_TIME_BASE = Fraction(1, 1000)
# The file plays even if its writer is killed, and becomes an ordinary one when it is closed.
_CONTAINER = {"movflags": "hybrid_fragmented", "frag_duration": "1000000", "flush_packets": "1"}
_ENCODER = {"preset": "veryfast", "tune": "zerolatency", "crf": "20"}
_BT709 = 1


class VideoWriter:
    """Every picture is resized to the first one's size. Its methods block, and raise OSError."""

    def __init__(self, file: BinaryIO, size: tuple[int, int]) -> None:
        self._container = av.open(file, "w", "mp4", container_options=_CONTAINER)
        self._stream = stream = self._container.add_stream("libx264", options=_ENCODER)
        stream.width, stream.height = (side + side % 2 for side in size)  # 4:2:0 needs even sides
        stream.pix_fmt, codec = "yuv420p", stream.codec_context
        codec.time_base, codec.colorspace, codec.color_range = _TIME_BASE, _BT709, ColorRange.MPEG
        self._last_seconds: float | None = None
        self._clock = self._pts = 0.0

    def add(self, picture: Image.Image, seconds: float) -> None:
        """If `seconds` goes backwards, as where two recordings were joined, the video goes on."""
        if self._last_seconds is not None:
            self._clock += max(seconds - self._last_seconds, 0)
            self._pts = max(self._clock / _TIME_BASE, round(self._pts) + 1)
        stream, self._last_seconds = self._stream, seconds
        frame = av.VideoFrame.from_image(picture).reformat(  # type: ignore[no-untyped-call]
            stream.width,
            stream.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
        )
        frame.pts, frame.time_base = round(self._pts), _TIME_BASE
        self._container.mux(stream.encode(frame))

    def close(self) -> None:
        self._container.mux(self._stream.encode())
        self._container.close()
