"""Rectangles."""

from collections.abc import Iterator
from dataclasses import dataclass

from evkernels.values import Value


@dataclass(frozen=True, slots=True)
class Rect(Value):
    """A rectangle of whole pixels, from its top-left corner."""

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
