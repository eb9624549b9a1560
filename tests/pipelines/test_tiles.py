import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from evkernels.geometry import Rect
from evrun.pipelines.process.tiles import objects_in, sights_of, tiles_of

sides, counts = st.integers(1, 300), st.integers(1, 8)


@given(sides, sides, counts, counts)
def test_tiles_cover_the_frame_and_stay_inside_it(width, height, columns, rows):
    covered = np.zeros((height, width), bool)
    for x, y, w, h in (tiles := tiles_of((width, height), (columns, rows))):
        assert covered[y : y + h, x : x + w].shape == (h, w) != (height, width)
        covered[y : y + h, x : x + w] = True
    assert covered.all() or not tiles
    assert len(tiles) == columns * rows or min(width, height) < 16 or columns * rows == 1


def test_only_an_edge_inside_the_frame_cuts():
    boxes = np.array([[0, 0, 50, 100], [60, 10, 100, 20], [60, 10, 90, 20]])
    sights = sights_of(boxes, Rect(0, 0, 100, 100), (180, 100))
    assert sights[:, 2].tolist() == [np.inf, 100, np.inf]


VIEWS = [Rect(0, 0, 260, 100), *(Rect(x, 0, 100, 100) for x in (0, 80, 160))]


def grouped(*boxes):
    """Each is x1, y1, x2, y2, its class and its place in VIEWS. The best comes first."""
    table = np.array(boxes)
    sights = np.concatenate([sights_of(row[None, :4], VIEWS[row[5]], (260, 100)) for row in table])
    objects = objects_in(table[:, :4], table[:, 4], table[:, 5], sights)
    return [(members.tolist(), pieces.tolist()) for members, pieces in objects]


def test_a_whole_box_takes_in_its_pieces_and_its_twins():
    piece, whole, twin = (90, 0, 100, 50, 0, 1), (90, 0, 140, 50, 0, 0), (91, 1, 140, 50, 0, 2)
    assert grouped(piece, whole, twin) == [([1, 0, 2], [1])]
    assert grouped(whole, (90, 20, 100, 25, 0, 1)) == [([0, 1], [0])], "a limb"


def test_pieces_that_no_tile_saw_whole_add_up():
    pieces = [(0, 0, 100, 20, 0, 1), (80, 0, 180, 21, 0, 2), (160, 1, 250, 20, 0, 3)]
    assert grouped(*pieces) == [([0, 1, 2], [0, 1, 2])]


def test_a_weaker_box_around_an_object_does_not_become_its_outline():
    pieces = (60, 40, 100, 50, 0, 1), (80, 40, 130, 50, 0, 2)
    for false in (5, 5, 250, 95, 0, 0), (80, 5, 180, 95, 0, 2):
        assert sorted(grouped(*pieces, false)) == [([0, 1], [0, 1]), ([2], [2])]


def test_other_classes_small_things_in_front_and_neighbours_in_one_tile_stay():
    large, other = (0, 0, 50, 50, 0, 0), (0, 0, 50, 50, 1, 1)
    small, neighbour = (5, 5, 15, 15, 0, 1), (2, 2, 50, 50, 0, 0)
    assert len(grouped(large, other, small, neighbour)) == 4
