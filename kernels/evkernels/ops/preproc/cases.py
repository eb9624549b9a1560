"""Preproc's cases."""

from collections.abc import Iterator
from functools import partial
from itertools import product, starmap
from typing import Any

import numpy as np

from evkernels.catalogue import (
    EXACT,
    SEED,
    TIMED,
    WORST,
    Case,
    CaseJob,
    Pattern,
    benchmark,
    noise,
    noise_of,
)
from evkernels.geometry import Rect
from evkernels.layouts import Contiguous, Layout, MlaTiled, Planar, Strided
from evkernels.ops.preproc.parameters import (
    ColorMatrix,
    InputFormat,
    Interpolation,
    Preproc,
    Quantization,
    Roi,
)
from evkernels.ops.preproc.planes import PLANES, is_yuv
from evkernels.spec import TensorSpec

_Size = tuple[int, int]  # width and height

_TILED_DTYPES = ("uint8", "int8", "bfloat16")
_DTYPES = (*_TILED_DTYPES, "float16", "float32")
_RESIZING = [kind for kind in Interpolation if kind is not Interpolation.IDENTITY]
_FULL_HD = (1920, 1080)
_INSET = Rect(3, 2, 47, 17)
_TILES = MlaTiled((8, 16, 3))
_CONTIGUOUS = Contiguous()
_NORMALISED = {"offset": (123.675, 116.28, 103.53), "multiplier": (0.017125, 0.017507, 0.017429)}
_COEFFICIENTS: dict[str, dict[str, Any]] = {
    "uint8": {},
    "int8": {**_NORMALISED, "quantization": Quantization(multiplier=47.5, zero_point=-3)},
}


def cases() -> Iterator[Case]:
    for group in (_formats, _ratios, _outputs, _values, _rois, _storage, _reuse, _workloads):
        yield from group()
    for group in (_stock, _benchmarks, _seeds, _worst):
        yield from group()


def _formats() -> Iterator[Case]:
    for input_format, interpolation in product(InputFormat, Interpolation):
        crop = Rect(5, 3, 47, 17) if interpolation is Interpolation.IDENTITY else None
        # float32 keeps a sample's fraction, where uint8 would hide most rounding errors.
        job = _resize(
            dtype="float32",
            input_format=input_format,
            interpolation=interpolation,
            source_roi=crop,
            destination=_INSET,
        )
        yield Case(f"formats/{input_format}-{interpolation}", job)
    for input_format in InputFormat:
        job = _resize(input_format=input_format, output_format="bgr", destination=_INSET)
        yield Case(f"formats/{input_format}-to-bgr", job)
    for input_format, matrix in product(filter(is_yuv, InputFormat), ColorMatrix):
        job = _resize(input_format=input_format, color_matrix=matrix)
        yield Case(f"colors/{input_format}-{matrix}", job)


def _ratios() -> Iterator[Case]:
    sources = {"half": (106, 42), "third": (159, 63), "enlarged": (14, 6), "tall": (60, 130)}
    for interpolation in _RESIZING:
        sample = partial(_resize, dtype="float16", interpolation=interpolation)
        for name, source in sources.items():
            yield Case(f"ratios/{interpolation}-{name}", sample(source))
        clipped = sample(destination=Rect(-9, -4, 71, 23), clip_destination=True)
        yield Case(f"ratios/{interpolation}-clipped", clipped)
    yield Case("ratios/one-pixel", _resize((1, 1)))
    yield Case("ratios/widest", _resize((4096, 2), (4095, 3)))
    yield Case("ratios/to-one-pixel", _resize((640, 48), (1, 1), interpolation="bicubic_antialias"))


def _outputs() -> Iterator[Case]:
    for dtype, (pixels, channels) in product(_DTYPES, (("rgb", 3), ("gray", 1))):
        layouts: dict[str, Layout] = {"contiguous": Contiguous(), "planar": Planar()}
        if dtype in _TILED_DTYPES:
            layouts |= {
                kind: MlaTiled((5, 14, channels), kind) for kind in ("compact", "pad_to_16")
            }
        store = partial(_resize, input_format=pixels, output_format=pixels, destination=_INSET)
        for name, layout in layouts.items():
            yield Case(f"outputs/{pixels}-{dtype}-{name}", store(dtype=dtype, layout=layout))


