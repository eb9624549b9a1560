import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evkernels.admission import Request, admit
from evkernels.ops.features.descriptor import FeaturesDesc
from evrun import DeviceFault, ops
from reference.features import RING, corners
from tests.ops.features.images import crowded_corners, modelled_bytes
from tests.ops.rig import Bound
from tests.support.images import noise, packed

CONTENTS = {
    "noise": noise,
    "faint": lambda shape: noise(shape) // 64,
    "ties": lambda shape: np.where(noise(shape) < 60, 255, 0).astype(np.uint8),
    "specks": lambda shape: np.where(noise(shape) < 3, noise(shape, 1), 128).astype(np.uint8),
}


def check(rig, op, images):
    rig.check(op, [packed(images)], [], modelled_bytes(op, images))


def grid(columns, rows, distance=0):
    return {"grid_columns": columns, "grid_rows": rows, "minimum_distance": distance}


def int32(*values):
    return np.int32(values).tobytes()


def check_dots(rig, op, shape, dots, expected):
    """Dots are x, y and level, on black. One that has few others on its ring scores its level."""
    image = np.zeros((*shape, 1), np.uint8)
    for x, y, level in dots:
        image[y, x] = level
    record = np.frombuffer(modelled_bytes(op, image), np.int32)
    assert list(map(tuple, record[1:][: 3 * record[0]].reshape(-1, 3).tolist())) == expected
    rig.check(op, [packed(image)], [], record.tobytes(), devices=rig.devices)


SIDES = st.integers(1, 5) | st.integers(1, 120)


@settings(max_examples=40)
@given(
    kind=st.sampled_from([(ops.Fast, 6), (ops.FastBrief, 30)]),
    outer=st.lists(st.integers(1, 2), max_size=3),
    centres=st.tuples(st.integers(1, 60), st.integers(1, 100)),
    content=st.sampled_from(list(CONTENTS)),
    capacity=st.integers(1, 400),
    threshold=st.sampled_from([0, 1, 30, 127, 128, 254]),
    encoding=st.sampled_from(ops.FeatureEncoding),
    selection=st.just({}) | st.builds(grid, SIDES, SIDES, st.integers(0, 20)),
)
def test_any_request(rig, kind, outer, centres, content, capacity, threshold, encoding, selection):
    make, margin = kind
    op = make(capacity=capacity, threshold=threshold, encoding=encoding, **selection)
    check(rig, op, CONTENTS[content]((*outer, *np.add(centres, margin), 1)))


def test_every_tail(rig):
    for centres in (*range(1, 66), 255, 256, 257, 1023, 1024, 1025, 1057):
        check(rig, ops.Fast(capacity=2000, threshold=0), noise((12, centres + 6, 1), centres))
    for centres in (1, 13, 14, 15, 29, 30, 31, 62, 63, 64):
        check(rig, ops.FastBrief(capacity=300, threshold=0), noise((60, centres + 30, 1), centres))


def test_an_arc_needs_nine_pixels_and_scores_its_weakest(rig):
    """Each start, length and polarity, with the weakest pixel at each end and in the middle."""
    image, expected = np.full((7, 7 * 16 * 12, 1), 100, np.uint8), []
    arcs = np.ndindex(16, 2, 2, 3)
    for x, (start, is_long, is_dark, weakest) in zip(range(3, 9999, 7), arcs, strict=False):
        for step in range(8 + is_long):
            dx, dy = RING[(start + step) % 16]
            image[3 + dy, x + dx] = 100 + (40 if step == 4 * weakest else 60) * (-1) ** is_dark
        expected += [[x, 3, 40]] * is_long
    op = ops.Fast(capacity=1344, encoding="packed")
    triples = np.frombuffer(modelled_bytes(op, image), np.int32)[1:].reshape(-1, 3)
    assert triples[triples[:, 0] % 7 == 3].tolist() == expected
    check(rig, op, image)


@pytest.mark.parametrize(
    ("level", "threshold", "found"), [(31, 30, 1), (30, 30, 0), (255, 254, 1), (255, 255, 0)]
)
def test_a_lone_pixel_scores_its_contrast(rig, level, threshold, found):
    image = np.zeros((9, 50, 1), np.uint8)
    image[4, 20] = level
    expected = int32(*np.multiply([1, 20, 4, level, 0, 0, 0], found))
    op = ops.Fast(capacity=2, threshold=threshold, encoding="packed")
    rig.check(op, [packed(image)], [], expected)


