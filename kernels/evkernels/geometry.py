"""Rectangles."""

from collections.abc import Iterator
from dataclasses import dataclass

from evkernels.values import Value


@dataclass(frozen=True, slots=True)
class Rect(Value):
    """A rectangle of whole pixels. A tuple `(x, y, width, height)` can stand in for one.

    Args:
        x: The column of its top-left pixel.
        y: The row of its top-left pixel.
        width: The number of columns.
        height: The number of rows.
    """

    x: int
    y: int
    width: int
    height: int

    def __iter__(self) -> Iterator[int]:
        return iter((self.x, self.y, self.width, self.height))

    def __str__(self) -> str:
        return f"{self.width}x{self.height} at ({self.x}, {self.y})"


def is_inside(rect: Rect, size: tuple[int, int]) -> bool:
    """Whether `rect` has pixels, all of them in an image of (width, height)."""
    width, height = size
    return 0 <= rect.x < rect.x + rect.width <= width and (
        0 <= rect.y < rect.y + rect.height <= height
    )


def centered_fit(size: tuple[int, int], canvas_size: tuple[int, int]) -> Rect:
    """The largest centred rectangle with the proportions of `size`, rounded as Ultralytics does."""
    (width, height), (canvas_width, canvas_height) = size, canvas_size
    # Floats, as Ultralytics uses: exact arithmetic would round some ties the other way.
    scale = min(canvas_width / width, canvas_height / height)
    width, height = max(1, round(width * scale)), max(1, round(height * scale))
    return Rect((canvas_width - width) // 2, (canvas_height - height) // 2, width, height)
