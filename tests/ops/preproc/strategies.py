"""Valid Preproc requests of every kind."""

import math

import numpy as np
from hypothesis import strategies as st

from reference.preproc import box_footprint
from tests.support.images import FORMATS, IMAGENET, PreprocJob, noise_planes

ANTIALIASED = ["bilinear_antialias", "bicubic_antialias"]
INTERPOLATIONS = ["bilinear", "nearest", "bicubic", "box_average", "identity", *ANTIALIASED]
MATRICES = ["bt601_full", "bt709_full", "bt601_limited", "bt709_limited"]
DTYPES = ["uint8", "int8", "bfloat16", "float16", "float32"]


def triples(element):
    return st.tuples(element, element, element)


def _signed(magnitude):
    return st.one_of(magnitude, magnitude.map(lambda x: -x), st.sampled_from([0.0, -0.0]))


_HALF = st.floats(2**-24, 65248, width=32)
_ANY = st.floats(allow_nan=False, allow_infinity=False, width=32)
_USUAL = {
    "offset": triples(st.integers(0, 255 * 8).map(lambda n: n / 8)),
    "multiplier": triples(st.floats(1 / 255, 1)),
}


@st.composite
def coefficients(draw, dtype):
    if dtype == "uint8":
        return {}
    extreme = _signed(_HALF) if dtype == "int8" else st.one_of(_ANY, _signed(_HALF))
    params = draw(
        st.one_of(
            st.just(IMAGENET),
            st.fixed_dictionaries(_USUAL),
            st.fixed_dictionaries({"offset": triples(extreme), "multiplier": triples(extreme)}),
        )
    )
    if dtype != "int8":
        return params
    multiplier = draw(st.one_of(st.floats(0.25, 64), _HALF))
    return {**params, "quantization": (multiplier, draw(st.integers(-128, 127)))}


@st.composite
def layouts(draw, dtype, shape):
    height, width, channels = shape[-3:]
    if dtype in ("float16", "float32") or draw(st.booleans()):
        return draw(st.sampled_from(["contiguous", "planar"]))
    tile = (draw(st.integers(1, height)), draw(st.integers(1, width)), channels)
    return tile, draw(st.sampled_from(["compact", "pad_to_16"]))


@st.composite
def _extents(draw, interpolation, longest):
    """A source extent and a destination extent that the interpolation can serve."""
    after = draw(st.integers(1, longest))
    if interpolation == "identity":
        return after, after
    before = draw(
        st.one_of(st.integers(1, 3 * longest), st.integers(1, 6).map(lambda n: n * after))
    )
    while interpolation == "box_average" and box_footprint(before, after) > 8:
        before = before * 3 // 4
    return before, after


@st.composite
def _resize(draw, interpolation):
    """((source width, height), (destination width, height))"""
    return tuple(
        zip(draw(_extents(interpolation, 150)), draw(_extents(interpolation, 12)), strict=True)
    )


@st.composite
def _placed(draw, size, container):
    x, y = (
        draw(st.integers(0, outer - inner)) for inner, outer in zip(size, container, strict=True)
    )
    return (x, y, *size)


@st.composite
def _overhanging(draw, size, canvas):
    """Anywhere from just off one side of the canvas to just off the other."""
    x, y = (draw(st.integers(-inner, outer)) for inner, outer in zip(size, canvas, strict=True))
    return (x, y, *size)


@st.composite
def _canvas(draw, size, clips):
    if clips:
        size = [draw(st.integers(1, side)) for side in size]
    return draw(_with_margins(size))


@st.composite
def _with_margins(draw, size):
    return tuple(side + draw(st.sampled_from([0, 0, 1, 5, 20])) for side in size)


@st.composite
def _pixels(draw, input_format, size, outer):
    planes = noise_planes(input_format, size, outer, draw(st.integers(0, 1000)))
    # Dark pixels give subnormal products; black and white give overshoots and saturation.
    shade = draw(st.sampled_from([lambda p: p, lambda p: p & 1, lambda p: (p & 1) * np.uint8(255)]))
    return [shade(plane) for plane in planes]


@st.composite
def cases(draw, roi_list):
    input_format = draw(st.sampled_from(list(FORMATS)))
    output_format = draw(st.sampled_from(["rgb", "bgr"] + ["gray"] * (input_format == "gray")))
    interpolation = draw(st.sampled_from(INTERPOLATIONS))
    dtype = draw(st.sampled_from(DTYPES))
    outer = tuple(draw(st.lists(st.integers(1, 2), max_size=3)))
    clips = draw(st.sampled_from([False, False, True]))
    place = _overhanging if clips else _placed

    before, after = draw(_resize(interpolation))
    rows, columns, _ = FORMATS[input_format][-1]
    width, height = draw(_with_margins(before))
    size = (width + width % columns, height + height % rows)
    params = {
        "input_format": input_format,
        "output_format": output_format,
        "interpolation": interpolation,
        "clip_destination": clips,
        "color_matrix": draw(st.sampled_from(MATRICES)),
        "padding": draw(triples(st.integers(0, 255))),
        **draw(coefficients(dtype)),
    }

    if roi_list:
        slots = tuple(draw(st.lists(st.integers(1, 3), max_size=2)))
        resizes = draw(st.lists(st.one_of(st.none(), _resize(interpolation)), max_size=5))
        sizes = [after, *(resize[1] for resize in resizes if resize)]
        canvas = draw(_canvas(tuple(map(max, zip(*sizes, strict=True))), clips))
        params["source_rois"] = []
        for resize in resizes:
            crop = resize[0] if resize else before
            x, y = (draw(st.integers(-c - 2, s + 2)) for c, s in zip(crop, size, strict=True))
            frame = draw(st.sampled_from([*range(math.prod(outer))] * 5 + [math.prod(outer)]))
            own = draw(place(resize[1], canvas)) if resize else None
            params["source_rois"].append((frame, x, y, *crop, own))
    else:
        slots, canvas = outer, draw(_canvas(after, clips))
        if size != before:
            params["source_roi"] = draw(_placed(before, size))
    params["destination"] = draw(place(after, canvas))

    shape = (*slots, canvas[1], canvas[0], 1 if output_format == "gray" else 3)
    planes = draw(_pixels(input_format, size, outer))
    return PreprocJob(planes, shape, dtype, draw(layouts(dtype, shape)), params)


def gaps():
    """None for packed planes, or each plane's bytes between rows and between frames."""
    return st.one_of(st.none(), triples(st.tuples(st.integers(0, 70), st.integers(0, 70))))
