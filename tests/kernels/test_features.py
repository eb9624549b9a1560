import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evkernels.admission import Request, admit
from evkernels.ops.features.descriptor import FeaturesDesc
from evrun import DeviceFault, ops
from tests.kernels.rig import Bound
from tests.models.features import RING
from tests.support.cases import noise, packed
from tests.support.features import modelled_bytes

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
    check(rig, op, noise((512, 512, 1)) if selection else noise((600, 512, 1)))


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
        desc = FeaturesDesc.from_buffer_copy(ports.plan.descriptor)
        setattr(desc, field, value)
        with pytest.raises(DeviceFault, match=f"refused.*{named}"):
            rig.wait(ports.run(next(iter(rig.devices.values())), bytes(desc)))
