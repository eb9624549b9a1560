"""Makes the video that the cameras show."""

from collections.abc import Iterable, Iterator
from fractions import Fraction

import av
import cv2
import numpy as np

from bench.cameras.rtsp import Packets
from bench.scenes import Size, rgb_photo


def panning_frames(size: Size, count: int) -> Iterator[av.VideoFrame]:
    """The photograph in motion, with new sensor noise in every frame."""
    width, height = size
    scene = rgb_photo((width + 2 * count, height + count))
    for number in range(count):
        view = scene[number : number + height, 2 * number : 2 * number + width]
        noise = np.random.default_rng(number).integers(0, 4, view.shape, np.uint8)
        frame = av.VideoFrame.from_ndarray(np.asarray(cv2.add(view, noise), np.uint8), "rgb24")
        yield frame.reformat(format="yuv420p", dst_colorspace="itu601", dst_color_range=1)


def camera_packets(frames: Iterable[av.VideoFrame], size: Size, fps: int, bit_rate: int) -> Packets:
    """H.264 as a camera sends it: in order, with a key frame every second."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt = *size, "yuv420p"
    encoder.time_base, encoder.framerate, encoder.gop_size = Fraction(1, fps), Fraction(fps), fps
    encoder.colorspace, encoder.color_range = 6, 1
    encoder.options = {"preset": "veryfast", "tune": "zerolatency", "b": str(bit_rate)}
    return [
        (bytes(packet), packet.is_keyframe) for frame in frames for packet in encoder.encode(frame)
    ]
