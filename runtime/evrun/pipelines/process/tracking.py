"""ByteTrack (Zhang et al., 2022): gives an object's boxes one id, from frame to frame.

Each track predicts its box with a Kalman filter. The confident boxes are matched to those
predictions first, by their overlap, and the other boxes to the tracks that remain.

The paper counts frames. Here the filter runs on seconds, and a box may be further from a
prediction that is less sure, so a track survives dropped frames.
"""

import heapq
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_CONFIDENT_SCORE = 0.5
_LEAST_SCORE = 0.1
# A box that is not confident is often false, so its track is given only from its second box.
# Where frames are further apart than this, that would be too late.
_LONGEST_WAIT = 0.3

_LEAST_OVERLAP = 0.2
_LEAST_SETTLED_OVERLAP = 0.4  # with a track whose speed is known
_LEAST_WEAK_OVERLAP = 0.5  # many weak boxes are only background
_LEAST_RELABELLED_OVERLAP = 0.7  # a detector may call one vehicle a car, and then a truck
_MOST_SLACK = 3.0
_NEW_TRACK_WEIGHT = 0.7  # a track of one box may be a false one

# A track ends when it has been missed both for so long and in so many frames.
_LOST_SECONDS = 1.5
_LOST_FRAMES = 3
_LONGEST_GAP = 30.0  # seconds, which is longer than a slow model takes between frames
_USUAL_GAP = 1 / 30

_MOST_LOST_TRACKS = 256
_MOST_CHOICES = 8  # of tracks for one box, which bounds the cost of a pile of boxes
_MOST_PIXELS = 1e9

# The filter's variances are in units of the box's own width or height, and of seconds.
_BOX_VARIANCE = 0.07**2
_FIRST_SPEED_VARIANCE = 2.0**2
_SPEED_DRIFT = 0.5**2
_PLACE_DRIFT = 0.1**2
_SIZE_DRIFT = 0.15**2
_SURE_VARIANCE = 0.25**2  # a prediction that is this unsure gets a slack of the root of two


class _Box(NamedTuple):
    x: float  # of the centre
    y: float
    width: float
    height: float
    kind: float
    score: float


@dataclass(slots=True)
class _Track:
    """An object at a steady speed. Both axes have the same covariance, so it is kept once."""

    id: int  # 0 until it is first given
    x: float
    y: float
    width: float
    height: float
    kind: float
    x_speed: float = 0
    y_speed: float = 0
    place_variance: float = _BOX_VARIANCE
    speed_variance: float = _FIRST_SPEED_VARIANCE
    covariance: float = 0
    size_variance: float = _BOX_VARIANCE
    unseen_seconds: float = 0
    misses: int = 0
    is_new: bool = True

    def predict(self, gap: float) -> None:
        self.x += self.x_speed * gap
        self.y += self.y_speed * gap
        drift = _SPEED_DRIFT * gap
        self.place_variance += gap * (
            _PLACE_DRIFT + 2 * self.covariance + gap * (self.speed_variance + drift / 3)
        )
        self.covariance += gap * (self.speed_variance + drift / 2)
        self.speed_variance += drift
        self.size_variance += _SIZE_DRIFT * gap
        self.unseen_seconds += gap

    def correct(self, box: _Box) -> None:
        total = self.place_variance + _BOX_VARIANCE
        place_gain, speed_gain = self.place_variance / total, self.covariance / total
        x_error, y_error = box.x - self.x, box.y - self.y
        self.x += place_gain * x_error
        self.y += place_gain * y_error
        self.x_speed += speed_gain * x_error
        self.y_speed += speed_gain * y_error
        self.speed_variance -= speed_gain * self.covariance
        self.covariance *= 1 - place_gain
        self.place_variance *= 1 - place_gain

        size_gain = self.size_variance / (self.size_variance + _BOX_VARIANCE)
        self.width += size_gain * (box.width - self.width)
        self.height += size_gain * (box.height - self.height)
        self.size_variance *= 1 - size_gain
        self.kind, self.unseen_seconds, self.misses, self.is_new = box.kind, 0, 0, False

    @property
    def slack(self) -> float:
        """A box's distance from the prediction is divided by this."""
        return min(math.sqrt(1 + self.place_variance / _SURE_VARIANCE), _MOST_SLACK)

    @property
    def has_ended(self) -> bool:
        if self.misses >= _LOST_FRAMES:
            return self.is_new or self.unseen_seconds > _LOST_SECONDS
        return self.unseen_seconds > _LONGEST_GAP


