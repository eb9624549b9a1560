"""ByteTrack alone, on scenes whose right answer is known."""

import itertools
import math

import numpy as np
import pytest

from evrun.pipelines.process.tracking import ByteTrack, heaviest_matching

FRAME = 1 / 30


def box(x, y=0, width=40, height=100, score=0.95, kind=0):
    return x, y, x + width, y + height, score, kind


def follower(threshold=0.5, ids=None):
    """A tracker, and a function that shows it boxes at a time and returns their ids."""
    tracker = ByteTrack(threshold, ids or itertools.count(1))

    def show(seconds, *boxes):
        rows = np.array(boxes, np.float32).reshape(-1, 6)
        ids = tracker.update(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int32), seconds)
        assert (ids.dtype, ids.shape) == (np.int64, (len(boxes),))
        return ids.tolist()

    return tracker, show


def uneven_times(seed, longest_gap, until):
    times = np.cumsum(np.random.default_rng(seed).integers(1, longest_gap + 1, 200)) * FRAME
    return [0, *times[times < until].tolist()]


@pytest.mark.parametrize("longest_gap", [1, 4, 12])
def test_people_who_cross_keep_their_ids_however_many_frames_are_dropped(longest_gap):
    for seed in range(10):
        _, show = follower()
        random = np.random.default_rng(seed)
        for seconds in uneven_times(seed, longest_gap, until=4):
            people = [box(120 * seconds), box(480 - 120 * seconds, 5), box(700)]
            people = np.array(people) + np.pad(random.normal(0, 1, (3, 4)), ((0, 0), (0, 2)))
            order = random.permutation(3) if seconds else np.arange(3)
            assert show(1.8e9 + seconds, *people[order]) == (order + 1).tolist(), (seed, seconds)


def test_a_hidden_object_is_expected_where_time_has_taken_it():
    _, show = follower()
    for frame in range(15):
        show(frame * FRAME, box(10 * frame))
    assert show(20 * FRAME) == []
    assert show(44 * FRAME, box(140), box(440)) == [2, 1]


@pytest.mark.parametrize("threshold", [0.05, 0.25, 0.9])
def test_a_track_starts_at_the_threshold_and_weaker_boxes_continue_it(threshold):
    _, show = follower(threshold)
    least = ByteTrack.least_score(threshold)
    assert 0 < least < threshold
    assert show(0, box(0, score=threshold), box(200, score=threshold * 0.99)) == [1, 0]
    for frame in range(1, 90):
        assert show(frame * FRAME, box(frame, score=least), box(200, score=least)) == [1, 0]
    assert show(3, box(90, score=least * 0.9)) == [0]


@pytest.mark.parametrize("threshold", [0.05, 0.25, 0.9])
def test_a_confident_box_is_served_before_a_weak_one_that_fits_better(threshold):
    _, show = follower(threshold)
    show(0, box(0))
    assert show(FRAME, box(0, score=0.2), box(20)) == [0, 1]


def test_a_box_that_is_not_confident_is_given_from_its_second_frame_if_that_is_soon():
    _, show = follower(0.25)
    assert show(0, box(0, score=0.3)) == [1]
    assert show(FRAME, box(100, score=0.3), box(200, score=0.3), box(300)) == [0, 0, 2]
    assert show(2 * FRAME, box(200, score=0.3)) == [3]
    assert show(1, box(900, score=0.3)) == [4]


def test_a_newcomer_beside_an_object_that_has_stood_still_does_not_take_its_track():
    _, show = follower()
    for frame in range(10):
        show(frame * FRAME, box(0))
    assert show(10 * FRAME, box(22)) == [2]


def test_a_newcomer_does_not_take_the_track_of_a_box_just_under_a_high_threshold():
    _, show = follower(0.9)
    show(0, box(0))
    assert show(FRAME, box(20), box(0, score=0.85)) == [2, 1]


@pytest.mark.parametrize("gap", [FRAME, 0.3, 1])
@pytest.mark.parametrize(
    "other",
    [
        box(100),
        box(0, 250),
        box(15, 40, width=10, height=20),
        box(-60, -100, width=160, height=300),
        box(0, 40, kind=1),
        box(50, score=0.2),
    ],
    ids=["beside", "below", "smaller", "larger", "another class", "weak and apart"],
)
def test_an_unrelated_box_does_not_take_a_track(other, gap):
    _, show = follower()
    show(0, box(0))
    assert show(gap, other) != [1]
    assert show(gap + FRAME, box(0)) == [1]


