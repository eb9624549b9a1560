"""What Tracker admits, and how it names what it does not."""

import pytest

from evkernels.admission import Request, admit
from evkernels.plan import Target
from evrun import InvalidRequest, Strided, TensorSpec, Unsupported, ops


def image(*shape):
    return TensorSpec(shape, "uint8")


def ints(*shape):
    return TensorSpec(shape, "int32")


def floats(*shape):
    return TensorSpec(shape, "float32")


FRAME = image(20, 30, 1)
PORTS = {"previous": FRAME, "current": FRAME, "points": floats(5, 2), "count": ints(1)}


def request(op=None, outputs=(), target=None, **ports):
    specs = PORTS | ports
    return Request(op or ops.Tracker(), tuple(specs.values()), outputs, target, tuple(specs))


@pytest.mark.parametrize(
    ("call", "field", "said"),
    [
        (request(ops.Tracker(window_half=0)), "window_half", r"1\.\.15, got 0"),
        (request(ops.Tracker(window_half=16)), "window_half", "got 16"),
        (request(ops.Tracker(max_iterations=0)), "max_iterations", r"1\.\.1000, got 0"),
        (request(ops.Tracker(max_iterations=1001)), "max_iterations", "got 1001"),
        (request(ops.Tracker(pyramid_levels=-1)), "pyramid_levels", r"0\.\.4, got -1"),
        (request(ops.Tracker(pyramid_levels=5)), "pyramid_levels", "got 5"),
        (request(ops.Tracker(error_threshold=-1)), "error_threshold", r"0\.\.255, got -1"),
        (request(ops.Tracker(error_threshold=255.5)), "error_threshold", "got 255.5"),
        (request(ops.Tracker(min_eig_threshold=1.5)), "min_eig_threshold", r"0\.\.1, got 1.5"),
        (request(previous=image(20, 30)), "inputs[0].shape", "add the channel axis"),
        (request(previous=image(6, 30, 1)), "inputs[0].shape", r"7\.\.4096, got 6 and 30"),
        (request(previous=image(20, 4097, 1)), "inputs[0].shape", "got 20 and 4097"),
        (request(current=floats(20, 30, 1)), "inputs[1].dtype", "must be uint8"),
        (request(current=image(30, 20, 1)), "inputs[1].shape", "like the previous"),
        (
            request(current=TensorSpec((20, 30, 1), "uint8", Strided((32, 1, 1)))),
            "inputs[1].layout",
            "must be Contiguous",
        ),
        (request(points=image(5, 2)), "inputs[2].dtype", "int32 or float32, got uint8"),
        (request(points=floats(5, 1, 2)), "inputs[2].shape", r"\[K, 2\] .* got \[5, 1, 2\]"),
        (request(points=floats(2)), "inputs[2].shape", r"got \[2\]"),
        (request(points=floats(0, 2)), "inputs[2].shape", r"K in 1\.\.65536"),
        (request(points=floats(65_537, 2)), "inputs[2].shape", "got .65537"),
        (
            request(previous=image(3, 9, 9, 1), current=image(3, 9, 9, 1)),
            "inputs[2].shape",
            r"\[3, K, 2\]",
        ),
        (request(count=ints()), "inputs[3].shape", "count must be"),
        (request(count=floats(1)), "inputs[3].dtype", "count must be"),
        (request(status=image(5)), "inputs[4].dtype", "prior status must be"),
        (request(status=ints(4)), "inputs[4].shape", "prior status must be"),
        (request(outputs=(ints(5, 2), ints(5))), "outputs[0].dtype", "points must be"),
        (request(outputs=(floats(5, 2), ints(6))), "outputs[1].shape", "status must be"),
        (Request(ops.Tracker(), (*PORTS.values(), ints(5))), "inputs", "as status="),
    ],
)
def test_refusals(call, field, said):
    with pytest.raises(InvalidRequest, match=said) as refusal:
        admit(call)
    assert refusal.value.field == field


def test_it_runs_only_on_ev74():
    with pytest.raises(Unsupported, match="ev74 only"):
        admit(request(target=Target.A65))


def test_the_workspace_holds_both_pyramids_above_level_0():
    assert admit(request()).steps[0].workspace.size == 2 * (10 * 15 + 5 * 8 + 3 * 4)
    assert admit(request(ops.Tracker(pyramid_levels=0))).steps[0].workspace is None
