"""Where an image goes on a canvas, and the way back."""

import math
from dataclasses import dataclass
from enum import StrEnum
from fractions import Fraction
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evkernels.errors import shown
from evkernels.geometry import Rect, centered_fit
from evkernels.values import coercer
from evrun.client.transfer.arrays import require_only_values
from evrun.errors import InvalidRequest

Size = tuple[int, int]

_MOST_ASPECT = 4096


class CropOrigin(StrEnum):
    """How a centre crop splits a margin of an odd number of pixels."""

    NEAREST_EVEN = "nearest_even"  # as torchvision does
    FLOOR = "floor"  # as transformers does


def letterbox(source_size: Size, canvas_size: Size) -> Rect:
    """The largest centred rectangle on the canvas that has the source's proportions.

    Sizes are (width, height). As in Ultralytics, each side is rounded to nearest with ties to
    even, and the origin is rounded down. No side is less than 1.
    """
    return centered_fit(
        positive_size(source_size, "source_size"), positive_size(canvas_size, "canvas_size")
    )


def center_crop(source_size: Size, canvas_size: Size, fraction: float, origin: str) -> Rect:
    """The resized image, of which the canvas shows the middle `fraction`, or less of one side."""
    width, height = source_size
    # The small term keeps 224 / (224 / 232) from becoming 231.
    least_width, least_height = (math.floor(side / fraction + 1e-6) for side in canvas_size)
    if least_width * height >= least_height * width:
        resized = least_width, least_width * height // width
    else:
        resized = least_height * width // height, least_height
    halve = math.floor if origin == CropOrigin.FLOOR else round
    x, y = (-halve((side - room) / 2) for side, room in zip(resized, canvas_size, strict=True))
    return Rect(x, y, *resized)


@dataclass(frozen=True, slots=True, kw_only=True)
class Geometry:
    """Preproc stretched `source_roi` over `destination`, which a centre crop's canvas cuts.

    Coordinates run along pixels' edges: (0, 0) is a corner, and the first centre is (0.5, 0.5).
    """

    source_size: Size
    source_roi: Rect
    canvas_size: Size
    destination: Rect

    def to_source(self, coordinates: ArrayLike, *, clip: bool = False) -> NDArray[np.float64]:
        """Maps points [..., 2], or boxes [..., 4] as x1, y1, x2, y2, from the model's input."""
        limit = self.source_size if clip else None
        return _mapped(coordinates, self.destination, self.source_roi, limit)

    def to_canvas(self, coordinates: ArrayLike, *, clip: bool = False) -> NDArray[np.float64]:
        """The other way: from the source to the model's input."""
        limit = self.canvas_size if clip else None
        return _mapped(coordinates, self.source_roi, self.destination, limit)


def _mapped(given: ArrayLike, old: Rect, new: Rect, limit: Size | None) -> NDArray[np.float64]:
    values = as_numbers(given, "coordinates")
    if values.shape == (0,):
        return values
    if values.shape[-1:] not in ((2,), (4,)):
        raise InvalidRequest(
            "coordinates",
            f"must be points [..., 2] or boxes [..., 4], got {list(values.shape)}; "
            "slice off any scores or classes",
        )
    points = values.reshape(-1, 2) - (old.x, old.y)
    points = points * (new.width, new.height) / (old.width, old.height) + (new.x, new.y)
    return (points.clip(0, limit) if limit else points).reshape(values.shape)


def as_numbers(given: ArrayLike, field: str) -> NDArray[np.float64]:
    require_only_values(given, field)
    try:
        return np.asarray(given).astype(np.float64)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InvalidRequest(field, f"must be an array of numbers ({error})") from None


def true_proportions(size: Size, pixel_aspect: Fraction | float) -> Size:
    """Whole numbers in the proportions that the picture has when it is shown."""
    is_number = isinstance(pixel_aspect, Real) and not isinstance(pixel_aspect, bool)
    if not (is_number and 1 / _MOST_ASPECT <= pixel_aspect <= _MOST_ASPECT):
        raise InvalidRequest(
            "pixel_aspect",
            f"must be a pixel's width over its height, from 1/{_MOST_ASPECT} to {_MOST_ASPECT}, "
            f"got {shown(pixel_aspect)}",
        )
    aspect = Fraction(float(pixel_aspect)).limit_denominator()
    return size[0] * aspect.numerator, size[1] * aspect.denominator


def positive_size(size: object, field: str, largest: float = math.inf) -> Size:
    width, height = coercer(tuple[int, int])(size, field)
    if width < 1 or height < 1:
        raise InvalidRequest(field, f"width and height must be positive, got {width}x{height}")
    if max(width, height) > largest:
        raise InvalidRequest(field, f"each side must be at most {largest}, got {width}x{height}")
    return width, height
