"""The four visual nodes. Each checks its options and seeds, and gives what computes a result."""

import numpy as np

from reference import features, histogram, tracker

from ._enums import PayloadType, TensorDType, TensorLayout
from ._errors import ERROR_INPUT_SHAPE, modelled, neat_error, require
from ._tensor import tensor_of, values_of

JUNK = 0x5A5A5A5A
_ANY = 2**31
_RANGES = {
    "batch_size": (1, 64),
    "debug": (0, 2),
    "threshold": (0, 255),
    "fast_threshold": (0, 255),
    "descriptor_words": (8, 8),
    "win_half": (1, 15),
    "max_level": (0, 4),
    **dict.fromkeys(("num_buffers", "min_px_dist"), (0, _ANY)),
    **dict.fromkeys(("max_features", "grid_x", "grid_y", "num_points", "max_iters"), (1, _ANY)),
}


def feature_histogram(options, source, seeds):
    _check(options, source, seeds, sides=(1, 4096))
    return lambda tensors: [_output(histogram.counts_of(_images(tensors[0])), options.output_name)]


def grider_fast(options, source, seeds):
    _check(options, source, seeds, sides=(7, 4096), scratch_words=3)
    return lambda tensors: _features(options, tensors, [options.output_name])


def track_descriptor(options, source, seeds):
    _check(options, source, seeds, sides=(31, 2048), scratch_words=11)
    names = [options.features_output_name, options.descriptors_output_name]
    return lambda tensors: _features(options, tensors, names)


def track_klt(options, source, seeds):
    _check(options, source, seeds, sides=(7, 4096), scratch_words=3)

    def compute(tensors):
        points, status = tracker.tracker(
            _images(tensors[0]),
            _images(tensors[1]),
            values_of(tensors[2]),
            np.full((options.batch_size, 1), options.num_points),
            window_half=options.win_half,
            max_iterations=options.max_iters,
            pyramid_levels=options.max_level,
        )
        return [
            _output(points, options.output_points_name),
            _output(status[..., None], options.output_status_name),
        ]

    return compute


def _check(options, source, seeds, sides, scratch_words=0):
    values = options._values
    for name, (low, high) in (_RANGES | {"width": sides, "height": sides}).items():
        require(low <= values.get(name, low) <= high, f"{name} is not in range", RuntimeError)
    ports = [values[name] for name in values if name.endswith("_name") and name != "element_name"]
    require(all(ports) and len(set(ports)) == len(ports), "ports need names", RuntimeError)
    scratch = 256 * options.batch_size * (1 + values.get("max_features", 0) * scratch_words)
    require(scratch < 2**32, "the scratch is too large for the EV74", RuntimeError)

    image = TensorDType.UInt8, [options.batch_size, options.height, options.width]
    if "num_points" in values:
        names = [options.prev_image_name, options.cur_image_name, options.input_points_name]
        specs = [image, image, (TensorDType.Int32, [options.batch_size, options.num_points, 2])]
    else:
        names, specs = [options.input_name], [image]
    if [(seed.dtype, seed.shape) for seed in seeds] != specs:
        raise neat_error(ERROR_INPUT_SHAPE, f"the node takes {specs}")
    # Only the set-up in the vendor's own examples is known to work.
    modelled(source.payload_type is PayloadType.Tensor, "a payload_type other than Tensor")
    modelled(source.buffer_name == names[0], f"a buffer_name other than {names[0]!r}")
    modelled(all(seed.layout is TensorLayout.HW for seed in seeds), "a layout other than HW")
    routes = [(seed.route.name, seed.route.segment_name) for seed in seeds]
    named = routes in ([("", "")], [(name, name) for name in names])
    modelled(named, f"routes whose name and segment_name are not {names}")


def _images(tensor):
    return values_of(tensor)[..., None]


def _output(array, name):
    return tensor_of(array, layout=TensorLayout.HW, name=name)


def _features(options, tensors, names):
    packed, *bits = features.features(
        _images(tensors[0]),
        options.max_features,
        describes=len(names) == 2,
        threshold=options.threshold,
        encoding="packed",
        grid_columns=options.grid_x,
        grid_rows=options.grid_y,
        minimum_distance=options.min_px_dist,
    )
    for image, count in enumerate(packed[:, 0]):
        packed[image, 1 + 3 * count :] = JUNK
        for words in bits:
            words[image, count:] = JUNK
    return [_output(array, name) for array, name in zip([packed, *bits], names, strict=True)]
