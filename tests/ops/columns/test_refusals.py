"""What admission and the SDK refuse of ports, columns, Scan and Reduce."""

import pytest

from evkernels.admission import Request, admit
from evrun import InvalidRequest, Strided, TensorSpec, Unsupported, ops
from evrun.client.ports import input_ports_of

SUM, SCAN = ops.Reduce(kind="sum"), ops.Scan()
U, F = TensorSpec((4,), "uint32"), TensorSpec((4,), "float32")
GRAY = TensorSpec((4, 4, 1), "uint8")


@pytest.mark.parametrize(
    ("op", "inputs", "ports", "message"),
    [
        (SUM, [U, U], "", r"inputs: this Reduce takes 1 \(values\), got 2"),
        (SUM, [U, U], "values", "input_ports: must name each of the 2 inputs, got 1"),
        (SCAN, [U, U], "values mask", r"input_ports\[1\]: must be one of values; got 'mask'"),
        (SUM, [U, U], "mask values", r"input_ports\[1\]: .* order values, mask"),
        (SUM, [U], "mask", "values: is required"),
        pytest.param(SUM, [U] * 4097, "values " * 4097, "at most 4096 chunks, got 4097", id="many"),
        (ops.Histogram(), [GRAY, GRAY], "image image", "image: takes one tensor, got 2"),
        (SUM, [U, U, U], "values values mask", "mask: must have the 8 rows of the values, got 4"),
        (SUM, [F, F], "values mask", r"inputs\[1\].dtype: Reduce's mask must be uint32"),
        (SUM, [U, F], "values values", r"inputs\[1\].dtype: each chunk .* uint32, got float32"),
        (SUM, [TensorSpec((4,), "uint8")], "", r"inputs\[0\].dtype: .* int32 or float32"),
        (SCAN, [F], "", r"inputs\[0\].dtype: Scan's values must be uint32 or int32"),
        (SCAN, [TensorSpec((), "int32")], "", r"inputs\[0\].shape: .* one axis, got \[\]"),
        (SUM, [TensorSpec((4,), "int32", Strided((0,)))], "", "must not overlap"),
    ],
)
def test_inputs(op, inputs, ports, message):
    with pytest.raises(InvalidRequest, match=message):
        admit(Request(op, tuple(inputs), input_ports=tuple(ports.split())))


@pytest.mark.parametrize(
    ("op", "output", "part"),
    [
        (ops.Reduce(kind="extent"), TensorSpec((1,), "uint32"), "shape"),
        (SUM, TensorSpec((1,), "int32"), "dtype"),
        (SCAN, TensorSpec((4,), "uint32", Strided((8,))), "layout"),
    ],
)
def test_outputs(op, output, part):
    with pytest.raises(InvalidRequest, match=rf"outputs\[0\].{part}"):
        admit(Request(op, (U,), (output,)))


def test_more_rows_than_the_device_counts():
    with pytest.raises(Unsupported, match="values: has 4294967296 rows"):
        admit(Request(SUM, (TensorSpec((2**29,), "int32"),) * 8, input_ports=("values",) * 8))


def test_an_unknown_kind():
    with pytest.raises(InvalidRequest, match="kind: must be one of sum, min, max, extent"):
        ops.Reduce(kind="mean")


def test_ports_are_named_only_when_they_must_be():
    assert input_ports_of(SUM).flatten([["a"]], {"mask": None}) == (["a"], ())
    assert input_ports_of(ops.Histogram()).flatten([], {"image": ["a"]}) == ([["a"]], ())
    flat = input_ports_of(SUM).flatten([], {"mask": "m", "values": ("a", "b")})
    assert flat == (["a", "b", "m"], ("values", "values", "mask"))


@pytest.mark.parametrize(
    ("positional", "named", "message"),
    [
        ([[]], {}, "values: needs at least one chunk"),
        ([U], {"mask": []}, "mask: needs at least one chunk"),
        ([U, U], {}, "chunks go in one list, and optional ports by name"),
        ([U], {"values": U}, "values: was also given by position"),
        ([U], {"masks": U}, "masks: is not a port; the inputs are values, mask"),
    ],
)
def test_arguments(positional, named, message):
    with pytest.raises(InvalidRequest, match=message):
        input_ports_of(SUM).flatten(positional, named)
