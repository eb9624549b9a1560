"""Realistic inputs for the catalogue's timed cases, which name these functions as their `scene`.

Each takes a job and gives its inputs' values. The picture is always the sample photograph, at a
camera's size and with a sensor's noise.
"""

import functools
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from evkernels.catalogue import CaseJob
from evrun import ops
from evrun.media import load_image
from reference import Array
from reference.transforms import convert

Pixels = NDArray[np.uint8]
Size = tuple[int, int]

FULL_HD: Size = (1920, 1080)

_PHOTO = Path(__file__).parents[1] / "examples" / "coffee.jpg"
_NOISE_LEVELS = 2.0
_SHIFT_MARGIN = 32


@functools.cache
def rgb_photo(size: Size) -> Pixels:
    enlarged = cv2.resize(load_image(_PHOTO), size, interpolation=cv2.INTER_CUBIC)
    noise = np.random.default_rng(0).normal(0, _NOISE_LEVELS, enlarged.shape)
    pixels = np.asarray(np.clip(np.rint(enlarged + noise), 0, 255), np.uint8)
    pixels.flags.writeable = False  # every scene shares it
    return pixels


def _gray_photo(size: Size) -> Pixels:
    return np.asarray(cv2.cvtColor(rgb_photo(size), cv2.COLOR_RGB2GRAY), np.uint8)[..., None]


