import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evrun import InvalidRequest, Rect, media

sizes = st.tuples(st.integers(1, 5000), st.integers(1, 5000))


@pytest.mark.parametrize(
    ("source", "canvas", "expected"),
    [
        ((3775, 1571), (1280, 1280), (0, 373, 1280, 533)),
        ((4096, 2), (640, 640), (0, 319, 640, 1)),
        ((1920, 1080), (640, 640), (0, 140, 640, 360)),
        ((1080, 1920), (640, 384), (212, 0, 216, 384)),
        ((1, 1), (5, 2), (1, 0, 2, 2)),
        ((1280, 721), (640, 640), (0, 140, 640, 360)),  # 360.5
        ((1280, 723), (640, 640), (0, 139, 640, 362)),  # 361.5
        ((320, 85), (224, 224), (0, 82, 224, 59)),  # 59.5, but just under it in floats
        (np.array([1920, 1080]), [640, 640], (0, 140, 640, 360)),
    ],
)
def test_known_rectangles(source, canvas, expected):
    assert media.letterbox(source, canvas) == Rect(*expected)


@given(sizes, sizes)
def test_agrees_with_the_float_formula(source, canvas):
    x, y, *size = media.letterbox(source, canvas)
    scale = min(canvas[0] / source[0], canvas[1] / source[1])
    for origin, side, before, room in zip((x, y), size, source, canvas, strict=True):
        assert origin == round((room - side) / 2 - 0.1) >= 0
        assert side == max(1, round(before * scale))


@pytest.mark.parametrize("bad", [(0, 4), (4, -1), (4.0, 4), (4, 4, 3), (True, 4), 640, "44", None])
def test_bad_sizes_are_named(bad):
    with pytest.raises(InvalidRequest, match=r"^source_size"):
        media.letterbox(bad, (4, 4))
    with pytest.raises(InvalidRequest, match=r"^canvas_size"):
        media.letterbox((4, 4), bad)
