import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evrun import ops
from tests.models.columns import reduce, scan
from tests.support.columns import chunks

KINDS = ["sum", "min", "max", "extent"]
NAN, INF = np.nan, np.inf


def random_column(rows, dtype, seed=0):
    """Floats span so many powers of two that the order of their sum shows."""
    rng = np.random.default_rng(seed)
    if dtype != "float32":
        return rng.integers(0, 2**32, rows, np.uint32).view(dtype)
    halves = np.float32(rng.normal(size=rows // 2) * 2.0 ** rng.integers(-30, 60, rows // 2))
    return rng.permutation(np.concatenate([halves, -halves, np.ones(rows % 2, np.float32)]))


def check(rig, op, values, mask=None, cuts=((), ()), step=1):
    masks = [] if mask is None else chunks(mask, cuts[1], step)
    inputs = chunks(values, cuts[0], step)
    is_scan = isinstance(op, ops.Scan)
    expected = scan(values, op.inclusive) if is_scan else reduce(values, op.kind, mask)
    names = ["values"] * len(inputs) + ["mask"] * len(masks)
    rig.check(op, inputs + masks, [], expected.tobytes(), input_ports=names)
    return expected


@settings(max_examples=60)
@given(data=st.data(), rows=st.integers(0, 300), step=st.sampled_from([1, 3]))
def test_any_chunks_strides_and_mask(rig, data, rows, step):
    cuts = [data.draw(st.lists(st.integers(0, rows), max_size=3)) for _ in "vm"]
    dtype = data.draw(st.sampled_from(["uint32", "int32", "float32"]))
    values, mask = random_column(rows, dtype, rows), random_column(rows, "uint32") & 0x100
    op = ops.Reduce(kind=data.draw(st.sampled_from(KINDS)))
    check(rig, op, values, mask if data.draw(st.booleans()) else None, cuts, step)
    if dtype != "float32":
        check(rig, ops.Scan(inclusive=data.draw(st.booleans())), values, None, cuts, step)


@pytest.mark.parametrize(
    ("op", "dtype"),
    [
        (ops.Scan(), "int32"),
        (ops.Scan(inclusive=True), "uint32"),
        (ops.Reduce(kind="sum"), "float32"),
        (ops.Reduce(kind="sum"), "int32"),
        (ops.Reduce(kind="extent"), "float32"),
    ],
)
def test_columns_that_workers_share(rig, op, dtype):
    values = random_column(200_003, dtype)
    mask = None if isinstance(op, ops.Scan) else random_column(len(values), "uint32", 1) & 1
    check(rig, op, values, mask, ([7, 7, 70_001], [131_073]), step=2)


def test_a_float_sum_of_more_than_one_wave_of_blocks(rig):
    values = np.tile(random_column(65_537, "float32"), 65)
    devices = [next(reversed(rig.devices))]
    rig.check(
        ops.Reduce(kind="sum"), chunks(values, ()), [], reduce(values, "sum").tobytes(), devices
    )


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("extent", [NAN, 3, -INF, -2, INF], [-2, 3]),
        ("extent", [0, -0.0, 0], [-0.0, 0]),
        ("extent", [NAN, INF], [0, 0]),
        ("max", [], [0]),
        ("sum", [2**24, 1, 1], [2**24 + 2]),
        ("sum", [3e38, 3e38, -3e38], [3e38]),
        ("sum", [3e38, 3e38], [INF]),
        ("sum", [INF, -INF], [NAN]),
    ],
)
def test_the_corners_of_floats(rig, kind, values, expected):
    result = check(rig, ops.Reduce(kind=kind), np.float32(values))
    assert result.tobytes() == np.float32(expected).tobytes()


def test_integers_wrap(rig):
    values = np.uint32([2**32 - 1, 3, 4])
    assert check(rig, ops.Scan(), values).tolist() == [0, 2**32 - 1, 2]
    assert check(rig, ops.Reduce(kind="sum"), values).tolist() == [6]
