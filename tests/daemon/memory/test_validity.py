"""Invalid spans, against a model that knows every byte."""

import gc
import itertools
import random
import tracemalloc

import pytest

from evrun import Strided, TensorSpec
from evrun.daemon.memory.budget import Account, Budget, Charge, Use
from evrun.daemon.memory.validity import (
    MAX_SPANS,
    PREPAID_BYTES,
    JoinedFootprint,
    StridedFootprint,
    Validity,
)
from tests.support.buffers import counting_lines, finish


def charged(quota=1 << 30):
    charge = Charge(Account(Budget(quota), quota, quota), Use.PLANS)
    return Validity(charge), charge


def column(offset, rows=4, width=2, pitch=8):
    spec = TensorSpec((rows, width), "uint8", Strided((pitch, 1)))
    return offset, offset + spec.nbytes, StridedFootprint(offset, spec)


def joined(parts):
    return min(p[0] for p in parts), max(p[1] for p in parts), JoinedFootprint(parts)


def bytes_of(start, end, footprint):
    if isinstance(footprint, JoinedFootprint):
        return set().union(*(bytes_of(*part) for part in footprint.parts))
    return {at for at in range(start, end) if not footprint or (at - start) % 8 < 2}


def why(validity, *part):
    return finish(validity.why_invalid(*part))


@pytest.mark.parametrize("quota", [0, 5000, 1 << 30])
@pytest.mark.parametrize("has_strides", [False, True])
def test_no_invalid_byte_is_ever_read(has_strides, quota):
    pick, (validity, charge), causes = random.Random(quota), charged(quota), {}

    def part():
        start = pick.randrange(300)
        if has_strides and pick.random() < 0.6:
            return column(start // 10 * 10)
        return start, start + pick.choice([0, 1, 3, 10, 60]), None

    for step in range(600):
        written = part()
        if pick.random() < 0.3:
            validity.invalidate(*written, f"step {step}")
            causes |= dict.fromkeys(bytes_of(*written), f"step {step}")
        else:
            validity.overwritten(*written)
            causes = {at: causes[at] for at in causes.keys() - bytes_of(*written)}
            assert why(validity, *written) is None or quota < 1 << 30
        for read in (part(), joined([part() for _ in range(3)])):
            expected, found = (
                {causes.get(at) for at in bytes_of(*read)} - {None},
                why(validity, *read),
            )
            assert found or not expected
            if not has_strides and quota == 1 << 30:
                assert found in (expected or {None})
    assert validity._gaps == [b.start - a.end for a, b in itertools.pairwise(validity.spans)]
    validity.overwritten(0, 1000, None)
    assert (validity.spans, charge.nbytes) == ([], 0)


@pytest.mark.parametrize("quota", [0, 50_000, 1 << 30])
@pytest.mark.parametrize(
    ("cause", "has_strides"),
    [("brief", True), ("\U0001f4f7" * 1000, False)],
    ids=["strided", "long"],
)
def test_spans_take_no_more_than_they_pay(quota, cause, has_strides):
    def part(n):
        spec = TensorSpec([300 + n] * 6, "uint8", Strided([1000 + n, *[0] * 5]))
        start = (n + 1) << 20
        return start, start + spec.nbytes, StridedFootprint(start, spec) if has_strides else None

    def fill(validity):
        for n in range(300):
            validity.invalidate(*part(n), f"{n}{cause}")
        for n in range(300 * has_strides):
            validity.overwritten(*part(n)[:2], part(n + 1)[2])

    validity, charge = charged(quota)
    tracemalloc.start()
    try:
        fill(validity)
        assert len(validity.spans) == MAX_SPANS or quota < 1 << 30
        assert all(why(validity, (n + 1) << 20, ((n + 1) << 20) + 1, None) for n in range(300))
        gc.collect()  # which empties the lists where Python keeps freed tuples
        taken = tracemalloc.get_traced_memory()[0]
        del validity
        gc.collect()
        taken -= tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert taken <= charge.nbytes + PREPAID_BYTES
    assert charge.nbytes <= min(quota, 3 * taken)


def test_thousands_of_chunks_are_not_compared_with_each_span():
    validity = Validity()
    for n in range(MAX_SPANS):
        validity.invalidate(128 * n + 4, 128 * n + 8, None, "lost")
    rows = [(8 * row, 8 * row + 4, None) for row in reversed(range(4096))]
    read = joined(rows)
    with counting_lines() as counted:
        assert why(validity, *read) is None
    assert counted.lines < 20 * len(rows)
    assert why(validity, *joined([*rows, (803, 901, None)])) == "lost"


def test_interleaved_tensors_are_told_apart_only_while_that_is_quick():
    validity = Validity()
    for n in range(64):
        validity.invalidate(*column(n, width=1, pitch=256), "lost")
    beside = [column(64 + n, width=1, pitch=256) for n in range(64)]
    assert why(validity, *joined(beside[:4])) is None
    assert why(validity, *joined(beside)) == "lost"


def test_joining_spans_that_overlap_loses_no_invalid_byte():
    validity = Validity()
    validity.invalidate(0, 10_000, None, "first")
    for offset in range(300):
        validity.invalidate(*column(offset), "later")
    assert why(validity, 9_999, 10_000, None)
