"""Preproc, one rounding at a time. Requests are assumed to be valid.

Every float here is float32, so each NumPy operator is one rounded FP32 operation; Python
literals do not widen it. Channels stay in R, G, B order until they are stored.
Sizes are (width, height) and rectangles are (x, y, width, height).
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from reference import Array
from reference.layouts import mla_tiled_bytes

F32 = np.float32
Rectangle = Sequence[int]
Roi = Sequence[Any]  # a source index, a rectangle's four numbers, and perhaps its own destination
# The ROI's extent, the destination's, and the destination indices that are on the canvas.
Axis = tuple[int, int, Array]
Read = Callable[[Array, Array], Array]  # from rows and columns to pixels

YUV_FORMATS = ("nv12", "i420", "nv16")

# y0, ky, then (ku, kv) for each of R, G and B, in 16.16 fixed point.
COLOR_MATRICES = {
    "bt601_full": (0, 65536, ((0, 91881), (-22553, -46802), (116130, 0))),
    "bt709_full": (0, 65536, ((0, 103206), (-12276, -30679), (121609, 0))),
    "bt601_limited": (16, 76309, ((0, 104597), (-25675, -53279), (132201, 0))),
    "bt709_limited": (16, 76309, ((0, 117489), (-13975, -34925), (138438, 0))),
}


def results(op: Any, inputs: Sequence[Array], outputs: Sequence[Any]) -> Sequence[Array]:
    (output,) = outputs
    names = [field.name for field in dataclasses.fields(op)]
    parameters = dict(zip(names, dataclasses.astuple(op), strict=True))  # nested ones as tuples
    layout: Any = type(output.layout).__name__.lower()
    if layout == "mlatiled":
        layout = output.layout.tile, output.layout.channels
    stored = preproc(inputs, output.shape, output.dtype, layout, **parameters)
    return [np.frombuffer(stored, np.uint8)]


def preproc(
    planes: Sequence[Array],
    output_shape: Sequence[int],
    dtype: str,
    layout: str | tuple[Sequence[int], str] = "contiguous",
    *,
    destination: Rectangle,
    input_format: str = "rgb",
    output_format: str = "rgb",
    source_roi: Rectangle | None = None,
    source_rois: Sequence[Roi] | None = None,
    interpolation: str = "bilinear",
    color_matrix: str = "bt601_full",
    offset: Sequence[float] = (0.0, 0.0, 0.0),
    multiplier: Sequence[float] = (1.0, 1.0, 1.0),
    quantization: tuple[float, int] | None = None,
    padding: Sequence[float] = (0, 0, 0),
    clip_destination: bool = False,
) -> bytes:
    """The physical output bytes. `layout` is "contiguous", "planar" or (tile, channels)."""
    frames = _full_resolution_frames(planes, input_format)
    *outer, height, width, _ = output_shape
    slots = math.prod(outer)

    if source_rois is None:
        roi = source_roi or (0, 0, frames.shape[2], frames.shape[1])
        crops = [(frame, roi, destination) for frame in frames]
    else:
        facts = filter_rois(
            source_rois, len(frames), slots, (width, height), destination, clip_destination
        )
        crops = [
            (frames[source_rois[i][0]], source_rois[i][1:5], placed)
            for i, placed in facts["accepted_rois"]
        ]

    fill = np.array(padding, F32)
    canvas = np.empty((slots, height, width, 3), F32)
    canvas[:] = fill
    for slot, (frame, roi, (x, y, w, h)) in enumerate(crops):
        rows = np.arange(max(y, 0), min(y + h, height))
        columns = np.arange(max(x, 0), min(x + w, width))
        if not (rows.size and columns.size):
            continue
        axes = (roi[3], h, rows - y), (roi[2], w, columns - x)
        if input_format in YUV_FORMATS:
            pixels = _resize_yuv(frame, roi, axes, interpolation, fill, color_matrix)
        else:
            pixels = _resize(frame, roi, axes, interpolation, fill)
        canvas[slot, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] = pixels

    values = _convert(canvas, dtype, np.array(offset, F32), np.array(multiplier, F32), quantization)
    values[len(crops) :] = 0  # after conversion: an unused slot is zero bits, not padding
    values = values[..., {"gray": [0], "rgb": [0, 1, 2], "bgr": [2, 1, 0]}[output_format]]

    if layout == "contiguous":
        return values.tobytes()
    if layout == "planar":
        return values.transpose(0, 3, 1, 2).tobytes()
    return mla_tiled_bytes(values, *layout)


def filter_rois(
    source_rois: Sequence[Roi],
    frames: int,
    capacity: int,
    canvas_size: Sequence[int],
    destination: Rectangle,
    clip_destination: bool = False,
) -> dict[str, Any]:
    """The facts published for an ROI list. `frames` counts the source images."""
    valid = []
    for index, (source_index, x, y, width, height, *own) in enumerate(source_rois):
        placed = own[0] if own and own[0] is not None else destination
        if (
            0 <= source_index < frames
            and all(1 <= extent <= 4096 for extent in (width, height))
            and all(-8192 <= origin <= 8192 for origin in (x, y))
            and (min(placed[2:]) > 0 if clip_destination else _is_inside(placed, canvas_size))
        ):
            valid.append((index, tuple(placed)))
    return {
        "accepted_rois": valid[:capacity],
        "requested_rois": len(source_rois),
        "dropped_invalid": len(source_rois) - len(valid),
        "dropped_overflow": len(valid[capacity:]),
    }


def box_footprint(roi_extent: int, destination_extent: int) -> int:
    """The most BoxAverage taps that any destination index takes on one axis."""
    _, count = _box_taps((roi_extent, destination_extent, np.arange(destination_extent)))
    return int(count.max())


def _is_inside(rectangle: Rectangle, size: Sequence[int]) -> bool:
    x, y, w, h = rectangle
    return 0 <= x < x + w <= size[0] and 0 <= y < y + h <= size[1]


def _h(x: ArrayLike) -> Array:
    return np.asarray(x, F32).astype(np.float16).astype(F32)


def _floor(x: Array) -> Array:
    return np.floor(x).astype(np.int64)


def _full_resolution_frames(planes: Sequence[Array], input_format: str) -> Array:
    """[frame, H, W, 3] holding R, G, B or Y, U, V, so that one sampler serves every format."""
    first, *chroma = (plane.reshape(-1, *plane.shape[-3:]) for plane in planes)
    if input_format in YUV_FORMATS:
        uv = np.concatenate(chroma, axis=-1).repeat(2, axis=2)
        if input_format != "nv16":
            uv = uv.repeat(2, axis=1)
        return np.concatenate([first, uv], axis=-1)
    # Gray expands before sampling because each channel has its own out-of-frame value.
    return first[..., {"gray": [0, 0, 0], "rgb": [0, 1, 2], "bgr": [2, 1, 0]}[input_format]]


def _positions(
    roi_extent: int, destination_extent: int, indices: Array
) -> tuple[Array, np.float32]:
    """s for each destination index, and the ratio r."""
    r = F32(roi_extent) / F32(destination_extent)
    return (indices.astype(F32) + 0.5) * r - 0.5, r


def _resize(
    frame: Array, roi: Rectangle, axes: tuple[Axis, Axis], interpolation: str, outside: Array | None
) -> Array:
    """Sampled values [h, w, 3]. Taps off the frame read `outside`, or the edge if it is None."""
    roi_x, roi_y, roi_w, roi_h = roi
    frame_h, frame_w, _ = frame.shape

    def read(rows: Array, columns: Array) -> Array:
        y = np.clip(rows, 0, roi_h - 1) + roi_y
        x = np.clip(columns, 0, roi_w - 1) + roi_x
        pixels = frame[np.clip(y, 0, frame_h - 1)][:, np.clip(x, 0, frame_w - 1)].astype(F32)
        if outside is not None:
            pixels[(y < 0) | (y >= frame_h)] = outside
            pixels[:, (x < 0) | (x >= frame_w)] = outside
        return pixels

    return _SAMPLERS[interpolation](read, *axes)


def _resize_yuv(
    frame: Array,
    roi: Rectangle,
    axes: tuple[Axis, Axis],
    interpolation: str,
    padding: Array,
    color_matrix: str,
) -> Array:
    pixels = _yuv_to_rgb(_resize(frame, roi, axes, interpolation, None), color_matrix)
    y = _floor(_positions(*axes[0])[0] + 0.5) + roi[1]
    x = _floor(_positions(*axes[1])[0] + 0.5) + roi[0]
    pixels[(y < 0) | (y >= frame.shape[0])] = padding
    pixels[:, (x < 0) | (x >= frame.shape[1])] = padding
    return pixels


def _identity(read: Read, y_axis: Axis, x_axis: Axis) -> Array:
    return read(y_axis[2], x_axis[2])


def _nearest(read: Read, y_axis: Axis, x_axis: Axis) -> Array:
    return read(_floor(_positions(*y_axis)[0]), _floor(_positions(*x_axis)[0]))


def _lerp(a: Array, b: Array, f: Array) -> Array:
    return _h(a + _h(_h(b - a) * f))


def _bilinear(read: Read, y_axis: Axis, x_axis: Axis) -> Array:
    sy, sx = _positions(*y_axis)[0], _positions(*x_axis)[0]
    y, x = _floor(sy), _floor(sx)
    fy = _h(sy - np.floor(sy))[:, None, None]
    fx = _h(sx - np.floor(sx))[None, :, None]
    top = _lerp(read(y, x), read(y, x + 1), fx)
    bottom = _lerp(read(y + 1, x), read(y + 1, x + 1), fx)
    return _lerp(top, bottom, fy)


def _cubic_taps(axis: Axis) -> Iterator[tuple[Array, Array]]:
    s, _ = _positions(*axis)
    for k in (-1, 0, 1, 2):
        tap = _floor(s) + k
        t = np.abs(s - tap.astype(F32))
        near = (1.25 * t - 2.25) * (t * t) + 1
        far = ((3.75 - 0.75 * t) * t - 6) * t + 3
        yield tap, np.where(t <= 1, near, np.where(t < 2, far, F32(0)))


def _bicubic(read: Read, y_axis: Axis, x_axis: Axis) -> Array:
    total = np.zeros((len(y_axis[2]), len(x_axis[2]), 3), F32)
    for y, wy in _cubic_taps(y_axis):
        for x, wx in _cubic_taps(x_axis):
            total += read(y, x) * (wx[None, :, None] * wy[:, None, None])
    return _h(np.clip(total, 0, 255))


def _box_taps(axis: Axis) -> tuple[Array, Array]:
    """The first tap and the tap count of every destination index, before clamping."""
    s, r = _positions(*axis)
    first = _floor((s + 0.5) - r / F32(2))
    end = np.ceil((s + 0.5) + r / F32(2)).astype(np.int64)
    return first, end - first


def _box_average(read: Read, y_axis: Axis, x_axis: Axis) -> Array:
    (y, rows), (x, columns) = _box_taps(y_axis), _box_taps(x_axis)
    total = np.zeros((len(y), len(x), 3), F32)  # small integers, so the order does not matter
    for j in range(rows.max()):
        for i in range(columns.max()):
            total += read(y + j, x + i) * np.outer(j < rows, i < columns)[..., None]
    return _h(total / np.outer(rows, columns).astype(F32)[..., None])


def _triangle(t: Array) -> Array:
    return np.maximum(1 - t, 0)


def _catmull_rom(t: Array) -> Array:
    near, far = (1.5 * t - 2.5) * t * t + 1, (((t - 5) * t + 8) * t - 4) * -0.5
    return np.where(t < 1, near, np.where(t < 2, far, 0))


def _filter_taps(
    curve: Callable[[Array], Array],
    radius: int,
    roi_extent: int,
    destination_extent: int,
    indices: Array,
) -> tuple[Array, Array]:
    """Each sample's taps, and their weights in 22-bit fixed point. This alone is float64."""
    r = roi_extent / destination_extent
    widening = max(r, 1.0)
    centres = ((indices + 0.5) * r)[:, None]
    first = np.maximum(np.trunc(centres - radius * widening + 0.5), 0).astype(np.int64)
    end = np.minimum(np.trunc(centres + radius * widening + 0.5), roi_extent).astype(np.int64)
    taps = first + np.arange((end - first).max())
    heights = curve(np.abs((taps - centres + 0.5) * (1 / widening))) * (taps < end)
    shares = heights / heights.cumsum(axis=1)[:, -1:] * 2**22  # cumsum adds in order; sum does not
    return np.minimum(taps, end - 1), np.trunc(shares + np.copysign(0.5, shares)).astype(np.int32)


