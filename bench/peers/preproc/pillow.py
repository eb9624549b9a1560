"""The antialiasing filters in Pillow, whose bytes they give."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
from PIL import Image

from bench.jobs import HostJob
from bench.peers import Recipes
from bench.peers.preproc.resizers import Box
from bench.scenes import Pixels
from reference import Array

_FILTERS = {
    "bilinear_antialias": Image.Resampling.BILINEAR,
    "bicubic_antialias": Image.Resampling.BICUBIC,
}


def recipes(job: HostJob, rgb: Pixels, box: Box) -> Recipes:
    """It is handed the image in its own memory, and resizes only the box that is kept."""
    image, resample = Image.fromarray(rgb), _FILTERS[job.op.interpolation]
    (height, width, _), (left, top, across, down) = job.outputs[0].shape, box
    out = np.empty((3, height, width), job.outputs[0].dtype.numpy)
    offset, multiplier = np.array([job.op.offset, job.op.multiplier], np.float32)[..., None, None]
    threads = cv2.getNumThreads()
    spread = ThreadPoolExecutor(threads).map if threads > 1 else map

    def band(index: int) -> None:
        first, end = (height * n // threads for n in (index, index + 1))
        corners = (left, top + first * down / height, left + across, top + end * down / height)
        small, planes = image.resize((width, end - first), resample, corners), out[:, first:end]
        for plane, channel in zip(planes, "RGB", strict=True):
            plane[:] = np.frombuffer(small.tobytes("raw", channel), np.uint8).reshape(plane.shape)
        if out.dtype == np.float32:
            planes -= offset
            planes *= multiplier

    def resize() -> Array:
        """A band for each thread. Pillow lets go of the GIL as it resizes."""
        list(spread(band, range(threads)))
        return out.transpose(1, 2, 0)

    return {"Pillow + NumPy": resize}
