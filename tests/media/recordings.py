"""Recordings in many codecs and containers, and ways to damage them."""

import functools
from fractions import Fraction

import av
import numpy as np

from tests.support.images import noise

COUNT, GROUP = 60, 12
X264 = f"keyint={GROUP}:scenecut=0:b-adapt=0:threads=1:bframes="
X265 = f"keyint={GROUP}:log-level=none:pools=none:frame-threads=1"
VPX = {"g": str(GROUP), "deadline": "realtime", "cpu-used": "8"}
CODECS = {
    "h264": ("libx264", {"preset": "ultrafast", "x264-params": X264 + "0"}),
    "h264b": ("libx264", {"preset": "superfast", "x264-params": X264 + "3"}),
    "open": ("libx264", {"preset": "superfast", "x264-params": X264 + "3:open-gop=1"}),
    "hevc": ("libx265", {"preset": "ultrafast", "x265-params": X265}),
    "mpeg2": ("mpeg2video", {"g": str(GROUP), "bf": "2"}),
    "mpeg1": ("mpeg1video", {"g": str(GROUP)}),
    "mpeg4": ("mpeg4", {"g": str(GROUP), "bf": "2"}),
    "mjpeg": ("mjpeg", {"strict": "-1"}),
    "vp9": ("libvpx-vp9", VPX),
    "alpha": ("libvpx-vp9", VPX),
}


class Unseekable:
    def __init__(self, file):
        self.name, self.write = file.name, file.write


def recorder(folder):
    """Its function gives `codec.container`, with frames at `times` and seconds of `sound`."""
    texture = noise((96, 96)) // 4

    @functools.cache
    def record(name, times=range(COUNT), sound=0, is_piped=False, is_flat=False, **muxing):
        codec, options = CODECS[name.partition(".")[0]]
        with (
            open(folder / name, "wb", buffering=0) as file,
            av.open(Unseekable(file) if is_piped else file.name, "w", options=muxing) as container,
        ):
            video = container.add_stream(codec, 25, dict(options))
            video.codec_context.width, video.codec_context.height = 96, 64
            if name.startswith("alpha"):
                video.codec_context.pix_fmt = "yuva420p"
            audio = sound and container.add_stream("aac", 8000)
            for number, time in enumerate(times):
                samples = np.roll(texture, 5 * number, 0) * (not is_flat) + np.uint8(40 + number)
                frame = av.VideoFrame.from_ndarray(samples, "yuv420p")
                if name.startswith("alpha"):
                    frame = av.VideoFrame.from_ndarray(np.dstack([samples[:64]] * 4), "rgba")
                frame.pts, frame.time_base = int(time), Fraction(1, 25)
                container.mux(video.encode(frame))
            container.mux(video.encode())
            if audio:
                hiss = av.AudioFrame.from_ndarray(noise((1, 8000 * sound)), "u8", "mono")
                hiss.sample_rate, hiss.pts = 8000, 0
                container.mux(audio.encode(hiss) + audio.encode())
        return (folder / name).read_bytes()

    return record


def spoil(data, start, length, how):
    filler = {"zeros": bytes(length), "garbage": noise((length,)).tobytes(), "removal": b""}[how]
    return data[:start] + filler + data[start + length :]


def remux(source, path, change, **muxing):
    with av.open(source) as old, av.open(path, "w", options=muxing) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in change([packet for packet in old.demux() if packet.size]):
            packet.stream = stream
            new.mux(packet)
    return path
