"""For each operation, the requests and the data that should take longest."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import evrun
from bench.tracker import unsettled_inputs
from evkernels.admission import Request
from evkernels.ops.simor_depth import contract as simor_depth
from evrun import MlaCBlocked, MlaTiled, Strided, Tensor, TensorSpec, ops
from tests.support.box_heads import box_op, head_shapes
from tests.support.images import noise


def hard_requests() -> Iterator[tuple[str, Request]]:
    for shape in ((2048, 2048, 1), (20_000, 1, 1, 1), (2000, 1, 1024, 1), (64, 256, 256, 1)):
        yield f"Histogram {shape}", Request(ops.Histogram(), (TensorSpec(shape, "uint8"),))
    for interpolation in ops.Interpolation:
        shrink = {"identity": 1, "box_average": 6.9}.get(interpolation, 7.7)
        for batch, width, height in ((1, 512, 512), (500, 1, 1), (10, 1, 512), (50, 512, 1)):
            source = (batch, round(height * shrink), round(width * shrink), 3)
            for dtype in ("int8", "bfloat16", "float16"):
                op = ops.Preproc(
                    destination=evrun.Rect(0, 0, width, height),
                    interpolation=interpolation,
                    multiplier=(0.01,) * 3,
                    quantization=ops.Quantization(multiplier=50) if dtype == "int8" else None,
                )
                tiles = (MlaTiled((1, 1, 3), "pad_to_16"),) if dtype != "float16" else ()
                output = TensorSpec((batch, height, width, 3), dtype, *tiles)
                name = f"{interpolation} to {output}"
                yield name, Request(op, (TensorSpec(source, "uint8"),), (output,))
    subnormal = ops.Preproc(destination=evrun.Rect(0, 0, 512, 512), multiplier=(1e-42,) * 3)
    source_spec, output = (TensorSpec((512, 512, 3), dtype) for dtype in ("uint8", "float32"))
    yield "Preproc to subnormals", Request(subnormal, (source_spec,), (output,))
    yield from _steep_filters()
    yield from _transforms()
    yield from _argmaxes()
    yield from _columns()
    yield from _value_histograms()
    yield from _trackers()
    yield from _superpoints()
    for size in ((360, 640), (1536, 8), (8, 8)):
        yield f"SimorDepth {size}", Request(ops.SimorDepth(), simor_depth.input_specs(*size))
    yield from _features()
    yield from _box_decodes()


def _transforms() -> Iterator[tuple[str, Request]]:
    """Subnormal products, a block or a row for each element, and strides that miss the caches."""
    quant = ops.QuantTess(multiplier=1e-38, rounding="toward_negative")
    dequant = ops.DetessDequant(scale=1e-42)
    for shape, tiles in (
        ((200, 200, 3), MlaTiled((1, 1, 1), "pad_to_16")),
        ((20_000, 2, 1, 1), MlaTiled((1,))),
        ((10, 4000, 1, 1), MlaTiled((4000, 1, 1), "pad_to_16")),
        ((1024, 1024), MlaTiled((1024, 1024), axes=(1, 0))),
    ):
        linear, tiled = TensorSpec(shape, "float32"), TensorSpec(shape, "int8", tiles)
        yield f"QuantTess to {tiled}", Request(quant, (linear,), (tiled,))
        yield f"DetessDequant of {tiled}", Request(dequant, (tiled,), (linear,))
    for spec in (
        TensorSpec((500, 500), "float32", Strided((32_064, 64))),
        TensorSpec((5000, 2, 2, 2, 2, 2), "bfloat16", Strided((2000, 500, 120, 30, 8, 2))),
    ):
        yield f"Cast of {spec}", Request(ops.Cast(), (spec,))


def _columns() -> Iterator[tuple[str, Request]]:
    """Packed rows, and rows that each miss the caches."""
    for dtype, op in (
        ("uint32", ops.Scan()),
        ("float32", ops.Reduce(kind="sum")),
        ("float32", ops.Reduce(kind="extent")),
    ):
        for spec in (TensorSpec((10**6,), dtype), TensorSpec((10_000,), dtype, Strided((4160,)))):
            yield f"{op} of {spec}", Request(op, (spec,))


def _argmaxes() -> Iterator[tuple[str, Request]]:
    """Tiny patches, short axes, and strides that miss the caches on either side."""
    for spec in (
        TensorSpec((500_000, 2), "float32"),
        TensorSpec((1000, 1000, 1), "float32", Strided((4, 4096, 4))),
        TensorSpec((1024, 1024, 2), "uint8", Strided((2, 2048, 1))),
        TensorSpec((500, 500), "float32", Strided((32_064, 64))),
        TensorSpec((5000, 2, 2, 2, 2, 2), "bfloat16", Strided((2000, 500, 120, 30, 8, 2))),
        TensorSpec((200, 200, 3), "bfloat16", MlaTiled((1, 1, 1), "pad_to_16")),
        TensorSpec((50_000, 2, 1, 1), "bfloat16", MlaTiled((1,))),
        TensorSpec((100, 100, 17), "bfloat16", MlaCBlocked((1, 1, 17))),
    ):
        for axis in (0, -1):
            yield f"Argmax over axis {axis} of {spec}", Request(ops.Argmax(axis=axis), (spec,))


def _value_histograms() -> Iterator[tuple[str, Request]]:
    """Subnormal and crowded edges, long division, and counters that miss the caches."""
    crowded = [n * 2.0**-149 for n in range(254)] + [1, 1e30, 1e38]
    for dtype, rows, op in (
        ("float32", 10**6, ops.ValueHistogram(bins=256, domain="auto")),
        ("float32", 10**6, ops.ValueHistogram(edges=crowded)),
        ("uint32", 10**6, ops.ValueHistogram(edges=range(0, 2**32, 2**24))),
        ("uint32", 10**6, ops.ValueHistogram(bins=4_000_000, domain="auto")),
        ("int32", 1, ops.ValueHistogram(bins=65_536, domain="auto")),
    ):
        name = f"ValueHistogram of {rows} {dtype} in {op.bins or 'irregular'} bins"
        yield name, Request(op, (TensorSpec((rows,), dtype),))


def _trackers() -> Iterator[tuple[str, Request]]:
    """Windows that cross both edges, windows that miss the caches, and little but pyramids."""
    for shape, capacity, half, iterations, levels in (
        ((1, 4096, 7), 20, 15, 1000, 0),
        ((1, 4096, 7), 100, 7, 100, 0),
        ((1, 4096, 4096), 10_000, 1, 1, 0),
        ((1, 4096, 7), 100, 4, 300, 0),
        ((1, 4096, 7), 2000, 1, 30, 0),
        ((1, 4096, 4096), 10_000, 7, 1, 0),
        ((1, 4096, 4096), 1, 1, 1, 4),
        ((5000, 7, 7), 1, 1, 1, 4),
    ):
        op = ops.Tracker(window_half=half, max_iterations=iterations, pyramid_levels=levels)
        image, count = TensorSpec((*shape, 1), "uint8"), TensorSpec((shape[0], 1), "int32")
        seeds = TensorSpec((shape[0], capacity, 2), "int32")
        yield f"{op} of {capacity} points in {image}", Request(op, (image, image, seeds, count))


def _superpoints() -> Iterator[tuple[str, Request]]:
    """Ties everywhere, wide windows and borders, subnormal products, and a tile for each value."""
    heads = (ops.Head("logits", scale=1e-42), ops.Head("descriptors", scale=1e-22))
    for profile, (grid, depth, tiles, capacity, radius, border) in itertools.product(
        ("lightglue_v1", "magicleap_demo_v1"),
        (
            ((60, 80), 256, (), 600, 4, 4),
            ((60, 80), 1, (), 1, 32, 0),
            ((512, 1), 1, (), 1, 32, 0),
            ((100, 100), 1, (), 1, 0, 400),
            ((100, 100), 1, (), 1, 1, 400),
            ((20, 20), 4096, (), 200, 0, 0),
            ((30, 30), 64, (MlaTiled((1, 1, 1), "pad_to_16"),), 2000, 0, 0),
            ((1, 1), 256, (), 65_536, 0, 4),
        ),
    ):
        rules = {"capacity": capacity, "nms_radius": radius, "border": border}
        op = ops.SuperPoint(profile=profile, heads=heads, threshold=0, **rules)
        inputs = tuple(TensorSpec((*grid, channels), "int8", *tiles) for channels in (65, depth))
        yield f"SuperPoint, {profile}, {rules} of {inputs[1]}", Request(op, inputs)


def hard_inputs(request: Request) -> list[Tensor]:
    data = [noise(spec.nbytes) for spec in request.inputs]
    if isinstance(request.operation, ops.Tracker):
        data = unsettled_inputs(request.inputs[0].shape, request.inputs[2].shape)
    if isinstance(request.operation, ops.SimorDepth):  # this makes every result subnormal
        data[-2:] = [np.array(values, np.float32) for values in ([1e-37], [0.9, 0.3, 0.3])]
    return [Tensor(spec, array) for spec, array in zip(request.inputs, data, strict=True)]


def _features() -> Iterator[tuple[str, Request]]:
    """Crowded corners, a cell for each slot, the shortest distance, and the smallest images."""
    for kind, shape, capacity, cells in (
        (ops.Fast, (1024, 1024), 1, 1),
        (ops.Fast, (600, 600), 65_536, 256),
        (ops.Fast, (2000, 7, 7), 1, 1),
        (ops.Fast, (20, 7, 7), 65_536, 256),
        (ops.FastBrief, (600, 600), 65_536, 1),
    ):
        op = kind(
            capacity=capacity, threshold=0, grid_columns=cells, grid_rows=cells, minimum_distance=2
        )
        yield f"{op} of {shape}", Request(op, (TensorSpec((*shape, 1), "uint8"),))


def _box_decodes() -> Iterator[tuple[str, Request]]:
    """Every anchor is a candidate, and none is suppressed. Subnormal values in the least tiles."""
    least, many = MlaTiled((1, 1, 1)), {"max_detections": 8000, "num_classes": 1}
    for profile, side, scale, tiles, given in (
        ("yolo_dfl_v1", 30, 1e-41, [least], {"detection_threshold": 0.25, "num_classes": 80}),
        ("yolo_dfl_v1", 30, 1e-41, [], {"num_classes": 336, "max_detections": 1}),
        ("yolo_export_v1", 30, 1e-41, [], {"num_classes": 336, "model_input_size": (1, 1)}),
        ("ssd300", 1, 1e-41, [least], {"num_classes": 21}),
        ("centernet_v1", 56, 1e-41, [least], {"num_classes": 1}),
        ("yolo_dfl_v1", 50, 0.03, [], many),
        ("rcnn_proposals_v1", 20, 0.002, [], many),
        ("yolo_dfl_v1", 4, 0.03, [], {"task": "segmentation", "max_detections": 48}),
    ):
        op = box_op(profile, **{"detection_threshold": 0, "nms_iou_threshold": 1} | given)
        shapes = head_shapes(op, [(side, side)] * 5)
        # Only the last level shows that the scores are logits, so all the others are read twice.
        heads = [
            ops.Head(role, n, 0.03 if n == shapes[-1][1] > 0 else scale) for role, n, _ in shapes
        ]
        op = replace(op, heads=heads)
        inputs = tuple(TensorSpec(shape, "int8", *tiles) for _, _, shape in shapes)
        yield f"BoxDecode {profile} with {given}", Request(op, inputs)


def _steep_filters() -> Iterator[tuple[str, Request]]:
    """Many taps, in either order of the passes, with and without room in the ring."""
    resizes = [
        ((1, 2048, 2048), (224, 224)),
        ((1, 2048, 2048), (1, 1)),
        ((1, 1024, 4096), (3000, 8)),
        ((1, 2048, 1024), (1024, 8)),
        ((1, 16, 16), (1024, 1024)),
        ((50, 4096, 1), (1, 1)),
        ((50, 1, 4096), (1, 1)),
    ]
    filters = ("bilinear_antialias", "bicubic_antialias")
    for interpolation, (source, (width, height)) in itertools.product(filters, resizes):
        batch, rows, columns = source
        output = TensorSpec((batch, height, width, 3), "float16")
        op = ops.Preproc(destination=evrun.Rect(0, 0, width, height), interpolation=interpolation)
        name = f"{interpolation}, {columns}x{rows} to {output}"
        yield name, Request(op, (TensorSpec((*source, 3), "uint8"),), (output,))
        if rows > 1 and columns > 1:
            chroma = TensorSpec((batch, rows // 2, columns // 2, 1), "uint8")
            planes = (TensorSpec((*source, 1), "uint8"), chroma, chroma)
            yield f"I420 {name}", Request(replace(op, input_format="i420"), planes, (output,))