@pytest.mark.parametrize("level", [99, 100, 101])
def test_only_a_stronger_neighbour_suppresses(rig, level):
    """Each direction, at each column of a vector and of the tail, and across each band's edge."""
    dots, expected = [], []
    neighbours = [(dx - 1, dy - 1) for dx, dy in np.ndindex(3, 3) if (dx, dy) != (1, 1)]
    for row, column in np.ndindex(8, 33):
        (dx, dy), x, y = neighbours[row], 4 + 7 * column, 4 + 7 * row + column % 2
        dots += [(x, y, 100), (x + dx, y + dy, level)]
        expected += [dot for dot in dots[-2:] if dot[2] == max(level, 100)]
    expected.sort(key=lambda dot: (dot[1], dot[0]))
    check_dots(rig, ops.Fast(capacity=600, encoding="packed"), (59, 233), dots, expected)


@pytest.mark.parametrize("kind", [ops.Fast, ops.FastBrief])
@pytest.mark.parametrize("selection", [{}, grid(1, 1)])
def test_a_neighbour_in_another_band_suppresses(rig, kind, selection):
    """Every row has a dot that loses to the next row's, and one that loses to the last row's."""
    dots, expected = [], []
    for y in range(15, 27):
        x = 15 + 12 * (y - 15)
        dots += [(x, y, 50), (x, y + 1, 90), (x + 6, y, 90), (x + 6, y + 1, 50)]
        expected += [(x + 6, y, 90), (x, y + 1, 90)]
    op = kind(capacity=48, encoding="packed", **selection)
    check_dots(rig, op, (43, 170), dots, expected)


@pytest.mark.parametrize(
    ("levels", "kept"),
    [
        ((50, 60, 70), [2]),  # a suppressed candidate still suppresses
        ((70, 70, 70), [0, 1, 2]),
        ((70, 50, 60), [0, 2]),
        ((60, 60, 70), [0, 2]),
    ],
)
def test_three_in_a_row(rig, levels, kept):
    dots = [(20 + index, 4, level) for index, level in enumerate(levels)]
    op = ops.Fast(capacity=3, encoding="packed")
    check_dots(rig, op, (9, 50), dots, [dots[index] for index in kept])


