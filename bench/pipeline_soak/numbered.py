"""Video whose pixels say which camera they are from, and which frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import av
import cv2
import numpy as np
from numpy.typing import NDArray

import evrun
from bench.cameras.clips import camera_packets
from bench.cameras.rtsp import Packets
from bench.scenes import Pixels, Size
from evrun import media

FPS = 10
LOOP = 30 * FPS

_GRID = 4, 8  # rows and columns of cells: 16 bits, and then their complements
_NUMBER_BITS = 12


def pipeline_of(size: Size) -> evrun.Pipeline:
    return evrun.Pipeline(cells=media.ModelInput(size, "stretch", dtype="uint8"))


def drawn(camera: int, number: int, size: Size) -> Pixels:
    bits = (camera << _NUMBER_BITS | number) >> np.arange(16) & 1
    cells = (255 * np.concatenate([bits, 1 - bits])).astype(np.uint8).reshape(_GRID)
    return np.dstack([cv2.resize(cells, size, interpolation=cv2.INTER_NEAREST)] * 3)


def read(pixels: NDArray[Any]) -> tuple[int, int]:
    """The camera and the frame. It raises for a picture that is blank, or made of two frames."""
    height, width = (side // cells for side, cells in zip(pixels.shape, _GRID, strict=False))
    centres = pixels[height // 2 :: height, width // 2 :: width, 0]
    bits, complements = (centres > 127).reshape(2, 16)
    if (bits == complements).any():
        raise AssertionError(f"the picture is no frame of any camera: {centres.tolist()}")
    return divmod(int(bits @ (1 << np.arange(16))), 1 << _NUMBER_BITS)


@dataclass(frozen=True)
class Film:
    camera: int
    sizes: Sequence[Size]  # each in turn for a second

    def size_of(self, number: int) -> Size:
        return self.sizes[number // FPS % len(self.sizes)]

    def packets(self) -> Packets:
        packets: list[tuple[bytes, bool]] = []
        for start in range(0, LOOP, FPS):
            size = self.size_of(start)
            pictures = (drawn(self.camera, n, size) for n in range(start, start + FPS))
            frames = (av.VideoFrame.from_ndarray(picture, "rgb24") for picture in pictures)
            packets += camera_packets(frames, size, FPS, 200_000)
        return packets
