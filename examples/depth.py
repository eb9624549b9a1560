"""Turns a stereo camera's frame into a depth picture and a point cloud:
python examples/depth.py [OUTPUT_FOLDER]

The scene is "Motorcycle" from the Middlebury 2014 stereo data sets (Scharstein, Hirschmüller,
Kitajima, Krathwohl, Nešić, Wang and Westling, GCPR 2014), as scikit-image bundles it.
"""

import contextlib
import sys
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from skimage import color, data

import evrun
from evrun import ops

FOCAL_LENGTH, CX, CY, BASELINE_MM = 994.978, 311.193, 254.877, 193.001
CX_DIFFERENCE = 31.086  # between the two cameras; Middlebury's disparities leave it out
NEAR_TO_FAR = np.array(
    [(255, 245, 170), (250, 150, 50), (200, 55, 90), (95, 30, 130), (25, 30, 90)]
)


def camera_frame() -> list[NDArray[Any]]:
    """SimorDepth's inputs, as a camera would give them."""
    left, _, disparity = data.stereo_motorcycle()
    left, disparity = left[:, :740], disparity[:, :740]  # the sides must be even
    ycbcr = color.rgb2ycbcr(left)
    chroma = ycbcr.reshape(250, 2, 370, 2, 3).mean(axis=(1, 3))
    planes = (ycbcr[..., 0], chroma[..., 1], chroma[..., 2])
    steps = np.where(np.isfinite(disparity), 32 * (disparity + CX_DIFFERENCE), 0)
    return [
        *(plane.round().astype(np.uint8) for plane in planes),
        steps.round().astype(np.uint16),
        np.array([BASELINE_MM * FOCAL_LENGTH], np.float32),
        np.array([FOCAL_LENGTH, CX, CY], np.float32),
    ]


def save_picture(path: Path, depth: NDArray[np.uint16]) -> None:
    """Near is yellow, far is blue, and unknown is black."""
    stops = np.linspace(depth[depth > 0].min(), depth.max(), len(NEAR_TO_FAR))
    picture = np.dstack([np.interp(depth, stops, channel) for channel in NEAR_TO_FAR.T])
    picture[depth == 0] = 0
    Image.fromarray(picture.astype(np.uint8)).save(path)


def save_cloud(path: Path, points: NDArray[np.float32], colours: NDArray[np.uint8]) -> None:
    vertices = np.empty(len(points), [("xyz", "<f4", 3), ("rgb", "u1", 3)])
    vertices["xyz"], vertices["rgb"] = points, colours
    header = [
        "ply",
        "format binary_little_endian 1.0",
        "comment metres; x is right, y is down and z is forward",
        f"element vertex {len(vertices)}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        "end_header\n",
    ]
    path.write_bytes("\n".join(header).encode() + vertices.tobytes())


def main(folder: Path) -> None:
    with evrun.sync.local() as client:
        rgb, depth, xyz = map(np.asarray, client.run(ops.SimorDepth(), *camera_frame()))

    known = depth > 0
    folder.mkdir(parents=True, exist_ok=True)
    save_picture(folder / "depth.png", depth)
    save_cloud(folder / "cloud.ply", xyz[known], rgb[known])
    print(f"Wrote {folder / 'depth.png'}: from {depth[known].min()} to {depth.max()} mm")
    print(f"Wrote {folder / 'cloud.ply'}: {known.sum()} points")


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main(Path(sys.argv[1] if len(sys.argv) > 1 else "build/depth"))
