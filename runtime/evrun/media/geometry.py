"""Where an image lands on a model's input (the canvas), and the way back."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evkernels.geometry import Rect, centered_fit
from evkernels.values import coercer
from evrun.client.arrays import require_only_values
from evrun.errors import InvalidRequest

Size = tuple[int, int]


class CropOrigin(StrEnum):
    """How a centre crop splits a margin of an odd number of pixels."""

    NEAREST_EVEN = "nearest_even"  # as torchvision does
    FLOOR = "floor"  # as transformers does


def letterbox(source_size: Size, canvas_size: Size) -> Rect:
    """The largest centred rectangle on the canvas that has the source's proportions.

    As in Ultralytics, each side is rounded to nearest with ties to even, and the origin is rounded
    down. No side is less than 1.

    Args:
        source_size: The image's (width, height).
        canvas_size: The (width, height) that it must fit in.

    Returns:
        The rectangle, for use as Preproc's `destination`.

    Raises:
        InvalidRequest: A size is not two positive integers.
    """
    return centered_fit(
        positive_size(source_size, "source_size"), positive_size(canvas_size, "canvas_size")
    )


def center_crop(source_size: Size, canvas_size: Size, fraction: float, origin: str) -> Rect:
    """Where the image lands when it is resized to cover `canvas_size / fraction`, and centred."""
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
    """Where an image landed on the canvas, which is the model's input.

    Coordinates run along the edges of pixels: the corners of an image are (0, 0) and
    (width, height), and the centre of its first pixel is (0.5, 0.5).

    Attributes:
        source_size: The original image's (width, height), in stored pixels.
        source_roi: The region of the image that was used.
        canvas_size: The (width, height) of the model's input.
        destination: Where that region landed. For a centre crop it reaches beyond the canvas.
    """

    source_size: Size
    source_roi: Rect
    canvas_size: Size
    destination: Rect

    def to_source(self, coordinates: ArrayLike, *, clip: bool = False) -> NDArray[np.float64]:
        """Maps coordinates from the model's input back to the original image.

        Args:
            coordinates: Points `[..., 2]` as x, y, or boxes `[..., 4]` as x1, y1, x2, y2.
            clip: Whether to keep the results inside the image.

        Returns:
            An array of the same shape.

        Raises:
            InvalidRequest: The coordinates are not numbers in one of those shapes.
        """
        limit = self.source_size if clip else None
        return _mapped(coordinates, self.destination, self.source_roi, limit)

    def to_canvas(self, coordinates: ArrayLike, *, clip: bool = False) -> NDArray[np.float64]:
        """Maps coordinates from the original image to the model's input.

        Args:
            coordinates: Points or boxes. They are checked as `to_source` checks them.
            clip: Whether to keep the results inside the canvas.

        Returns:
            An array of the same shape.
        """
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


def positive_size(size: object, field: str, largest: float = math.inf) -> Size:
    width, height = coercer(tuple[int, int])(size, field)
    if width < 1 or height < 1:
        raise InvalidRequest(field, f"width and height must be positive, got {width}x{height}")
    if max(width, height) > largest:
        raise InvalidRequest(field, f"each side must be at most {largest}, got {width}x{height}")
    return width, height