@pytest.mark.parametrize("side", [41, 60, 77])
@pytest.mark.parametrize(("kind", "border"), [(ops.Fast, 3), (ops.FastBrief, 15)])
def test_a_neighbour_counts_wherever_its_ring_fits(rig, kind, border, side):
    """At each edge and corner of the centres, a dot has a stronger one just outside."""
    ends = {-1: border, 0: side // 2, 1: side - 1 - border}
    places = [(ends[dx], ends[dy], dx, dy) for dy in ends for dx in ends]
    inside = [(x, y, 50) for x, y, _, _ in places]
    outside = [(x + dx, y + dy, 90) for x, y, dx, dy in places if dx or dy]
    expected = inside if kind is ops.Fast else [inside[4]]
    check_dots(rig, kind(capacity=9, encoding="packed"), (side, side), inside + outside, expected)


@pytest.mark.parametrize("selection", [{}, grid(2, 1)])
def test_a_suppressed_candidate_takes_no_slot_or_quota(rig, selection):
    """The first loses to a neighbour in the next row and the next cell."""
    dots = [(29, 5, 80), (30, 6, 90), (10, 12, 40)]
    op = ops.Fast(capacity=2, encoding="packed", **selection)
    check_dots(rig, op, (20, 60), dots, dots[1:])


def test_no_score_outlives_its_row_or_image(rig):
    images = np.zeros((2, 20, 50, 1), np.uint8)
    images[0, 3, 20], images[0, 7, 20], images[0, 16, 45] = 90, 50, 200
    images[1, 3, 45], images[1, 4, 21] = 40, 35
    expected = int32(3, 20, 3, 90, 20, 7, 50, 45, 16, 200, 2, 45, 3, 40, 21, 4, 35, 0, 0, 0)
    rig.check(ops.Fast(capacity=3, encoding="packed"), [packed(images)], [], expected)


@pytest.mark.parametrize("selection", [{}, grid(2, 2, 3)])
def test_a_flat_image_gives_only_zeros(rig, selection):
    image = packed(np.full((70, 70, 1), 200, np.uint8))
    op = ops.FastBrief(capacity=9, threshold=0, **selection)
    rig.check(op, [image], [], bytes(9 * (12 + 32) + 4))


def test_quota_is_not_lent_and_nothing_is_refilled(rig):
    image = np.zeros((20, 60, 1), np.uint8)
    for x, y, score in [(5, 5, 90), (8, 9, 80), (12, 5, 70), (35, 5, 50), (25, 12, 50)]:
        image[y, x] = score
    for distance, expected in [
        (5, int32(3, 5, 5, 90, 8, 9, 80, 35, 5, 50, 0, 0, 0)),
        (6, int32(2, 5, 5, 90, 35, 5, 50, 0, 0, 0, 0, 0, 0)),
    ]:
        op = ops.Fast(capacity=4, encoding="packed", **grid(3, 1, distance))
        rig.check(op, [packed(image)], [], expected)


@pytest.mark.parametrize("distance", range(2, 11))
def test_each_short_distance(rig, distance):
    op = ops.Fast(capacity=2000, threshold=0, encoding="packed", **grid(1, 1, distance))
    check(rig, op, noise((90, 103, 1)))


def test_a_short_distance_in_an_image_too_large_for_a_bitmap(rig):
    image = np.zeros((2100, 4096, 1), np.uint8)
    for x, y, score in [(4090, 2094, 90), (4087, 2090, 80), (4090, 2088, 70), (15, 15, 60)]:
        image[y, x] = score
    op = ops.Fast(capacity=4, encoding="packed", **grid(1, 1, 6))
    rig.check(
        op, [packed(image)], [], int32(3, 4090, 2094, 90, 4090, 2088, 70, 15, 15, 60, 0, 0, 0)
    )


def test_the_vendors_descriptor(rig):
    """The ramp wraps at (32, 32), which makes that a corner."""
    y, x = np.indices((64, 64, 1))[:2]
    image = ((3 * x + 5 * y) % 256).astype(np.uint8)
    words = "62cbb37d 251f182c 5a9ae013 ec45a131 94a70091 ef443215 4f9d5315 32f8955c"
    op = ops.FastBrief(capacity=900, threshold=0, encoding="packed")
    record = np.frombuffer(modelled_bytes(op, image), np.uint32)
    slot = record[1:2701].reshape(-1, 3)[:, :2].tolist().index([32, 32])
    assert " ".join(f"{word:08x}" for word in record[2701:].reshape(-1, 8)[slot]) == words
    check(rig, op, image)


@pytest.mark.parametrize("content", ["noise", "ties"])
@pytest.mark.parametrize(
    "selection", [{}, grid(1, 1), grid(5, 7, 4), grid(60, 50, 2), grid(3, 2, 2**31 - 1)]
)
def test_workers_share_an_image(rig, selection, content):
    check(rig, ops.FastBrief(capacity=333, **selection), CONTENTS[content]((101, 131, 1)))


def test_workers_share_each_image_of_a_small_batch(rig):
    check(rig, ops.Fast(capacity=900, **grid(4, 4, 9)), CONTENTS["specks"]((2, 512, 513, 1)))


@pytest.mark.parametrize(
    ("kind", "shape"),
    [(ops.Fast, (4096, 8)), (ops.Fast, (8, 4096)), (ops.FastBrief, (32, 2048))],
)
def test_the_longest_sides(rig, kind, shape):
    check(rig, kind(capacity=3000, **grid(2, 3, 3)), noise((*shape, 1)))


@pytest.mark.parametrize("selection", [{}, grid(1, 1), grid(256, 256, 2)])
def test_the_largest_capacity(rig, selection):
    op = ops.Fast(capacity=65536, threshold=0, **selection)
    image = crowded_corners((72, 4096, 1))
    assert len(corners(image[..., 0], 0)) > op.capacity
    check(rig, op, image)


@pytest.mark.parametrize(
    ("field", "value", "named"),
    [
        ("images", 0, "images"),
        ("images", 2, "span.size"),
        ("width", 30, "width"),
        ("height", 2049, "height"),
        ("capacity", 0, "capacity"),
        ("capacity", 65537, "capacity"),
        ("capacity", 6, "span.size"),
        ("threshold", 256, "threshold"),
        ("encoding", 1, "span.size"),
        ("encoding", 2, "encoding"),
        ("grid_rows", 1, "grid_columns"),
        ("minimum_distance", 1, "needs a grid"),
    ],
)
def test_the_firmware_refuses_a_damaged_field(rig, field, value, named):
    image = packed(noise((40, 40, 1)))
    with Bound(admit(Request(ops.FastBrief(capacity=5), (image.spec,))), [image]) as ports:
        desc = FeaturesDesc.from_buffer_copy(ports.plan.steps[0].descriptor)
        setattr(desc, field, value)
        with pytest.raises(DeviceFault, match=f"refused.*{named}"):
            rig.wait(ports.run(next(iter(rig.devices.values())), bytes(desc)))