class ByteTrack:
    """The tracks of one camera.

    Args:
        threshold: The score at which a box starts a track.
        ids: Gives each new track its id, which must not be 0. Trackers may share it.
    """

    def __init__(self, threshold: float, ids: Iterator[int]) -> None:
        self._threshold, self._ids = threshold, ids
        self.reset()

    @staticmethod
    def least_score(threshold: float) -> float:
        """The score of the weakest box that may continue a track."""
        return min(_LEAST_SCORE, threshold / 2)

    def reset(self) -> None:
        """Ends every track."""
        self._tracks: list[_Track] = []
        self._seconds = math.nan

    def update(
        self, xyxy: NDArray[Any], scores: NDArray[Any], classes: NDArray[Any], seconds: float
    ) -> NDArray[np.int64]:
        """Each box's track id, or 0 for a box that has no track or must wait for its second frame.

        `seconds` is the frame's own time, from any origin.
        """
        can_wait = 0 < seconds - self._seconds < _LONGEST_WAIT
        self._advance(seconds)
        table = _table(xyxy, scores, classes)
        # In the scores' own precision, in which a float32 of 0.9 is not below 0.9.
        starts = (scores >= self._threshold).tolist()
        boxes = [_Box(*row) for row in table.tolist()]
        matches = self._match(table, boxes, starts) if boxes and self._tracks else {}

        for track in self._tracks:
            track.misses += 1
        ids = [0] * len(boxes)
        for index, box in enumerate(boxes):
            if index in matches:
                track = self._tracks[matches[index]]
                track.correct(box)
                ids[index] = track.id = track.id or next(self._ids)
            elif starts[index]:
                if box.score >= _CONFIDENT_SCORE or not can_wait:
                    ids[index] = next(self._ids)
                self._tracks.append(_Track(ids[index], *box[:5]))
        self._limit_lost_tracks()
        return np.array(ids, np.int64)

    def _advance(self, seconds: float) -> None:
        gap, self._seconds = seconds - self._seconds, seconds
        if not gap > 0:  # a source's clock may stick or go back, but its frames still go on
            gap = _USUAL_GAP
        for track in self._tracks:
            track.predict(gap)
        self._tracks = [track for track in self._tracks if not track.has_ended]

    def _limit_lost_tracks(self) -> None:
        lost = [track for track in self._tracks if track.misses]
        if len(lost) > _MOST_LOST_TRACKS:
            lost.sort(key=lambda track: (track.is_new, track.misses))
            seen = [track for track in self._tracks if not track.misses]
            self._tracks = seen + lost[:_MOST_LOST_TRACKS]

    def _match(
        self, table: NDArray[np.float64], boxes: list[_Box], starts: list[bool]
    ) -> dict[int, int]:
        """The index of the track that each box continues."""
        least_score = self.least_score(self._threshold) * (1 - 1e-6)  # allows for float32
        confident, others = dict[int, dict[int, float]](), dict[int, dict[int, float]]()
        for index, choice, overlap, slack in _overlaps(table, self._tracks):
            box, track = boxes[index], self._tracks[choice]
            is_confident = box.score >= _CONFIDENT_SCORE
            weight = overlap * box.score / slack * (_NEW_TRACK_WEIGHT if track.is_new else 1)
            if not track.is_new and overlap < _LEAST_SETTLED_OVERLAP:
                continue
            if box.kind != track.kind:
                if track.misses or overlap / slack < _LEAST_RELABELLED_OVERLAP:
                    continue
                weight /= 2
            if not (is_confident or starts[index]) and (
                overlap < _LEAST_WEAK_OVERLAP or not box.score >= least_score
            ):
                continue
            (confident if is_confident else others).setdefault(index, {})[choice] = weight

        matches = heaviest_matching(confident)
        taken = set(matches.values())
        for weights in others.values():
            for choice in taken.intersection(weights):
                del weights[choice]
        return matches | heaviest_matching(others)


