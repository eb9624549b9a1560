"""The stages of a pipeline that are neither a `media.ModelInput` nor an operation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from evkernels.errors import shown
from evkernels.ops.preproc.descriptor import MAX_SIDE
from evkernels.values import coercer
from evrun.errors import InvalidRequest
from evrun.media.video.dropping import checked_fps
from evrun.wire.names import checked_model_name

__all__ = ["Classify", "Detect", "Model", "Preview"]

_MOST_TILES = 8  # across, and down
_MOST_TOP = 100
_MOST_CLASSES = 1000


@dataclass(frozen=True, slots=True)
class Detect:
    """Finds objects with one of the daemon's models. It gives [`Detections`][evrun.Detections].

    Attributes:
        model: The model's name.
        threshold: The lowest score that is kept, above 0 and at most 1.
        iou: The most that two boxes of a class may overlap, as intersection over union, from 0 to
            1. 0 turns suppression off. By default it is the model family's own.
        classes: The only classes to keep, each by its label or its number.
        track: Whether each object gets an id that follows it from frame to frame. A track starts
            at `threshold`, and a weaker box may continue it.
        tiles: (columns, rows), each from 1 to 8. The model then runs on each of these overlapping
            tiles as well as on the whole frame, which finds smaller objects.

    Raises:
        InvalidRequest: A field is out of its range.
    """

    model: str
    threshold: float = 0.25
    iou: float | None = None
    classes: str | int | Sequence[str | int] | None = None
    track: bool = False
    tiles: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        checked_model_name(self.model, "model")
        if not 0 < (threshold := _coerce(self, "threshold", float)) <= 1:
            raise InvalidRequest("threshold", f"must be above 0 and at most 1, got {threshold}")
        _require_range(_coerce(self, "iou", float | None), "iou", 0, 1)
        object.__setattr__(self, "classes", _classes(self.classes))
        _coerce(self, "track", bool)
        for place, count in enumerate(_coerce(self, "tiles", tuple[int, int] | None) or ()):
            _require_range(count, f"tiles[{place}]", 1, _MOST_TILES)


@dataclass(frozen=True, slots=True)
class Classify:
    """Says what the frame or each object is. It gives [`Classifications`][evrun.Classifications].

    Attributes:
        model: The name of one of the daemon's classifiers.
        of: The name of an earlier `Detect` stage, each of whose boxes is cropped and classified.
        top: How many of the likeliest classes to give, from 1 to 100.

    Raises:
        InvalidRequest: A field is out of its range.
    """

    model: str
    of: str | None = None
    top: int = 1

    def __post_init__(self) -> None:
        checked_model_name(self.model, "model")
        _coerce(self, "of", str | None)
        _require_range(_coerce(self, "top", int), "top", 1, _MOST_TOP)


@dataclass(frozen=True, slots=True)
class Model:
    """Runs any of the daemon's models, and gives its own outputs as a [`Result`][evrun.Result].

    Each output has a leading axis, with a row for the frame or for each detection.

    Attributes:
        model: The model's name.
        of: The name of an earlier `Detect` stage, each of whose boxes is cropped for the model.

    Raises:
        InvalidRequest: A field is not a name.
    """

    model: str
    of: str | None = None

    def __post_init__(self) -> None:
        checked_model_name(self.model, "model")
        _coerce(self, "of", str | None)


@dataclass(frozen=True, slots=True)
class Preview:
    """A picture of the frame for people to look at. Its result is the bytes of a JPEG file.

    Attributes:
        width: In pixels, from 1 to 4096. By default it is the frame's. The height keeps the
            frame's proportions, and the picture is made smaller if a side would be over 4096.
        draw: The names of earlier `Detect`, `Classify`, `Fast` or `FastBrief` stages, whose results
            are drawn on it.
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
        _require_range(_coerce(self, "width", int | None), "width", 1, MAX_SIDE)
        _require_range(_coerce(self, "quality", int), "quality", 1, 100)


def _coerce(stage: object, name: str, hint: Any) -> Any:
    object.__setattr__(stage, name, value := coercer(hint)(getattr(stage, name), name))
    return value


def _require_range(value: float | None, field: str, least: int, most: int) -> None:
    if value is not None and not least <= value <= most:
        raise InvalidRequest(field, f"must be from {least} to {most}, got {value}")


def _classes(given: Any) -> tuple[str | int, ...] | None:
    if given is None:
        return None
    is_list = isinstance(given, Collection) and not isinstance(given, str | bytes | Mapping)
    if not 1 <= len(listed := given if is_list else [given]) <= _MOST_CLASSES:
        rule = f"must have from 1 to {_MOST_CLASSES} classes, or be left out for all"
        raise InvalidRequest("classes", f"{rule}; got {len(listed)}")
    try:
        numbers = {coercer(int)(each, "") for each in listed if not isinstance(each, str)}
    except InvalidRequest:
        raise InvalidRequest("classes", f"must be labels or numbers, got {shown(given)}") from None
    return *sorted({str(each) for each in listed if isinstance(each, str)}), *sorted(numbers)
