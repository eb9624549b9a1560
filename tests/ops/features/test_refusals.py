"""What Fast and FastBrief admit, and how they name what they do not."""

import pytest

from evkernels.admission import Request, admit
from evkernels.plan import Target
from evrun import InvalidRequest, Strided, TensorSpec, Unsupported, ops


def gray(*shape):
    return TensorSpec((*shape, 1), "uint8")


def int32(*shape):
    return TensorSpec(shape, "int32")


IMAGE = gray(40, 50)
POINTS, SCORES, COUNT = SEPARATE = int32(5, 2), int32(5), int32(1)


def fast(image=IMAGE, outputs=(), kind=ops.Fast, **params):
    return Request(kind(**({} if outputs else {"capacity": 5}) | params), (image,), tuple(outputs))


@pytest.mark.parametrize(
    ("call", "field", "said"),
    [
        (fast(TensorSpec((9, 9, 1), "int8")), "inputs[0].dtype", "uint8, got int8"),
        (fast(TensorSpec((9, 9), "uint8")), "inputs[0].shape", "add the channel axis"),
        (fast(TensorSpec((9, 9, 3), "uint8")), "inputs[0].shape", "convert it to gray"),
        (fast(TensorSpec((9, 9, 1), "uint8", Strided((16, 1, 1)))), "inputs[0].layout", "Strided"),
        (fast(gray(0, 9, 9)), "inputs[0].shape", "positive"),
        (fast(gray(6, 9)), "inputs[0].shape", r"height .* 7\.\.4096, got 6"),
        (fast(gray(9, 4097)), "inputs[0].shape", "width .* got 4097"),
        (fast(gray(40, 30), kind=ops.FastBrief), "inputs[0].shape", r"31\.\.2048, got 30"),
        (fast(gray(2049, 40), kind=ops.FastBrief), "inputs[0].shape", "height .* got 2049"),
        (fast(capacity=None), "capacity", "is required, unless outputs="),
        (fast(capacity=0), "capacity", r"1\.\.65536, got 0"),
        (fast(capacity=65537), "capacity", "got 65537"),
        (fast(outputs=SEPARATE, capacity=6), "capacity", "the 5 points .* got 6"),
        (fast(threshold=-1), "threshold", r"0\.\.255, got -1"),
        (fast(threshold=256), "threshold", "got 256"),
        (fast(grid_columns=2), "grid_rows", "needs both"),
        (fast(grid_rows=2), "grid_columns", "needs both"),
        (fast(grid_columns=0, grid_rows=0), "grid_columns", r"1\.\.4096, got 0"),
        (fast(grid_columns=1, grid_rows=4097), "grid_rows", "got 4097"),
        (fast(minimum_distance=3), "minimum_distance", "without a grid, got 3"),
        (fast(grid_columns=1, grid_rows=1, minimum_distance=-1), "minimum_distance", "got -1"),
        (fast(grid_columns=1, grid_rows=1, minimum_distance=2**32), "minimum_distance", "got 42"),
        (fast(outputs=[POINTS]), "outputs", r"3 \(points, scores, count\), got 1"),
        (fast(outputs=[int32(5, 3), SCORES, COUNT]), "outputs[0].shape", r"K, 2\]"),
        (fast(outputs=[int32(), SCORES, COUNT]), "outputs[0].shape", r"got \[\]"),
        (fast(outputs=[int32(65537, 2), SCORES, COUNT]), "outputs[0].shape", "65536"),
        (fast(outputs=[POINTS, int32(6), COUNT]), "outputs[1].shape", "scores"),
        (fast(outputs=[POINTS, SCORES, TensorSpec((1,), "uint32")]), "outputs[2].dtype", "int32"),
        (fast(gray(2, 9, 9), SEPARATE), "outputs[0].shape", r"\[2, 5, 2\]"),
        (fast(outputs=[int32(15)], encoding="packed"), "outputs[0].shape", r"1 \+ 3K"),
        (fast(outputs=[int32(1)], encoding="packed"), "outputs[0].shape", r"K in 1\.\."),
        (fast(IMAGE, [*SEPARATE, int32(5, 8)], ops.FastBrief), "outputs[3].dtype", "uint8"),
    ],
)
def test_refusals(call, field, said):
    with pytest.raises(InvalidRequest, match=said) as refusal:
        admit(call)
    assert refusal.value.field == field


def test_a65_is_no_target():
    with pytest.raises(Unsupported, match="ev74 only"):
        admit(Request(ops.Fast(capacity=1), (IMAGE,), target=Target.A65))


@pytest.mark.parametrize(
    ("encoding", "ports"),
    [
        (
            "separate",
            {
                "points": int32(3, 5, 2),
                "scores": int32(3, 5),
                "count": int32(3, 1),
                "descriptors": TensorSpec((3, 5, 32), "uint8"),
            },
        ),
        ("packed", {"features": int32(3, 16), "descriptors": int32(3, 5, 8)}),
    ],
)
def test_the_capacity_and_the_outputs_determine_each_other(encoding, ports):
    inferred = admit(fast(gray(3, 31, 31), (), ops.FastBrief, encoding=encoding))
    names = [need.name for need in inferred.outputs]
    assert list(zip(names, inferred.output_specs, strict=True)) == list(ports.items())
    given = admit(fast(gray(3, 31, 31), ports.values(), ops.FastBrief, encoding=encoding))
    assert given.steps[0].descriptor == inferred.steps[0].descriptor


def test_the_workspace_grows_only_with_the_capacity():
    plan = admit(fast(gray(9, 4096, 4096), capacity=65536, grid_columns=4096, grid_rows=4096))
    assert plan.steps[0].workspace.size == 2**20
