"""Videos whose every pixel is known."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np

from evrun import media

PHOTO = Path(__file__).parents[2] / "examples/coffee.jpg"
BT709_LIMITED = {"colorspace": 1, "color_range": 1}


def i420(number, size=(72, 48)):
    """Y, U and V of a frame whose first pixel is its number."""
    width, height = size
    rows, columns = np.ogrid[:height, :width]
    y = ((rows * 3 + columns + number) % 256).astype(np.uint8)[..., None]
    return [y, (y[::2, ::2] // 2 + 64), (191 - y[::2, ::2] // 4)]


def number_of(frame):
    return int(frame.planes[0][0, 0, 0])


def as_av_frame(planes):
    height, width, _ = planes[0].shape
    packed = np.concatenate([plane.ravel() for plane in planes]).reshape(-1, width)
    assert len(packed) == height * 3 // 2
    return av.VideoFrame.from_ndarray(packed, "yuv420p")


def write(
    path,
    frames,
    codec="libx264",
    tags=BT709_LIMITED,
    display=None,
    options=None,
    aspect=None,
    **muxing,
):
    """Losslessly, unless `options` say otherwise. A frame is I420 planes, or PyAV's own."""
    frames = [as_av_frame(frame) if isinstance(frame, list) else frame for frame in frames]
    if options is None:
        options = {"qp": "0", "preset": "ultrafast"} if codec == "libx264" else {}
    with av.open(f"file:{path}", "w", options=muxing) as container:
        stream = container.add_stream(codec, 30, options)
        encoder = stream.codec_context
        encoder.width, encoder.height = frames[0].width, frames[0].height
        encoder.pix_fmt = frames[0].format.name
        for name, value in tags.items():
            for tagged in (encoder, *frames):
                setattr(tagged, name, value)
        if aspect:
            encoder.sample_aspect_ratio = aspect
        if display:
            stream.set_display_rotation(**display)
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))
    return path


def clip(path, count=10, **options):
    return write(path, [i420(number) for number in range(count)], **options)


def h264_packets(frames):
    """(bytes, is a key frame) for each of the frames, which may differ in size."""
    packets, encoder = [], None
    for number, frame in enumerate(map(as_av_frame, frames)):
        if not encoder or (encoder.width, encoder.height) != (frame.width, frame.height):
            encoder = av.CodecContext.create("libx264", "w")
            encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, "yuv420p"
            encoder.time_base, encoder.gop_size = Fraction(1, 30), 5
            encoder.colorspace, encoder.color_range = BT709_LIMITED.values()
            encoder.options = {"qp": "0", "preset": "ultrafast", "tune": "zerolatency"}
        frame.pts = number
        (packet,) = encoder.encode(frame)
        packets.append((bytes(packet), packet.is_keyframe))
    return packets


async def frames_of(source, **options):
    async with media.open_camera(source, **options) as camera:
        return [frame async for frame in camera]


def same_planes(frame, planes):
    return all(np.array_equal(*pair) for pair in zip(frame.planes, planes, strict=True))