def test_a_class_may_flicker_but_not_replace_an_object_that_has_gone():
    _, show = follower()
    for frame, kind in enumerate([2, 2, 7, 2, 7, 7]):
        assert show(frame * FRAME, box(frame, kind=kind)) == [1]
    assert show(6 * FRAME, box(6, kind=2), box(7, kind=7)) == [2, 1]
    show(7 * FRAME)
    assert show(8 * FRAME, box(8, kind=3)) == [3]


@pytest.mark.parametrize(
    ("gap", "misses", "expected"),
    [(FRAME, 40, 1), (FRAME, 50, 2), (0.25, 4, 1), (0.25, 7, 2), (2, 1, 1), (9, 0, 1), (60, 0, 2)],
)
def test_a_lost_track_ends_by_the_clock(gap, misses, expected):
    _, show = follower()
    show(-FRAME, box(0))
    show(0, box(0))
    for frame in range(misses):
        show((frame + 1) * gap)
    assert show((misses + 1) * gap, box(0)) == [expected]


@pytest.mark.parametrize(
    "clock",
    [lambda _: 5, lambda n: -n, lambda n: n % 7 * FRAME, lambda _: math.nan, lambda _: math.inf],
    ids=["stuck", "backward", "looping", "not a number", "infinite"],
)
def test_a_broken_clock_still_follows_objects_and_ends_tracks(clock):
    _, show = follower()
    assert all(show(clock(n), box(5 * n)) == [1] for n in range(60))
    assert all(show(clock(n), box(900)) == [2] for n in range(60, 120))
    assert show(clock(120), box(600), box(300)) == [3, 4]


def test_boxes_of_no_size_or_no_sense_get_ids_and_disturb_no_others():
    _, show = follower()
    odd = [box(300, width=0, height=0), box(400, width=-9), box(math.nan), box(-math.inf)]
    for frame in range(5):
        ids = show(frame * FRAME, box(frame), *odd, box(frame, score=math.nan))
        assert ids == [1, 2, 3, 4, 5, 0]


def test_ids_are_not_reused_after_a_reset_or_by_another_camera():
    ids = itertools.count(1)
    (tracker, door), (_, till) = follower(ids=ids), follower(ids=ids)
    assert (door(0, box(0)), till(0, box(0))) == ([1], [2])
    tracker.reset()
    assert (door(FRAME, box(0)), till(FRAME, box(0))) == ([3], [2])


def test_hundreds_of_neighbours_keep_their_ids():
    _, show = follower()
    random = np.random.default_rng(0)
    for frame in range(5):
        crowd = np.array([box(n % 30 * 20 + 3 * frame, n // 30 * 50) for n in range(600)])
        order = random.permutation(600) if frame else np.arange(600)
        assert show(frame * FRAME, *crowd[order]) == (order + 1).tolist()


@pytest.mark.parametrize("spread", [0, 30, 1e5], ids=["equal", "piled", "scattered"])
def test_endless_new_boxes_get_distinct_ids_in_bounded_memory(spread):
    tracker, show = follower()
    random = np.random.default_rng(0)
    for frame in range(8):
        ids = show(frame * 1e-6, *(box(*place) for place in random.random((300, 2)) * spread))
        assert len(set(ids) - {0}) == 300
        assert len(tracker._tracks) <= 300 + 256


def test_the_matching_is_as_heavy_as_any():
    def best(rows, taken=frozenset()):
        if not rows:
            return 0
        free = (w + best(rows[1:], taken | {c}) for c, w in rows[0].items() if c not in taken)
        return max([best(rows[1:], taken), *free])

    random = np.random.default_rng(0)
    for _ in range(300):
        table = random.integers(-3, 9, random.integers(1, 6, 2)) / 7
        rows = [{column: w for column, w in enumerate(row) if w >= 0} for row in table.tolist()]
        matches = heaviest_matching(dict(enumerate(rows)))
        assert len(set(matches.values())) == len(matches)
        assert sum(rows[row][c] for row, c in matches.items()) == pytest.approx(best(rows))
