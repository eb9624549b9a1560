"""Preproc's cases."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import Any

from evkernels.geometry import Rect
from evkernels.layouts import Contiguous, Layout, MlaTiled, Planar
from evkernels.ops.preproc.parameters import (
    ColorMatrix,
    InputFormat,
    Interpolation,
    Quantization,
    Roi,
)
from evkernels.ops.preproc.planes import is_yuv
from evrun.qualify.case import Case, case
from evrun.qualify.cases.preproc_steps import resize
from evrun.qualify.patterns import noise_of

_TILED_DTYPES = ("uint8", "int8", "bfloat16")
_DTYPES = (*_TILED_DTYPES, "float16", "float32")
_RESIZING = [kind for kind in Interpolation if kind is not Interpolation.IDENTITY]
_INSET = Rect(3, 2, 47, 17)
_TILES = MlaTiled((8, 16, 3))


def cases() -> Iterator[Case]:
    for group in (_formats, _ratios, _outputs, _values, _rois, _storage, _reuse, _workloads):
        yield from group()


def _formats() -> Iterator[Case]:
    for input_format, interpolation in product(InputFormat, Interpolation):
        crop = Rect(5, 3, 47, 17) if interpolation is Interpolation.IDENTITY else None
        # float32 keeps a sample's fraction, where uint8 would hide most rounding errors.
        step = resize(
            dtype="float32",
            input_format=input_format,
            interpolation=interpolation,
            source_roi=crop,
            destination=_INSET,
        )
        yield case(f"formats/{input_format}-{interpolation}", step)
    for input_format in InputFormat:
        step = resize(input_format=input_format, output_format="bgr", destination=_INSET)
        yield case(f"formats/{input_format}-to-bgr", step)
    for input_format, matrix in product(filter(is_yuv, InputFormat), ColorMatrix):
        step = resize(input_format=input_format, color_matrix=matrix)
        yield case(f"colors/{input_format}-{matrix}", step)


def _ratios() -> Iterator[Case]:
    sources = {"half": (106, 42), "third": (159, 63), "enlarged": (14, 6), "tall": (60, 130)}
    for interpolation in _RESIZING:
        sample = partial(resize, dtype="float16", interpolation=interpolation)
        for name, source in sources.items():
            yield case(f"ratios/{interpolation}-{name}", sample(source))
        clipped = sample(destination=Rect(-9, -4, 71, 23), clip_destination=True)
        yield case(f"ratios/{interpolation}-clipped", clipped)
    yield case("ratios/one-pixel", resize((1, 1)))
    yield case("ratios/widest", resize((4096, 2), (4095, 3)))
    yield case("ratios/to-one-pixel", resize((640, 48), (1, 1), interpolation="bicubic_antialias"))


def _outputs() -> Iterator[Case]:
    for dtype, (pixels, channels) in product(_DTYPES, (("rgb", 3), ("gray", 1))):
        layouts: dict[str, Layout] = {"contiguous": Contiguous(), "planar": Planar()}
        if dtype in _TILED_DTYPES:
            layouts |= {
                kind: MlaTiled((5, 14, channels), kind) for kind in ("compact", "pad_to_16")
            }
        store = partial(resize, input_format=pixels, output_format=pixels, destination=_INSET)
        for name, layout in layouts.items():
            yield case(f"outputs/{pixels}-{dtype}-{name}", store(dtype=dtype, layout=layout))


def _values() -> Iterator[Case]:
    for interpolation in ("bicubic", "bicubic_antialias"):
        step = resize((14, 6), interpolation=interpolation, pattern=noise_of(0, 255))
        yield case(f"values/{interpolation}-overshoot", step)
    scaled = partial(resize, offset=(0, 0, 0))
    for name, multiplier in (("ties", 0.5), ("saturation", 3.0)):
        step = resize(
            (53, 21),
            dtype="int8",
            offset=(128, 127, 0),
            multiplier=(1, -1, 1),
            quantization=Quantization(multiplier=multiplier, zero_point=5),
        )
        yield case(f"values/int8-{name}", step)
    yield case("values/float16-overflow", scaled(dtype="float16", multiplier=(300, -300, 257)))
    for dtype, tiny in (("float16", 2**-24), ("bfloat16", 2**-133), ("float32", 2**-140)):
        step = scaled(dtype=dtype, multiplier=(tiny, -tiny, 3 * tiny))
        yield case(f"values/{dtype}-subnormals", step)


def _rois() -> Iterator[Case]:
    inside, overhanging = Roi(1, 7, 5, 61, 27), Roi(0, -11, 20, 70, 30, _INSET)
    outside, no_frame, no_width = Roi(1, 200, -90, 9, 9), Roi(2, 0, 0, 8, 8), Roi(0, 0, 0, 0, 8)
    mixed = [inside, no_frame, overhanging, no_width, outside]
    crop = partial(resize, frames=(2,), slots=(4,), source_rois=mixed)
    for input_format in InputFormat:
        yield case(f"rois/{input_format}", crop(input_format=input_format))
    for interpolation in _RESIZING:
        yield case(f"rois/{interpolation}", crop(dtype="float16", interpolation=interpolation))
    unscaled = [Roi(1, -4, 30, 53, 21)]
    yield case("rois/identity", crop(interpolation="identity", source_rois=unscaled))
    yield case("rois/tiled", crop(dtype="int8", layout=_TILES))
    yield case("rois/empty", crop(dtype="bfloat16", source_rois=[]))
    yield case("rois/overflow", crop(slots=(2,)))
    clipped = [inside, Roi(0, 3, 3, 40, 30, Rect(-20, 9, 90, 40))]
    yield case("rois/clipped", crop(source_rois=clipped, clip_destination=True))
    fifty = [Roi(index % 2, index, index // 3, 20 + index, 11) for index in range(50)]
    yield case("rois/fifty", crop(canvas=(17, 9), slots=(5, 10), source_rois=fifty))
    yield case("rois/odd-chroma", resize(input_format="nv12", source_roi=Rect(5, 3, 71, 29)))


def _storage() -> Iterator[Case]:
    for input_format in InputFormat:
        step = resize(input_format=input_format, frames=(2, 2), gaps=(13, 29))
        yield case(f"pitches/{input_format}", step)
    for frames in ((), (3,), (2, 3), (2, 1, 3)):
        yield case(f"ranks/{len(frames) + 3}", resize(input_format="i420", frames=frames))
    for width in (1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129):
        source, canvas = (2 * width + 6, 6), (width, 3)
        yield case(f"tails/rgb-{width}", resize(source, canvas))
        step = resize(source, canvas, "bfloat16", Planar(), input_format="nv12")
        yield case(f"tails/nv12-{width}", step)
    for dtype, shift in (("uint8", 1), ("float16", 2), ("float32", 4)):
        step = resize(dtype=dtype, input_format="nv12")
        yield case(f"alignment/{dtype}", step, input_shift=3, output_shift=shift)
    yield case("alignment/tiled", resize(layout=_TILES), input_shift=1, output_shift=16)


def _reuse() -> Iterator[Case]:
    large = resize((320, 200), (161, 99), "float32")
    yield case("reuse/large-to-small", large, resize(), resize((2, 2), (1, 1)), large)
    padded = resize(dtype="int8", layout=MlaTiled((8, 16, 3), "pad_to_16"))
    yield case("reuse/floats-to-tiles", large, padded, resize(layout=_TILES))
    rois = [Roi(0, 9 * index, index, 40, 30) for index in range(4)]
    fewer = (resize(slots=(4,), source_rois=rois[4 - count :]) for count in (4, 1, 0))
    yield case("reuse/fewer-rois", *fewer)


def _workloads() -> Iterator[Case]:
    letterbox: dict[str, Any] = {"destination": Rect(0, 140, 640, 360), "input_format": "nv12"}
    crops = [Roi(0, 131 * index, 37 * index, 150 + 11 * index, 300) for index in range(8)]
    steps = {
        "1080p-nv12-to-640-int8": resize(
            (1920, 1080), (640, 640), "int8", MlaTiled((32, 32, 3)), **letterbox
        ),
        "720p-nv12-to-640-fp32": resize((1280, 720), (640, 640), "float32", Planar(), **letterbox),
        "vga-to-224-antialias": resize(
            (640, 480),
            (224, 224),
            "float32",
            Planar(),
            interpolation="bilinear_antialias",
            destination=Rect(-58, -16, 341, 256),
            clip_destination=True,
        ),
        "720p-to-8-crops": resize(
            (1280, 720), (64, 128), "bfloat16", slots=(8,), source_rois=crops
        ),
    }
    for name, step in steps.items():
        yield case(f"workloads/{name}", step, is_timed=True)
