"""The stages of a pipeline that are neither a `media.ModelInput` nor an operation."""

from collections.abc import Sequence
from dataclasses import dataclass

from evkernels.ops.preproc.descriptor import MAX_SIDE
from evkernels.values import coercer
from evrun.errors import InvalidRequest
from evrun.media.video.dropping import checked_fps

__all__ = ["Preview"]


@dataclass(frozen=True, slots=True)
class Preview:
    """A picture of the frame for people to look at. Its result is the bytes of a JPEG file.

    Attributes:
        width: In pixels, from 1 to 4096. By default it is the frame's. The height keeps the
            frame's proportions, and the picture is made smaller if a side would be over 4096.
        draw: The names of earlier `Fast` or `FastBrief` stages, whose corners are drawn on it.
        fps: The most pictures a second. The result is `None` for the other frames.
        quality: JPEG's, from 1 to 100.

    Raises:
        InvalidRequest: A field is out of its range.
    """

    width: int | None = None
    draw: str | Sequence[str] | None = None
    fps: float | None = None
    quality: int = 80

    def __post_init__(self) -> None:
        names = (self.draw,) if isinstance(self.draw, str) else self.draw
        object.__setattr__(self, "draw", coercer(tuple[str, ...] | None)(names, "draw") or ())
        object.__setattr__(self, "fps", checked_fps(self.fps))
        for name, hint, most in (("width", int | None, MAX_SIDE), ("quality", int, 100)):
            object.__setattr__(self, name, value := coercer(hint)(getattr(self, name), name))
            if value is not None and not 1 <= value <= most:
                raise InvalidRequest(name, f"must be from 1 to {most}, got {value}")
