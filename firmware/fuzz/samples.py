"""Valid requests for each operation, from which the seeds are made.

A request's ports may total 1 MiB. Some must exceed 256 KiB, or no worker wakes for them.
"""

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import replace

from box_decode_samples import box_decodes
from column_samples import reductions, scans
from feature_samples import features
from superpoint_samples import superpoints
from tracker_samples import trackers
from transform_samples import transforms
from value_histogram_samples import value_histograms

from evkernels.admission import Request
from evkernels.geometry import Rect
from evkernels.layouts import Contiguous, Layout, MlaCBlocked, MlaTiled, Planar, Strided
from evkernels.ops.argmax.contract import Argmax
from evkernels.ops.histogram.contract import Histogram
from evkernels.ops.preproc.parameters import (
    ColorMatrix,
    InputFormat,
    Interpolation,
    Preproc,
    Quantization,
    Roi,
)
from evkernels.ops.simor_depth.contract import SimorDepth, input_specs
from evkernels.spec import TensorSpec

_Size = tuple[int, int]  # width, height


def _histograms() -> Iterator[Request]:
    small = [(1, 1), (3, 63), (17, 130), (2, 1025), (1, 13_001), (1, 66_001)]
    large = [(1, 270_001), (3, 90_001), (17, 16_001)]
    for images, pixels in small + large:
        yield Request(Histogram(), (TensorSpec((images, 1, pixels, 1), "uint8"),))


_PLANES = {  # each plane's row divisor, column divisor and channels
    InputFormat.GRAY: [(1, 1, 1)],
    InputFormat.RGB: [(1, 1, 3)],
    InputFormat.BGR: [(1, 1, 3)],
    InputFormat.NV12: [(1, 1, 1), (2, 2, 2)],
    InputFormat.I420: [(1, 1, 1), (2, 2, 1), (2, 2, 1)],
    InputFormat.NV16: [(1, 1, 1), (1, 2, 2)],
}


def _planes(source: InputFormat, frames: int, size: _Size, gap: int) -> tuple[TensorSpec, ...]:
    specs = []
    for down, across, channels in _PLANES[source]:
        height, width = size[1] // down, size[0] // across
        pitch = width * channels + gap
        layout = Strided((height * pitch + gap, pitch, channels, 1))
        specs.append(TensorSpec((frames, height, width, channels), "uint8", layout))
    return tuple(specs)


def _output(choose: random.Random, slots: int, canvas: _Size, channels: int) -> TensorSpec:
    width, height = canvas
    dtype = choose.choice(["uint8", "int8", "bfloat16", "float16", "float32"])
    layouts: list[Layout] = [Contiguous(), Planar()]
    if not dtype.startswith("float"):
        tile = (choose.randint(1, height), choose.randint(1, width), channels)
        layouts += [MlaTiled(tile, "compact"), MlaTiled(tile, "pad_to_16")]
    return TensorSpec((slots, height, width, channels), dtype, choose.choice(layouts))


def _preproc(
    choose: random.Random,
    source: InputFormat,
    interpolation: Interpolation,
    before: _Size,
    after: _Size,
    frames: int,
) -> Request:
    """Leaves the output, the margins, clipping and whether it is an ROI list to chance."""
    margin = choose.choice([0, 1])
    gray = source is InputFormat.GRAY and choose.random() < 0.5
    op = Preproc(
        destination=Rect(margin, margin, *after),
        input_format=source,
        output_format="gray" if gray else choose.choice(["rgb", "bgr"]),
        interpolation=interpolation,
        color_matrix=choose.choice(list(ColorMatrix)),
    )
    slots = frames
    if choose.random() < 0.4:
        rois = [Roi(0, -3, -1, *before), Roi(frames - 1, 2, 1, *before)]
        op, slots = replace(op, source_rois=rois), len(rois) + 1
    canvas = (after[0] + 2 * margin, after[1] + margin)
    if choose.random() < 0.3:
        op = replace(op, destination=Rect(-1, -margin, *after), clip_destination=True)
        canvas = (max(after[0] - 2, 1), after[1])
    output = _output(choose, slots, canvas, 1 if gray else 3)
    if output.dtype != "uint8" and choose.random() < 0.7:
        op = replace(op, offset=(124, 116, 104), multiplier=(0.017, 0.018, 0.019))
    if output.dtype == "int8":
        op = replace(op, quantization=Quantization(multiplier=1, zero_point=-128))
    return Request(op, _planes(source, frames, before, choose.choice([0, 5])), (output,))


def _preprocs() -> Iterator[Request]:
    choose = random.Random(0)
    resizes = [((6, 4), (9, 5)), ((140, 8), (70, 4)), ((150, 6), (50, 2)), ((270, 10), (41, 3))]
    resizes += [((16, 32), (2, 4))]  # the largest box
    for source, interpolation, (before, after) in itertools.product(
        InputFormat, Interpolation, resizes
    ):
        resized = before if interpolation is Interpolation.IDENTITY else after
        yield _preproc(choose, source, interpolation, before, resized, choose.randint(1, 2))
    for source in (InputFormat.RGB, InputFormat.I420):
        yield _preproc(choose, source, Interpolation.BICUBIC, (4096, 2), (2000, 1), 1)
        for before, after in (((4096, 2), (2000, 1)), ((900, 70), (40, 2)), ((6, 900), (9, 3))):
            yield _preproc(choose, source, Interpolation.BICUBIC_ANTIALIAS, before, after, 1)
    large = {InputFormat.GRAY: 1000, InputFormat.RGB: 340, InputFormat.NV12: 1000}
    for (source, width), frames in itertools.product(large.items(), (1, 2, 17)):
        size = (width, 272 // frames)
        for interpolation in (Interpolation.BILINEAR, Interpolation.BILINEAR_ANTIALIAS):
            yield _preproc(choose, source, interpolation, size, (21, 5), frames)


def _argmaxes() -> Iterator[Request]:
    shape = (2, 3, 5, 37)
    specs = [TensorSpec((270, 300), "float32"), TensorSpec((9, 30_001), "uint8")]
    specs += [TensorSpec((5, 19), "float32", Strided((8, 44))), TensorSpec((3, 0, 2), "int8")]
    layouts: list[Layout] = [Contiguous(), MlaCBlocked((2, 4, 35)), MlaTiled((2, 3, 20))]
    layouts += [MlaTiled((1, 9, 2, 2), "pad_to_16", axes=(0, 3, 1, 2))]
    specs += [TensorSpec(shape, dtype, one) for dtype in ("int8", "bfloat16") for one in layouts]
    for spec in specs:
        for axis, extent in enumerate(spec.shape):
            if extent:
                yield Request(Argmax(axis=axis), (spec,))


def _depth_frames() -> Iterator[Request]:
    for height, width in ((8, 8), (10, 30), (8, 2048), (1536, 8), (100, 166)):
        yield Request(SimorDepth(), input_specs(height, width))


# The noise's mask and flip, for operations that reject most noise. This makes bf and f about 22700.
FIXED_NOISE = {"simor_depth": (0xFF, 0xC9)}

SAMPLES: tuple[Callable[[], Iterator[Request]], ...] = (
    _histograms,
    _preprocs,
    transforms,
    _argmaxes,
    value_histograms,
    scans,
    reductions,
    trackers,
    _depth_frames,
    superpoints,
    features,
    box_decodes,
)
