"""Scan and Reduce, and the reader of chunks under them."""

import ctypes

import numpy as np
import pytest

from evkernels.admission import Request, admit
from evkernels.chunks import Chunk
from evkernels.ops.reduce.contract import ReduceDesc
from evkernels.ops.scan.contract import ScanDesc
from evrun import DeviceFault, ops
from reference.reduce import reduce
from reference.scan import scan
from tests.ops.columns.chunking import DTYPES, chunks, column, port_names, random_mask
from tests.ops.rig import Bound

each_dtype = pytest.mark.parametrize("dtype", DTYPES)


@pytest.fixture(autouse=True)
def _one_check_on_cvu(rig, _first_checks_run_on_cvu_too):
    rig.cvu_checks_left = 1


def check_reduce(rig, kind, values, mask=None, cuts=(), mask_cuts=(), steps=(1,), expected=None):
    parts = chunks(values, cuts, steps)
    masks = [] if mask is None else chunks(mask, mask_cuts, steps[::-1])
    result = reduce(kind, values, mask).tobytes()
    assert expected is None or result == np.array(expected, values.dtype).tobytes()
    rig.check(ops.Reduce(kind=kind), parts + masks, [], result, None, port_names(parts, masks))


def check_scan(rig, inclusive, values, cuts=(), steps=(1,)):
    parts, expected = chunks(values, cuts, steps), scan(values, inclusive).tobytes()
    rig.check(ops.Scan(inclusive=inclusive), parts, [], expected, None, port_names(parts))


@each_dtype
def test_tails(rig, dtype):
    for rows in (0, 1, 2, 7, 15, 16, 17, 33, 65, 130):
        mask = random_mask(rows, rows) if rows % 3 else None
        for kind in ("sum", "extent"):
            check_reduce(rig, kind, column(rows, dtype, rows), mask)


@each_dtype
@pytest.mark.parametrize("kind", ops.ReduceKind)
def test_values_and_mask_have_their_own_boundaries(rig, kind, dtype):
    values, mask = column(5000, dtype), random_mask(5000)
    check_reduce(rig, kind, values, mask, (0, 3, 3, 2500, 5000), (1, 37, 37), (1, 3))


@each_dtype
def test_workers_start_inside_chunks(rig, dtype):
    values, mask = column(270_001, dtype), random_mask(270_001)
    for kind in ("sum", "extent"):
        check_reduce(rig, kind, values, mask, (7, 65_536, 140_001), (99_999,), (1, 1, 2))


def test_a_float_sum_of_more_than_one_wave_of_blocks(rig):
    values = np.resize(column(70_001, "float32"), 65 * 65_536 + 5)
    expected = reduce("sum", values).tobytes()
    rig.check(ops.Reduce(kind="sum"), chunks(values), [], expected, list(rig.devices)[-1:])


@pytest.mark.parametrize(
    ("kind", "dtype", "values", "mask", "expected"),
    [
        ("sum", "uint32", [2**32 - 1, 3], None, [2]),
        ("sum", "int32", [2**31 - 1, 1], None, [-(2**31)]),
        ("sum", "float32", [2**24, 1, 1], None, [2**24 + 2]),
        ("sum", "float32", [3e38, 3e38, -3e38], None, [3e38]),
        ("sum", "float32", [3e38, 3e38], None, [np.inf]),
        ("sum", "float32", [np.inf, -np.inf], None, [np.nan]),
        ("sum", "float32", [np.nan, 1e-45], [0, 1], [1e-45]),
        ("sum", "float32", [-0.0], None, [0.0]),
        ("extent", "float32", [np.nan, -1, np.inf, 2, -np.inf], None, [-1, 2]),
        ("extent", "float32", [0.0, -0.0, 0.0], None, [-0.0, 0.0]),
        ("extent", "float32", [np.nan, np.inf], None, [0, 0]),
        ("extent", "uint32", [2**32 - 1], None, [2**32 - 1] * 2),
        ("extent", "int32", [-(2**31)], None, [-(2**31)] * 2),
        ("min", "uint32", [5, 6], [0, 0], [0]),
        ("max", "int32", [-5, -6, 9], [1, 2, 0], [-5]),
    ],
)
def test_known_answers(rig, kind, dtype, values, mask, expected):
    rig.cvu_checks_left = 0
    check_reduce(rig, kind, np.array(values, dtype), mask and np.uint32(mask), expected=expected)


@pytest.mark.parametrize(("inclusive", "dtype"), [(False, "uint32"), (True, "int32")])
def test_scan_carries_across_chunks_and_workers(rig, inclusive, dtype):
    check_scan(rig, inclusive, column(100_003, dtype), (0, 9, 9, 40_000, 77_777), (1, 2))
    for rows in (0, 1, 2, 7, 33):
        check_scan(rig, inclusive, column(rows, dtype))


def refusal(rig, op, struct, damage):
    parts = chunks(column(40, "uint32"), (10,))
    plan = admit(Request(op, tuple(part.spec for part in parts), input_ports=port_names(parts)))
    with Bound(plan, parts) as ports:
        descriptor, relocations = bytearray(ports.descriptor), list(ports.relocations)
        last = Chunk.from_buffer(descriptor, ctypes.sizeof(struct) + ctypes.sizeof(Chunk))
        damage(struct.from_buffer(descriptor), last, relocations)
        with pytest.raises(DeviceFault) as caught:
            rig.wait(ports.run(next(iter(rig.devices.values())), bytes(descriptor), relocations))
    return str(caught.value)


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("buffer", 64, "chunk.buffer"),
        ("buffer", 2, "chunk.rows"),
        ("offset", 2, "chunk.stride"),
        ("offset", 4, "chunk.rows"),
        ("offset", 2**32 - 4, "chunk.rows"),
        ("rows", 2**30 + 30, "chunk.rows"),
        ("rows", 29, "columns.rows"),
        ("stride", 0, "chunk.stride"),
        ("stride", 2**31, "chunk.rows"),
        ("type", 3, "columns.type"),
        ("value_chunks", 0, "columns.value_chunks"),
        ("value_chunks", 3, "header.size"),
        ("mask_chunks", 2**32 - 1, "columns.mask_chunks"),
    ],
)
def test_the_firmware_checks_the_table(rig, field, value, expected):
    def damage(desc, chunk, _):
        setattr(chunk if hasattr(chunk, field) else desc.columns, field, value)

    assert expected in refusal(rig, ops.Reduce(kind="sum"), ReduceDesc, damage)
    assert expected in refusal(rig, ops.Scan(), ScanDesc, damage)


def test_the_firmware_refuses_an_output_inside_a_chunk(rig):
    def damage(_, __, relocations):
        relocations[0] = relocations[-1]._replace(slot=relocations[0].slot)

    assert "overlaps the chunk" in refusal(rig, ops.Reduce(kind="sum"), ReduceDesc, damage)
