"""Where an image goes on a canvas."""

from evkernels.geometry import Rect
from evkernels.values import coercer
from evrun.errors import InvalidRequest


def letterbox(source_size: tuple[int, int], canvas_size: tuple[int, int]) -> Rect:
    """The largest centred rectangle on the canvas that has the source's proportions.

    Sizes are (width, height). As in Ultralytics, each side is rounded to nearest with ties to
    even, and the origin is rounded down. No side is less than 1.
    """
    width, height = _positive_size(source_size, "source_size")
    canvas_width, canvas_height = _positive_size(canvas_size, "canvas_size")
    # In floats, as theirs is: it decides on which side of an exact tie a product lands.
    scale = min(canvas_width / width, canvas_height / height)
    width, height = max(1, round(width * scale)), max(1, round(height * scale))
    return Rect((canvas_width - width) // 2, (canvas_height - height) // 2, width, height)


def _positive_size(size: object, field: str) -> tuple[int, int]:
    width, height = coercer(tuple[int, int])(size, field)
    if width < 1 or height < 1:
        raise InvalidRequest(field, f"width and height must be positive, got {width}x{height}")
    return width, height
