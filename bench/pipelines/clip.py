"""A camera's loop of video, and the results that a watcher of it must get."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

import evrun
from bench.cameras.clips import camera_packets, panning_frames
from bench.cameras.rtsp import Packets
from bench.scenes import Size
from evrun import media, ops

Stage = media.ModelInput | ops.Histogram

_SECONDS = 2
_BITS_A_PIXEL = 0.064  # 4 Mbit/s at 1080p and 30 frames a second


class Seen(NamedTuple):
    id: int
    fingerprint: int


def fingerprint(result: Any) -> int:
    """Of a large result it reads only a part, as its time counts as the watcher's."""
    if isinstance(result, media.Ready):
        return zlib.crc32(result.array[::16, ::16].tobytes())
    return zlib.crc32(np.asarray(result[0]).tobytes())


def places(seen: Sequence[Seen], expected: Sequence[int]) -> list[int]:
    """Where each frame lies in the loop. It raises unless every result is that frame's own."""
    if seen[0].fingerprint not in expected:
        raise AssertionError(f"frame {seen[0].id} has a wrong result")
    offset = expected.index(seen[0].fingerprint) - seen[0].id
    found = [(frame.id + offset) % len(expected) for frame in seen]
    for frame, place in zip(seen, found, strict=True):
        if frame.fingerprint != expected[place]:
            raise AssertionError(f"frame {frame.id} has a wrong result")
    return found


@dataclass(frozen=True)
class Clip:
    path: Path
    packets: Packets
    fps: int

    @classmethod
    def record(cls, folder: Path, size: Size, fps: int) -> Self:
        bit_rate = round(_BITS_A_PIXEL * size[0] * size[1] * fps)
        packets = camera_packets(panning_frames(size, _SECONDS * fps), size, fps, bit_rate)
        (path := folder / "clip.h264").write_bytes(b"".join(data for data, _ in packets))
        return cls(path, packets, fps)

    async def expected(self, stage: Stage) -> list[int]:
        """Each frame's fingerprint, when it is decoded in this process with no pipeline."""

        async def work(frame: media.Frame) -> int:
            if isinstance(stage, media.ModelInput):
                return fingerprint(await stage.preprocess(client, frame))
            return fingerprint(await client.run(stage, frame.planes[0]))

        async with evrun.local() as client, media.process([self.path], work) as results:
            expected = [result async for _, result in results]
        if len(set(expected)) != len(self.packets):
            raise AssertionError("the clip's frames cannot all be told apart")
        return expected
