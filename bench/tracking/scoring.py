"""Runs a tracker through scenes, and scores it with `motmetrics`."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import motmetrics
import numpy as np
import supervision
from numpy.typing import NDArray
from trackers import ByteTrackTracker
from trackers.utils import iou, state_representations

from bench.tracking.scenes import Floats, Frame, shared_areas
from evrun.pipelines.process.tracking import ByteTrack

_THRESHOLD = 0.25  # the default of `stages.Detect`
_LEAST_IOU = 0.5  # with a person's true box, as in MOTChallenge

# Returns a frame's boxes and their ids, which are negative for those that it leaves out.
Tracker = Callable[[Frame], tuple[Floats, NDArray[np.int64]]]


def ours() -> Tracker:
    tracker = ByteTrack(_THRESHOLD, itertools.count(1))
    return lambda frame: (
        frame.xyxy,
        tracker.update(frame.xyxy, frame.scores, np.zeros(len(frame.xyxy)), frame.seconds) - 1,
    )


class Peer(NamedTuple):
    """Settings of the peer. The defaults are its own."""

    frame_rate: float = 30
    lost_track_buffer: int = 30
    track_activation_threshold: float = 0.7
    high_conf_det_threshold: float = 0.6
    minimum_consecutive_frames: int = 2
    minimum_iou_threshold: float = 0.1
    buffer_ratio: float = 0  # by which it grows boxes before it compares them
    state: str = "XYXY"

    def __call__(self) -> Tracker:
        settings = self._asdict()
        estimator = getattr(state_representations, f"{settings.pop('state')}StateEstimator")
        overlap = iou.BIoU(settings.pop("buffer_ratio"))
        tracker = ByteTrackTracker(**settings, state_estimator_class=estimator, iou=overlap)

        def track(frame: Frame) -> tuple[Floats, NDArray[np.int64]]:
            boxes = supervision.Detections(frame.xyxy, confidence=frame.scores)
            tracked = tracker.update(boxes, timestamp=frame.seconds)
            return tracked.xyxy, tracked.tracker_id

        return track


def idf1(start: Callable[[], Tracker], scenes: Sequence[Sequence[Frame]]) -> float:
    """Of all the scenes together, each with a new tracker."""
    accumulators = []
    for scene in scenes:
        track, accumulator = start(), motmetrics.MOTAccumulator(auto_id=True)
        for frame in scene:
            xyxy, ids = track(frame)
            accumulator.update(
                frame.people, ids[ids >= 0], _distances(frame.true_xyxy, xyxy[ids >= 0])
            )
        accumulators.append(accumulator)
    metrics = motmetrics.metrics.create()
    summary = metrics.compute_many(accumulators, metrics=["idf1"], generate_overall=True)
    return float(summary["idf1"]["OVERALL"])


def _distances(truth: Floats, boxes: Floats) -> Floats:
    """`motmetrics.distances.iou_matrix` calls a function that NumPy 2 no longer has."""
    true_areas, areas = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (truth, boxes))
    shared = shared_areas(truth, boxes)
    overlaps = shared / (true_areas[:, None] + areas - shared)
    return np.where(overlaps >= _LEAST_IOU, 1 - overlaps, np.nan)
