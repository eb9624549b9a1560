"""Draws the results of other stages on a preview."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from evrun.client.jobs import Result
from evrun.media.geometry import Geometry
from evrun.pipelines.classifications import Classifications
from evrun.pipelines.detections import Detections, mask_in_box

Colour = tuple[int, int, int]

# All are light enough for black text.
_COLOURS: Sequence[Colour] = (
    *((0, 255, 0), (255, 0, 255), (0, 200, 255), (255, 220, 0), (255, 130, 60)),
    *((170, 150, 255), (0, 255, 200), (255, 120, 150), (190, 255, 90), (130, 180, 255)),
)
_CROSS = np.array([(step, 0) for step in range(-3, 4)] + [(0, step) for step in range(-3, 4)])
# Between COCO's keypoints: the face, the arms, the trunk and the legs.
_LIMBS = (
    *((0, 1), (0, 2), (1, 3), (2, 4), (5, 7), (7, 9), (6, 8), (8, 10)),
    *((5, 6), (5, 11), (6, 12), (11, 12), (11, 13), (13, 15), (12, 14), (14, 16)),
)
_LEAST_VISIBILITY = 0.5
_MASK_OPACITY = 110
_LONGEST_LABEL = 32


class Drawn(NamedTuple):
    result: Result | Detections | Classifications
    of: Detections | None = None  # what was classified


def draw(pixels: NDArray[np.uint8], geometry: Geometry, drawn: Sequence[Drawn]) -> Image.Image:
    """Captions come last, so that no box covers one."""
    corners = [each.result for each in drawn if isinstance(each.result, Result)]
    for place, outputs in enumerate(corners):
        centres = geometry.to_canvas(corners_in(outputs) + 0.5).astype(int)
        points = (centres.reshape(-1, 1, 2) + _CROSS).reshape(-1, 2)
        x, y = points.clip(0, np.subtract(geometry.canvas_size, 1)).T
        pixels[y, x] = _COLOURS[place % len(_COLOURS)]
    canvas = _Canvas(Image.fromarray(pixels), geometry)
    captions: dict[Detections, list[list[str]]] = {}
    frame_lines: list[str] = []
    for result, of in drawn:
        if isinstance(result, Detections):
            captions.setdefault(result, []).insert(0, _captions(result))
        elif isinstance(result, Classifications) and of is not None:
            best = zip(result.labels, result.scores, strict=True)
            captions.setdefault(of, []).append([_caption(row[0], s[0]) for row, s in best])
        elif isinstance(result, Classifications):
            frame_lines += map(_caption, result.labels[0], result.scores[0])
    for found in captions:
        canvas.objects(found)
    for found, lines in captions.items():
        for place in reversed(range(len(found))):  # the best on top
            x, y = geometry.to_canvas(found.xyxy[place, :2])
            canvas.text([line[place] for line in lines], x, y, _colour(found, place))
    canvas.text(frame_lines, 0, 0, (255, 255, 255))
    return canvas.image


class _Canvas:
    def __init__(self, image: Image.Image, geometry: Geometry) -> None:
        self.image, self._geometry, self._pen = image, geometry, ImageDraw.Draw(image)
        self._text_size = max(11, max(image.size) // 60)
        self._width = max(2, self._text_size // 7)

    def objects(self, found: Detections) -> None:
        boxes = self._geometry.to_canvas(found.xyxy).round().astype(int).tolist()
        for place, (x1, y1, x2, y2) in reversed(list(enumerate(boxes))):
            colour = _colour(found, place)
            if found._mask_runs is not None and x2 > x1 and y2 > y1:
                width, height = (found.xyxy[place, 2:] - found.xyxy[place, :2]).astype(int)
                inside = mask_in_box(found._mask_runs[place], (width, height))
                opacity = Image.fromarray(inside * np.uint8(_MASK_OPACITY))
                self.image.paste(colour, (x1, y1), opacity.resize((x2 - x1, y2 - y1)))
            corners = x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)
            self._pen.rectangle(corners, outline=colour, width=self._width)
            if found.keypoints is not None:
                self._pose(found.keypoints[place], colour)

    def text(self, lines: Sequence[str], x: float, y: float, colour: Colour) -> None:
        """Above the point if there is room, and always on the picture."""
        height = self._text_size * 5 // 4
        top = y - height * len(lines) if y >= height * len(lines) else y
        for place, line in enumerate(lines):
            font = _font(self._text_size, line.isascii())
            width, row = font.getlength(line) + 2 * self._width, top + place * height
            left = max(min(x, self.image.width - width), 0)
            self._pen.rectangle((left, row, left + width, row + height - 1), colour)
            self._pen.text((left + self._width, row), line, "black", font)

    def _pose(self, keypoints: NDArray[np.float32], colour: Colour) -> None:
        points = self._geometry.to_canvas(keypoints[:, :2], clip=True).tolist()
        is_seen = keypoints[:, 2] >= _LEAST_VISIBILITY
        for start, end in _LIMBS:
            if is_seen[start] and is_seen[end]:
                self._pen.line([*points[start], *points[end]], colour, self._width)
        for place in np.flatnonzero(is_seen):
            self._pen.circle(points[place], self._width + 1, "white", colour)


def _colour(found: Detections, place: int) -> Colour:
    numbers = found.classes if found.track_ids is None else found.track_ids
    return _COLOURS[int(numbers[place]) % len(_COLOURS)]


def _captions(found: Detections) -> list[str]:
    captions = list(map(_caption, found.labels, found.scores))
    if found.track_ids is None:
        return captions
    return [f"#{number} {text}" for number, text in zip(found.track_ids, captions, strict=True)]


def _caption(label: str, score: float) -> str:
    return f"{' '.join(label.split())[:_LONGEST_LABEL]} {score:.0%}"


@functools.lru_cache(maxsize=16)
def _font(size: int, is_ascii: bool) -> Any:
    """Pillow's own has no other letters."""
    if not is_ascii:
        with contextlib.suppress(OSError):
            return ImageFont.truetype("DejaVuSans.ttf", size)
    return ImageFont.load_default(size)


def corners_in(result: Result) -> NDArray[np.int32]:
    if "features" in result._ports:
        packed = np.asarray(result["features"])
        return packed[1:].reshape(-1, 3)[: packed[0], :2]
    return np.asarray(result["points"])[: np.asarray(result["count"])[0]]
