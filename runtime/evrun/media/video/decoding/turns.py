"""Turns a frame upright, as its display matrix asks."""

import struct
from typing import NamedTuple

import numpy as np
from av import VideoFrame
from av.sidedata.sidedata import Type
from numpy.typing import NDArray


class Turn(NamedTuple):
    """Applied in this order. An angle between the quarter turns goes to the nearest."""

    transposes: bool = False
    flips_x: bool = False
    flips_y: bool = False

    def apply(self, plane: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if not any(self):
            return plane
        # Whole pixels are copied several times as fast as their single bytes.
        pixels = plane.view(f"V{plane.shape[-1]}" if plane.shape[-1] > 1 else np.uint8)[..., 0]
        pixels = pixels.T if self.transposes else pixels
        pixels = pixels[:: -1 if self.flips_y else 1, :: -1 if self.flips_x else 1]
        return np.ascontiguousarray(pixels)[..., None].view(np.uint8)


def turn_of(frame: VideoFrame) -> Turn:
    if (matrix := frame.side_data.get(Type.DISPLAYMATRIX)) is None:
        return Turn()
    # It shows the point (x, y) at (a * x + c * y, b * x + d * y).
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    return Turn(False, a < 0, d < 0) if abs(a) >= abs(b) else Turn(True, c < 0, b < 0)