def _filter_pass(pixels: Array, taps: Array, weights: Array) -> Array:
    """Along the first axis."""
    total = np.einsum("it,it...->i...", weights, pixels[taps], dtype=np.int32)
    return np.clip((total + 2**21) >> 22, 0, 255).astype(np.uint8)


def _antialias(
    curve: Callable[[Array], Array], radius: int, read: Read, y_axis: Axis, x_axis: Axis
) -> Array:
    (y, wy), (x, wx) = (_filter_taps(curve, radius, *axis) for axis in (y_axis, x_axis))
    top, left = y.min(), x.min()
    pixels = read(np.arange(top, y.max() + 1), np.arange(left, x.max() + 1)).astype(np.uint8)

    def down(pixels: Array) -> Array:
        return _filter_pass(pixels, y - top, wy)

    def across(pixels: Array) -> Array:
        return _filter_pass(pixels.swapaxes(0, 1), x - left, wx).swapaxes(0, 1)

    if y_axis[0] - y_axis[1] > max(0, 2 * (x_axis[0] - x_axis[1])):
        return across(down(pixels)).astype(F32)
    return down(across(pixels)).astype(F32)


_SAMPLERS: dict[str, Callable[[Read, Axis, Axis], Array]] = {
    "identity": _identity,
    "nearest": _nearest,
    "bilinear": _bilinear,
    "bicubic": _bicubic,
    "box_average": _box_average,
    "bilinear_antialias": functools.partial(_antialias, _triangle, 1),
    "bicubic_antialias": functools.partial(_antialias, _catmull_rom, 2),
}