def _table(xyxy: NDArray[Any], scores: NDArray[Any], classes: NDArray[Any]) -> NDArray[np.float64]:
    """A row of `_Box`'s fields for each box. All are finite, and no size is under a pixel."""
    corners = np.fmax(np.fmin(xyxy.reshape(-1, 4).astype(np.float64), _MOST_PIXELS), -_MOST_PIXELS)
    table = np.empty((len(corners), len(_Box._fields)))
    table[:, 0:2] = (corners[:, :2] + corners[:, 2:]) / 2
    table[:, 2:4] = np.maximum(corners[:, 2:] - corners[:, :2], 1)
    table[:, 4] = classes
    table[:, 5] = np.fmin(np.fmax(scores, 0), 1)
    return table


def _overlaps(
    table: NDArray[np.float64], tracks: list[_Track]
) -> Iterator[tuple[int, int, float, float]]:
    """Each box and track that overlap enough, with their IoU after the track's slack, and that."""
    predicted = np.array([(t.x, t.y, t.width, t.height, t.slack) for t in tracks])
    # Most pairs of a crowd are far apart, so one axis thins them out first.
    reach = (table[:, 2, None] + predicted[:, 2]) * (predicted[:, 4] / 2)
    indices, choices = np.nonzero(np.abs(table[:, 0, None] - predicted[:, 0]) < reach)

    box, track = table.T[:4].take(indices, axis=1), predicted.T.take(choices, axis=1)
    shared = (box[2:4] + track[2:4]) / 2 - np.abs(box[:2] - track[:2]) / track[4]
    shared = np.minimum(np.maximum(shared, 0), np.minimum(box[2:4], track[2:4]))
    area = shared[0] * shared[1]
    overlaps = area / (box[2] * box[3] + track[2] * track[3] - area)

    kept = np.nonzero(overlaps >= _LEAST_OVERLAP)[0]
    if len(kept) > _MOST_CHOICES * len(table):
        kept = kept[np.argsort(indices[kept] - overlaps[kept] / track[4, kept] / 2)]
        rank = np.arange(len(kept)) - np.searchsorted(indices[kept], indices[kept])
        kept = kept[rank < _MOST_CHOICES]
    columns = (indices, choices, overlaps, track[4])
    return zip(*(column[kept].tolist() for column in columns), strict=True)


def heaviest_matching(weights: Mapping[int, Mapping[int, float]]) -> dict[int, int]:
    """Gives rows a column each, or none, so that the sum of `weights[row][column]` is greatest.

    This is the Hungarian method, by shortest paths over only the pairs that are given. Rows and
    columns are not negative, so `~row` can be the column that stands for none.
    """
    column_of, row_of, prices = dict[int, int](), dict[int, int](), dict[int, float]()
    for first in weights:
        # Finds the cheapest chain of rows that each give way to the one before.
        queue, settled = list[tuple[float, bool, int, int]](), dict[int, tuple[float, int]]()
        row, base = first, 0.0
        while True:
            heapq.heappush(queue, (base, False, ~row, row))
            for column, weight in weights[row].items():
                if column not in settled:
                    loss = base - weight + prices.get(column, 0)
                    heapq.heappush(queue, (loss, column in row_of, column, row))
            while (step := heapq.heappop(queue))[2] in settled:
                pass
            loss, is_taken, column, row = step
            settled[column] = loss, row
            if not is_taken:
                break
            row = row_of[column]
            base = loss + weights[row][column] - prices.get(column, 0)

        for passed, (its_loss, _) in settled.items():
            prices[passed] = prices.get(passed, 0) + loss - its_loss
        while row != first:
            row_of[column] = row
            column_of[row], column = column, column_of[row]
            row = settled[column][1]
        row_of[column], column_of[first] = first, column
    return {row: column for row, column in column_of.items() if column >= 0}
