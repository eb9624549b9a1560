"""Histogram, Fast, FastBrief and Tracker as the vendor's nodes for gray images."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from evkernels.ops.features.descriptor import FeaturesDesc
from evkernels.ops.histogram.contract import HistogramDesc
from evkernels.ops.tracker.contract import MAX_ERROR, TrackerDesc
from evrun.errors import DeviceFault
from evrun.neat_process.call import Array, Call, output, refusal, source, tensor, view

_MOST_IMAGES, _MAX_SIDE = 64, 4096
_MOST_CELLS = 64  # the vendor's scratch has room for so many, and its nodes do not check
_SEVERAL_TENSORS = (
    "application/vnd.simaai.tensor, representation=(string)tensor-set, storage=(string)tensorbuffer"
)


def histogram(desc: HistogramDesc) -> Call:
    # The descriptor has no sides, and any with this product give the same counts.
    least = max(1, math.ceil(desc.pixels / _MAX_SIDE))
    widths = [w for w in range(least, min(desc.pixels, _MAX_SIDE) + 1) if not desc.pixels % w]
    if not widths:
        rule = f"an image's sides must be in 1..{_MAX_SIDE}"
        raise refusal("inputs[0].shape", rule, f"{desc.pixels} pixels")
    width = max(widths, key=lambda w: (math.gcd(w, 64), -abs(w * w - desc.pixels)))
    shape = desc.images, desc.pixels // width, width

    def scatter(data: Sequence[bytes]) -> None:
        counts = view(desc.counts, np.int32, (desc.images, 256))
        counts[...] = output(data, 0, np.int32, counts.shape)

    return Call(
        "feature_histogram",
        "FeatureHistogramOptions",
        _sizes(shape),
        _source(shape, "input_image"),
        [_image(shape, "input_image")],
        lambda: [view(desc.image, np.uint8, shape)],
        scatter,
    )


def corners(desc: FeaturesDesc) -> Call:
    if not desc.grid_columns:
        rule = "corners need a grid, such as grid_columns=8, grid_rows=6"
        raise refusal("grid_columns", rule, None)
    if desc.grid_columns * desc.grid_rows > _MOST_CELLS:
        rule = f"a grid may have {_MOST_CELLS} cells"
        raise refusal("grid_columns", rule, f"{desc.grid_columns} by {desc.grid_rows}")
    shape, slots = (desc.images, desc.height, desc.width), (desc.images, desc.capacity)

    def scatter(data: Sequence[bytes]) -> None:
        packed = output(data, 0, np.int32, (desc.images, 1 + 3 * desc.capacity))
        count = packed[:, :1]
        if count.min() < 0 or count.max() > desc.capacity:
            raise DeviceFault(f"pyneat's count of corners must be in 0..{desc.capacity}")
        # The vendor leaves old bytes in the other slots, which may be another client's.
        is_filled = (np.arange(desc.capacity) < count)[..., None]
        found = packed[:, 1:].reshape(*slots, 3) * is_filled
        results = [(desc.features, np.hstack([count, found.reshape(desc.images, -1)]))]
        results += [
            (desc.points, found[..., :2]),
            (desc.scores, found[..., 2]),
            (desc.count, count),
        ]
        if desc.descriptors.size:
            results.append((desc.descriptors, output(data, 1, np.int32, (*slots, 8)) * is_filled))
        for span, values in results:
            if span.size:
                view(span, np.int32, values.shape)[...] = values

    is_brief = bool(desc.descriptors.size)
    return Call(
        "track_descriptor" if is_brief else "grider_fast",
        "TrackDescriptorOptions" if is_brief else "GriderFastOptions",
        {
            **_sizes(shape),
            "threshold": desc.threshold,
            "max_features": desc.capacity,
            "grid_x": desc.grid_columns,
            "grid_y": desc.grid_rows,
            "min_px_dist": desc.minimum_distance,
        },
        _source(shape, "input_image"),
        [_image(shape, "input_image")],
        lambda: [view(desc.image, np.uint8, shape)],
        scatter,
    )


def tracker(desc: TrackerDesc) -> Call:
    if desc.has_float_seeds:
        raise refusal("inputs[2].dtype", "Tracker's points must be int32", "float32")
    if desc.has_prior_status:
        raise refusal("status", "Tracker takes no prior status", "one")
    for field, value, default in (  # Neat 0.4 has none of them
        ("error_threshold", desc.error_threshold, MAX_ERROR),
        ("min_eig_threshold", desc.min_eig_threshold, 0),
        ("require_convergence", bool(desc.requires_convergence), False),
        ("publish_error", bool(desc.has_errors), False),
    ):
        if value != default:
            raise refusal(field, "it must have its default", value)
    shape, slots = (desc.images, desc.height, desc.width), (desc.images, desc.capacity)

    def is_used() -> Array:
        return (np.arange(desc.capacity) < view(desc.count, np.int32, (desc.images, 1)))[..., None]

    def gather() -> list[Array]:
        seeds = np.where(is_used(), view(desc.seeds, np.int32, (*slots, 2)), np.int32(-1))
        return [view(desc.previous, np.uint8, shape), view(desc.current, np.uint8, shape), seeds]

    def scatter(data: Sequence[bytes]) -> None:
        is_tracked = (output(data, 1, np.int32, (*slots, 1)) != 0) & is_used()
        seeds = view(desc.seeds, np.int32, (*slots, 2)) * is_used()
        points = np.where(is_tracked, output(data, 0, np.float32, seeds.shape), seeds)
        view(desc.points, np.float32, seeds.shape)[...] = points
        view(desc.status, np.int32, (*slots, 1))[...] = is_tracked

    return Call(
        "track_klt",
        "TrackKLTOptions",
        {
            **_sizes(shape),
            "num_points": desc.capacity,
            "win_half": desc.window_half,
            "max_iters": desc.max_iterations,
            "max_level": desc.pyramid_levels,
            "detect_new_features": 0,
        },
        _source(shape, "prev_image") | {"caps_override": _SEVERAL_TENSORS},
        [
            _image(shape, "prev_image"),
            _image(shape, "cur_image", 1),
            tensor(
                "int32", (*slots, 2), _route("input_points", 2), layout="pyneat.TensorLayout.HW"
            ),
        ],
        gather,
        scatter,
    )


def _sizes(shape: tuple[int, int, int]) -> dict[str, int]:
    if not 1 <= shape[0] <= _MOST_IMAGES:
        raise refusal("inputs[0].shape", f"a job has 1 to {_MOST_IMAGES} images", shape[0])
    return dict(zip(("batch_size", "height", "width"), shape, strict=True))


def _source(shape: tuple[int, int, int], name: str) -> dict[str, Any]:
    images, height, width = shape
    options = source("Tensor", "UINT8", width, height, 1)
    return options | {"max_height": images * height, "buffer_name": name}


def _image(shape: Sequence[int], name: str, place: int = 0) -> dict[str, Any]:
    axes = {"axis_semantics": [f"pyneat.TensorAxisSemantic.{axis}" for axis in "NHW"]}
    return tensor("uint8", shape, axes | _route(name, place), layout="pyneat.TensorLayout.HW")


def _route(name: str, place: int) -> dict[str, Any]:
    names = dict.fromkeys(("name", "backend_name", "segment_name"), name)
    places = ("logical_index", "physical_index", "route_slot", "backend_output_index")
    fields = names | dict.fromkeys(places, place) | {"memory_index": 0}
    return {f"route.{field}": value for field, value in fields.items()}
