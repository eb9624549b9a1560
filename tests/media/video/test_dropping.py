"""The queue that drops frames, for the cases that a real camera's timing cannot be made to give."""

import math
from types import SimpleNamespace

from evrun.media import Frame
from evrun.media.video import stats
from evrun.media.video.dropping import FrameQueue
from evrun.media.video.stats import SourceCounters

NEVER, PAST = math.inf, -math.inf


def put(queue, number, deadline, discontinuity=False):
    pixels = {"planes": (), "format": "gray", "color_matrix": "bt601_full"}
    frame = Frame(id=number, source="a", pts=None, discontinuity=discontinuity, **pixels)
    queue.put(frame, None, deadline)


def marks_in(queue):
    return [(frame.id, frame.discontinuity) for frame, _ in iter(queue.take, None)]


def test_an_expired_frame_takes_older_ones_with_it_and_its_discontinuity_survives():
    counters, freed = SourceCounters(is_live=True), []
    queue = FrameQueue(counters, lambda: freed.append(None))
    put(queue, 0, NEVER, discontinuity=True)
    for number, deadline in [(1, PAST), (2, NEVER), (3, NEVER)]:
        put(queue, number, deadline)
    assert marks_in(queue) == [(2, True), (3, False)]
    assert (counters.snapshot().dropped, len(freed)) == (2, 4)


def test_a_discontinuity_waits_for_a_frame_that_has_yet_to_come():
    queue = FrameQueue(SourceCounters(is_live=True), lambda: None)
    put(queue, 0, PAST, discontinuity=True)
    assert queue.take() is None
    put(queue, 1, NEVER)
    put(queue, 2, NEVER)
    assert marks_in(queue) == [(1, True), (2, False)]


def test_the_rate_of_frames_that_are_seconds_apart(monkeypatch):
    counters, frame = SourceCounters(is_live=True), SimpleNamespace(arrived=0)

    def at(seconds):
        monkeypatch.setattr(stats, "time", SimpleNamespace(monotonic=lambda: seconds))
        return counters

    for seconds in (10, 14):
        at(seconds).count_done(frame)
    assert [at(seconds).snapshot().fps for seconds in (14, 17, 21, 23)] == [0.25, 0.25, 0.25, 0]