def _yuv_to_rgb(samples: Array, color_matrix: str) -> Array:
    y0, ky, chroma = COLOR_MATRICES[color_matrix]
    y = np.trunc(samples[..., 0]).astype(np.int64)
    u = np.rint(samples[..., 1]).astype(np.int64) - 128
    v = np.rint(samples[..., 2]).astype(np.int64) - 128
    rgb = [(ky * (y - y0) + ku * u + kv * v + 32768) >> 16 for ku, kv in chroma]
    return np.clip(np.stack(rgb, axis=-1), 0, 255).astype(F32)


def _convert(
    x: Array, dtype: str, offset: Array, multiplier: Array, quantization: tuple[float, int] | None
) -> Array:
    """Output elements; BF16 comes back as uint16 bit patterns."""
    if dtype == "uint8":
        return np.trunc(x).astype(np.uint8)
    # Infinities and subnormals are defined results here, not accidents.
    with np.errstate(over="ignore", under="ignore"):
        if dtype == "int8":
            assert quantization
            scale, zero_point = quantization
            t = _h(_h(_h(x - _h(offset)) * _h(multiplier)) * _h(scale))
            return np.clip(np.rint(t) + F32(zero_point), -128, 127).astype(np.int8)
        affine = (x - offset) * multiplier
        if dtype == "bfloat16":
            return (affine.view(np.uint32) >> 16).astype("<u2")
        return affine.astype({"float16": "<f2", "float32": "<f4"}[dtype])