def _i420_photo(size: Size) -> list[Pixels]:
    """Y, U and V, in BT.601 limited range."""
    width, height = size
    i420 = np.asarray(cv2.cvtColor(rgb_photo(size), cv2.COLOR_RGB2YUV_I420), np.uint8)
    return [i420[:height], *i420[height:].reshape(2, height // 2, width // 2)]


def _size(job: CaseJob) -> Size:
    height, width, *_ = job.inputs[0].shape
    return width, height


def photo(job: CaseJob) -> list[Array]:
    """In Preproc's input format, and gray for any other operation."""
    if not isinstance(job.op, ops.Preproc):
        return [_gray_photo(_size(job))]
    if job.op.input_format == "nv12":
        y, *chroma = _i420_photo(_size(job))
        return [y, np.dstack(chroma)]
    rgb = rgb_photo(_size(job))
    return [rgb[..., ::-1] if job.op.input_format == "bgr" else rgb]


def normalised_photo(job: CaseJob) -> list[Array]:
    (spec,) = job.inputs
    height, width, channels = spec.shape
    pixels = rgb_photo((width * channels // 3, height)).reshape(spec.shape)
    values = ((pixels - 116.3) / 57.1).astype(np.float32)
    return [convert(values, spec.dtype, multiplier=32, zero_point=-14)]


def stereo_photo(job: CaseJob) -> list[Array]:
    """Brighter is nearer, and the darkest pixels have no disparity. The baseline is 75 mm."""
    width, height = size = _size(job)
    disparity = _gray_photo(size)[..., 0].astype(np.uint16) * 8
    disparity[disparity < 160] = 0
    calibration = [75 * 450], [450, (width - 1) / 2, (height - 1) / 2]
    return [*_i420_photo(size), disparity, *(np.array(part, np.float32) for part in calibration)]


def moving_photo(job: CaseJob) -> list[Array]:
    previous = _gray_photo(_size(job))[..., 0]
    seeds = corners(previous, job.inputs[2].shape[0], margin=10)
    return tracker_inputs(previous, fourier_shifted(previous, (7.3, -4.6)), seeds)


def fourier_shifted(gray: Array, shift: tuple[float, float]) -> Array:
    """Moves [H, W] by (x, y) with a phase ramp, which is not how either tracker samples."""
    padded = np.pad(gray.astype(np.float64), _SHIFT_MARGIN, mode="reflect")
    rows, columns = padded.shape
    phase = np.fft.rfftfreq(columns) * shift[0] + np.fft.fftfreq(rows)[:, None] * shift[1]
    moved = np.fft.irfft2(np.fft.rfft2(padded) * np.exp(-2j * np.pi * phase), padded.shape)
    inside = slice(_SHIFT_MARGIN, -_SHIFT_MARGIN)
    return np.asarray(np.clip(np.rint(moved[inside, inside]), 0, 255), np.uint8)


def corners(gray: Array, most: int, margin: int) -> Array:
    """Well-textured points, at least `margin` from every edge."""
    allowed = np.zeros_like(gray)
    allowed[margin:-margin, margin:-margin] = 1
    return cv2.goodFeaturesToTrack(gray, most, 0.01, 7, mask=allowed, blockSize=7)[:, 0]


def tracker_inputs(previous: Array, current: Array, seeds: Array) -> list[Array]:
    return [previous[..., None], current[..., None], seeds, np.array([len(seeds)], np.int32)]


def logits(job: CaseJob) -> list[Array]:
    (spec,) = job.inputs
    return [np.random.default_rng(0).normal(0, 30, spec.shape).clip(-128, 127).astype(spec.dtype)]


def normal_values(job: CaseJob) -> list[Array]:
    return [np.random.default_rng(0).standard_normal(job.inputs[0].shape, np.float32)]


def latencies(job: CaseJob) -> list[Array]:
    return [np.random.default_rng(0).lognormal(-5, 2, job.inputs[0].shape).astype(np.float32)]


def superpoint_heads(job: CaseJob) -> list[Array]:
    """Stands in for the network: the logits follow the photograph's corners, which are sharp peaks
    on faint edges, and "no point" wins wherever it is plain."""
    rows, columns, _ = shape = job.inputs[1].shape
    strength = cv2.cornerMinEigenVal(_gray_photo((8 * columns, 8 * rows)), 3)
    rng = np.random.default_rng(0)
    pixels = 3 * np.log(np.maximum(strength, 1e-7) / np.quantile(strength, 0.95)) - 7.6
    pixels = np.minimum(pixels, 0) + rng.normal(0, 0.7, pixels.shape)
    cells = pixels.reshape(rows, 8, columns, 8).swapaxes(1, 2).reshape(rows, columns, 64)
    cells = np.pad(cells, ((0, 0), (0, 0), (0, 1))) + 6
    return _as_heads(job, [cells.astype(np.float32), rng.standard_normal(shape, np.float32)])


def yolo_heads(job: CaseJob) -> list[Array]:
    """Thirty objects as YOLOv8 would report them, each by about ten cells near its centre."""
    rng = np.random.default_rng(0)
    heads = [
        rng.normal(mean, 1.5, (side, side, channels)).astype(np.float32)
        for side in (80, 40, 20)
        for mean, channels in ((0, 64), (-11, 80))  # boxes, and scores
    ]
    for _ in range(30):
        level, label = int(rng.integers(3)), rng.integers(80)
        stride, half = 8 << level, rng.uniform(2.5, 5, 2)
        centre = rng.uniform((60, 190), (580, 450)) / stride
        for offset in np.ndindex(4, 4):
            x, y = cell = (centre + offset - 1.5).astype(int)
            sides = np.concatenate([cell + 0.5 - (centre - half), centre + half - (cell + 0.5)])
            bins = 8 - 2 * np.square(np.arange(16) - rng.normal(sides, 0.1)[:, None])
            heads[2 * level][y, x] = bins.clip(-4).ravel()
            heads[2 * level + 1][y, x, label] = rng.normal(-0.3, 1.5)
    return [_exported(heads)] if len(job.inputs) == 1 else _as_heads(job, heads)


def _exported(heads: list[Array]) -> Array:
    """The one output of an exported model: each anchor's centre, size and probabilities."""
    levels = []
    for boxes, scores in zip(heads[::2], heads[1::2], strict=True):
        side = len(boxes)
        weights = np.exp(boxes).reshape(side, side, 4, 16)
        before, after = np.dsplit(weights @ np.arange(16) / weights.sum(-1), 2)
        centres = np.indices((side, side)).T + 0.5 + (after - before) / 2
        pixels = np.dstack([centres, before + after]) * (640 / side)
        levels.append(np.dstack([pixels, 1 / (1 + np.exp(-scores))]).reshape(side**2, -1))
    return np.concatenate(levels, dtype=np.float32).T[None]


def _as_heads(job: CaseJob, floats: list[Array]) -> list[Array]:
    """Quantizes them, if the job's heads are int8."""
    assert isinstance(job.op, ops.BoxDecode | ops.SuperPoint)
    if not job.op.heads:
        return floats
    return [
        convert(values, "int8", 1 / head.scale, zero_point=head.zero_point)
        if head.scale
        else values
        for values, head in zip(floats, job.op.heads, strict=True)
    ]