def _values() -> Iterator[Case]:
    for interpolation in ("bicubic", "bicubic_antialias"):
        job = _resize((14, 6), interpolation=interpolation, pattern=noise_of(0, 255))
        yield Case(f"values/{interpolation}-overshoot", job)
    scaled = partial(_resize, offset=(0, 0, 0))
    for name, multiplier in (("ties", 0.5), ("saturation", 3.0)):
        job = _resize(
            (53, 21),
            dtype="int8",
            offset=(128, 127, 0),
            multiplier=(1, -1, 1),
            quantization=Quantization(multiplier=multiplier, zero_point=5),
        )
        yield Case(f"values/int8-{name}", job)
    yield Case("values/float16-overflow", scaled(dtype="float16", multiplier=(300, -300, 257)))
    for dtype, tiny in (("float16", 2**-24), ("bfloat16", 2**-133), ("float32", 2**-140)):
        job = scaled(dtype=dtype, multiplier=(tiny, -tiny, 3 * tiny))
        yield Case(f"values/{dtype}-subnormals", job)


def _rois() -> Iterator[Case]:
    inside, overhanging = Roi(1, 7, 5, 61, 27), Roi(0, -11, 20, 70, 30, _INSET)
    outside, no_frame, no_width = Roi(1, 200, -90, 9, 9), Roi(2, 0, 0, 8, 8), Roi(0, 0, 0, 0, 8)
    mixed = [inside, no_frame, overhanging, no_width, outside]
    crop = partial(_resize, frames=(2,), slots=(4,), source_rois=mixed)
    for input_format in InputFormat:
        yield Case(f"rois/{input_format}", crop(input_format=input_format))
    for interpolation in _RESIZING:
        yield Case(f"rois/{interpolation}", crop(dtype="float16", interpolation=interpolation))
    unscaled = [Roi(1, -4, 30, 53, 21)]
    yield Case("rois/identity", crop(interpolation="identity", source_rois=unscaled))
    yield Case("rois/tiled", crop(dtype="int8", layout=_TILES))
    yield Case("rois/empty", crop(dtype="bfloat16", source_rois=[]))
    yield Case("rois/overflow", crop(slots=(2,)))
    clipped = [inside, Roi(0, 3, 3, 40, 30, Rect(-20, 9, 90, 40))]
    yield Case("rois/clipped", crop(source_rois=clipped, clip_destination=True))
    fifty = [Roi(index % 2, index, index // 3, 20 + index, 11) for index in range(50)]
    yield Case("rois/fifty", crop(canvas=(17, 9), slots=(5, 10), source_rois=fifty))
    yield Case("rois/odd-chroma", _resize(input_format="nv12", source_roi=Rect(5, 3, 71, 29)))


def _storage() -> Iterator[Case]:
    for input_format in InputFormat:
        job = _resize(input_format=input_format, frames=(2, 2), gaps=(13, 29))
        yield Case(f"pitches/{input_format}", job)
    for frames in ((), (3,), (2, 3), (2, 1, 3)):
        yield Case(f"ranks/{len(frames) + 3}", _resize(input_format="i420", frames=frames))
    for width in (1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129):
        source, canvas = (2 * width + 6, 6), (width, 3)
        yield Case(f"tails/rgb-{width}", _resize(source, canvas))
        job = _resize(source, canvas, "bfloat16", Planar(), input_format="nv12")
        yield Case(f"tails/nv12-{width}", job)
    for dtype, shift in (("uint8", 1), ("float16", 2), ("float32", 4)):
        job = _resize(dtype=dtype, input_format="nv12")
        yield Case(f"alignment/{dtype}", job, input_shift=3, output_shift=shift)
    yield Case("alignment/tiled", _resize(layout=_TILES), input_shift=1, output_shift=16)


def _reuse() -> Iterator[Case]:
    large = _resize((320, 200), (161, 99), "float32")
    yield Case("reuse/large-to-small", large, _resize(), _resize((2, 2), (1, 1)), large)
    padded = _resize(dtype="int8", layout=MlaTiled((8, 16, 3), "pad_to_16"))
    yield Case("reuse/floats-to-tiles", large, padded, _resize(layout=_TILES))
    rois = [Roi(0, 9 * index, index, 40, 30) for index in range(4)]
    fewer = (_resize(slots=(4,), source_rois=rois[4 - count :]) for count in (4, 1, 0))
    yield Case("reuse/fewer-rois", *fewer)


def _stock() -> Iterator[Case]:
    """Those that the vendor's own node can express, so that each of its options is checked."""
    plain = partial(_resize, (128, 72), (64, 64), padding=(114,) * 3)
    folded = Quantization(multiplier=1, zero_point=-3)
    int8 = partial(plain, "int8", multiplier=(0.81, 0.83, 0.82), quantization=folded)
    for input_format in ("gray", "rgb", "bgr", "nv12", "i420"):
        for name, job in (("uint8", plain), ("int8", int8), ("bf16", partial(plain, "bfloat16"))):
            yield Case(f"stock/{input_format}-{name}", job(input_format=input_format))
    for interpolation in ("nearest", "bicubic", "box_average"):
        yield Case(f"stock/{interpolation}", plain(interpolation=interpolation))
    yield Case("stock/identity", _resize((64, 64), (64, 64), interpolation="identity"))
    yield Case("stock/to-gray", plain(input_format="gray", output_format="gray"))
    yield Case("stock/to-bgr", plain(output_format="bgr"))
    yield Case("stock/pitched", plain(input_format="i420", gaps=(13, 0)))
    yield Case("stock/letterbox", int8(destination=Rect(0, 14, 64, 36)))
    tall = _resize((72, 128), (64, 64), padding=(114,) * 3, destination=Rect(14, 0, 36, 64))
    yield Case("stock/pillarbox", tall)


def _workloads() -> Iterator[Case]:
    letterbox: dict[str, Any] = {"destination": Rect(0, 140, 640, 360), "input_format": "nv12"}
    crops = [Roi(0, 131 * index, 37 * index, 150 + 11 * index, 300) for index in range(8)]
    jobs = {
        "1080p-nv12-to-640-int8": _resize(
            (1920, 1080), (640, 640), "int8", MlaTiled((32, 32, 3)), **letterbox
        ),
        "1080p-nv12-to-640-bf16": _resize(
            (1920, 1080), (640, 640), "bfloat16", padding=(114,) * 3, **letterbox
        ),
        "720p-nv12-to-640-fp32": _resize((1280, 720), (640, 640), "float32", Planar(), **letterbox),
        "vga-to-224-antialias": _resize(
            (640, 480),
            (224, 224),
            "float32",
            Planar(),
            interpolation="bilinear_antialias",
            destination=Rect(-58, -16, 341, 256),
            clip_destination=True,
        ),
        "720p-to-8-crops": _resize(
            (1280, 720), (64, 128), "bfloat16", slots=(8,), source_rois=crops
        ),
    }
    for name, job in jobs.items():
        yield Case(f"workloads/{name}", job, kinds=EXACT | TIMED)


def _benchmarks() -> Iterator[Case]:
    jobs: dict[str, CaseJob] = {}
    letterbox = partial(
        _resize,
        dtype="int8",
        input_format="nv12",
        color_matrix="bt601_limited",  # the only NV12 that OpenCV converts
        padding=(114, 114, 114),
        offset=(0, 0, 0),
        multiplier=(1 / 255,) * 3,
        quantization=Quantization(multiplier=255, zero_point=-128),
    )
    for height, side in ((1080, 640), (1080, 416), (720, 640), (2160, 640)):
        title = f"NV12 {'4K' if height == 2160 else f'{height}p'} to {side}x{side} INT8"
        middle = Rect(0, side * 7 // 32, side, side * 9 // 16)
        jobs[title] = letterbox((height * 16 // 9, height), (side, side), destination=middle)
    jobs["NV12 1080p to 640x640 INT8, 32x32 tiles"] = letterbox(
        _FULL_HD, (640, 640), layout=MlaTiled((32, 32, 3)), destination=Rect(0, 140, 640, 360)
    )

    bgr = partial(_resize, _FULL_HD, input_format="bgr")
    jobs["BGR 1080p to 224x224 BF16"] = bgr((224, 224), "bfloat16")
    int8 = Quantization(multiplier=48, zero_point=-14)
    people = bgr((128, 256), "int8", slots=(32,), source_rois=list(_people()), quantization=int8)
    jobs["BGR 1080p, 32 ROIs to 128x256 INT8"] = people
    for name in ("nearest", "bicubic", "box_average"):  # at a whole ratio they have shortcuts
        job = bgr((416, 234), "bfloat16", interpolation=name)
        jobs[f"BGR 1080p to 416x234 BF16, {name}"] = job

    jobs["RGB 1080p to 416x234 FP32 Planar"] = _resize(_FULL_HD, (416, 234), "float32", Planar())
    smooth = _resize(_FULL_HD, (455, 256), interpolation="bilinear_antialias")
    jobs["RGB antialiased 1080p to 455x256 UINT8"] = smooth

    # A classifier's input: the short side goes to 256, and the middle is kept.
    crop: dict[str, Any] = {"destination": Rect(-116, -16, 455, 256), "clip_destination": True}
    classifier = partial(_resize, _FULL_HD, (224, 224), "float32", Planar(), **crop)
    for source, name in product(("rgb", "nv12"), ("bilinear", "bicubic")):
        jobs[f"{source.upper()} antialiased 1080p to 224x224 FP32 Planar, {name}"] = classifier(
            input_format=source, color_matrix="bt601_limited", interpolation=f"{name}_antialias"
        )
    return (benchmark(title, job, "photo") for title, job in jobs.items())


def _people() -> Iterator[Roi]:
    """Boxes in a 1080p frame, of the shapes that a person detector gives."""
    random = np.random.default_rng(0)
    for height in random.integers(120, 600, 32).tolist():
        width = int(height * random.uniform(0.35, 0.6))
        x, y = int(random.integers(1920 - width)), int(random.integers(1080 - height))
        yield Roi(0, x, y, width, height)


def _seeds() -> Iterator[Case]:
    sizes = ((140, 8), (70, 4)), ((150, 6), (50, 2)), ((16, 32), (2, 4))  # the last: largest box
    shift: dict[str, Any] = {"offset": (0, 0, 0), "multiplier": (1, 1, 1), "dtype": "int8"}
    shift["quantization"] = Quantization(multiplier=1, zero_point=-128)
    rois = [Roi(0, -3, -1, 90, 38), Roi(0, 2, 1, 90, 38), Roi(0, 9, -9, 60, 24)]
    for pixels, interpolation in product(InputFormat, _RESIZING):
        job = partial(_resize, input_format=pixels, interpolation=interpolation, **shift)
        overhanging = job(slots=(3,), source_rois=rois)
        yield Case(f"{pixels}-{interpolation}", *starmap(job, sizes), overhanging, kinds=SEED)
    for interpolation in _RESIZING:
        job = partial(_resize, interpolation=interpolation, frames=(2,), gaps=(5, 5))
        planar, tiled = job(dtype="float32", layout=Planar()), job(dtype="bfloat16", layout=_TILES)
        yield Case(f"layouts/{interpolation}", planar, tiled, kinds=SEED)
    steep = ((4096, 2), (2000, 1)), ((900, 70), (40, 2)), ((6, 900), (9, 3))
    for source, name in product(("rgb", "i420"), ("bicubic", "bicubic_antialias")):
        job = partial(_resize, input_format=source, interpolation=name)
        yield Case(f"steep/{source}-{name}", *starmap(job, steep), kinds=SEED)
    widths = {"gray": 1000, "rgb": 340, "nv12": 1000}
    for source, name in product(widths, ("bilinear", "bilinear_antialias")):
        job = partial(_resize, canvas=(21, 5), input_format=source, interpolation=name)
        batches = (job((widths[source], 272 // count), frames=(count,)) for count in (1, 2, 17))
        yield Case(f"large/{source}-{name}", *batches, kinds=SEED)


def _worst() -> Iterator[Case]:
    canvases = (1, 512, 512), (500, 1, 1), (10, 1, 512), (50, 512, 1)
    for interpolation, dtype in product(Interpolation, ("int8", "bfloat16", "float16")):
        shrink = {"identity": 1, "box_average": 6.9}.get(interpolation, 7.7)
        layout = _CONTIGUOUS if dtype == "float16" else MlaTiled((1, 1, 3), "pad_to_16")
        job = partial(_resize, dtype=dtype, layout=layout, interpolation=interpolation)
        jobs = [
            job((round(width * shrink), round(height * shrink)), (width, height), frames=(count,))
            for count, width, height in canvases
        ]
        yield Case(f"canvases/{interpolation}-{dtype}", *jobs, kinds=WORST)
    tiny = _resize((512, 512), (512, 512), "float32", offset=(0, 0, 0), multiplier=(1e-42,) * 3)
    yield Case("subnormals", tiny, kinds=WORST)

    # Many taps, in either order of the passes, with and without room in the ring.
    steep = (
        ((2048, 2048), (224, 224)),
        ((2048, 2048), (1, 1)),
        ((4096, 1024), (3000, 8)),
        ((1024, 2048), (1024, 8)),
        ((16, 16), (1024, 1024)),
    )
    for name, source in product(("bilinear_antialias", "bicubic_antialias"), ("rgb", "i420")):
        job = partial(_resize, dtype="float16", interpolation=name, input_format=source)
        jobs = list(starmap(job, steep))
        if source == "rgb":
            jobs += [job(line, (1, 1), frames=(50,)) for line in ((1, 4096), (4096, 1))]
        yield Case(f"taps/{source}-{name}", *jobs, kinds=WORST)


def _resize(
    source: _Size = (90, 38),
    canvas: _Size = (53, 21),
    dtype: str = "uint8",
    layout: Layout = _CONTIGUOUS,
    *,
    frames: tuple[int, ...] = (),
    slots: tuple[int, ...] | None = None,
    gaps: tuple[int, int] | None = None,
    pattern: Pattern = noise,
    **parameters: Any,
) -> CaseJob:
    """`gaps` are the bytes after each row and each frame. `parameters` are Preproc's."""
    usual: dict[str, Any] = {"destination": Rect(0, 0, *canvas), "padding": (114, 7, 250)}
    op = Preproc(**usual | _COEFFICIENTS.get(dtype, _NORMALISED) | parameters)
    width, height = source
    shapes = [
        (*frames, height // plane.height_divisor, width // plane.width_divisor, plane.channels)
        for plane in PLANES[op.input_format]
    ]
    inputs = tuple(
        TensorSpec(shape, "uint8", _pitched(shape, *gaps) if gaps else _CONTIGUOUS)
        for shape in shapes
    )
    outer = frames if slots is None else slots
    channels = 1 if op.output_format == "gray" else 3
    output = TensorSpec((*outer, canvas[1], canvas[0], channels), dtype, layout)
    return CaseJob(op, inputs, (output,), pattern)


def _pitched(shape: tuple[int, ...], row_gap: int, frame_gap: int) -> Strided:
    *frames, height, width, channels = shape
    strides = [width * channels + row_gap, channels, 1]
    stride = height * strides[0] + frame_gap
    for extent in reversed(frames):
        strides.insert(0, stride)
        stride *= extent
    return Strided(tuple(strides))
