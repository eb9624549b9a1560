"""What SuperPoint admits, and how it names what it does not."""

import math

import pytest

from evkernels.admission import Request, admit
from evkernels.ops.superpoint.contract import output_specs
from evkernels.plan import Target
from evrun import InvalidRequest, Planar, Strided, TensorSpec, Unsupported, ops

LOGITS, DESCRIPTORS = ops.Head("logits"), ops.Head("descriptors")


def call(logits=(6, 8, 65), coarse=(6, 8, 32), outputs=(), target=None, **parameters):
    op = ops.SuperPoint(**{"profile": "lightglue_v1", **parameters})
    specs = (s if isinstance(s, TensorSpec) else TensorSpec(s, "float32") for s in (logits, coarse))
    return Request(op, tuple(specs), tuple(outputs), target)


def with_output(index, *spec):
    outputs = list(output_specs(10, 32))
    outputs[index] = TensorSpec(*spec)
    return call(outputs=outputs)


@pytest.mark.parametrize(
    ("request_", "field", "said"),
    [
        (
            call((6, 8, 64)),
            "inputs[0].shape",
            r"\[H, W, 65\].* got logits \[6, 8, 64\] and .*32\]$",
        ),
        (call(coarse=(6, 9, 32)), "inputs[1].shape", r"\[H, W, D\].* descriptors \[6, 9, 32\]$"),
        (call((1, 65, 6, 8), (1, 32, 6, 8)), "inputs[0].shape", r"transpose\(0, 2, 3, 1\)"),
        (call((1, 65, 6, 65), (1, 32, 6, 65)), "inputs[1].shape", "transpose"),
        (call(coarse=(1, 32, 6, 8)), "inputs[1].shape", "transpose"),
        (call((6, 8, 32), (6, 8, 65)), "inputs[0].shape", "wrong order"),
        (call(heads=[DESCRIPTORS, LOGITS]), "inputs[1].shape", "wrong order"),
        (call((2, 6, 8, 65), (2, 6, 8, 32)), "inputs[0].shape", "after any ones"),
        (call((48, 65), ()), "inputs[0].shape", r"got logits \[48, 65\] and descriptors \[\]"),
        (call((0, 8, 65), (0, 8, 32)), "inputs[0].shape", r"H and W in 1\.\.512"),
        (call((6, 513, 65), (6, 513, 32)), "inputs[0].shape", r"H and W in 1\.\.512"),
        (call(coarse=(6, 8, 4097)), "inputs[1].shape", r"D in 1\.\.4096"),
        (call(TensorSpec((6, 8, 65), "float16")), "inputs[0].dtype", "got float16"),
        (call(TensorSpec((6, 8, 65), "float32", Planar())), "inputs[0].layout", "Planar"),
        (call(coarse=TensorSpec((6, 8, 32), "int8")), "heads[1].scale", "needs one"),
        (call(heads=[LOGITS]), "heads", "one descriptors head, got logits$"),
        (call(heads=[]), "heads", "got none"),
        (call(heads=[LOGITS, ops.Head("boxes")]), "heads", "got logits, boxes"),
        (call(heads=[LOGITS, ops.Head("descriptors", 1)]), "heads[1].level", "got 1"),
        (call(capacity=0), "capacity", r"1\.\.65536, got 0"),
        (call(capacity=65537), "capacity", "got 65537"),
        (call(capacity=9, outputs=output_specs(10, 32)), "capacity", "the 10 points.* got 9"),
        (call(threshold=-0.1), "threshold", r"0\.\.1, got -0.1"),
        (call(threshold=1.5), "threshold", "got 1.5"),
        (call(threshold=math.nan), "threshold", "got nan"),
        (call(nms_radius=33), "nms_radius", r"0\.\.32, got 33"),
        (call(border=-1), "border", r"0\.\.2048, got -1"),
        (with_output(0, (), "float32"), "outputs[0].shape", r"\[K, 2\].* got \[\]"),
        (with_output(0, (0, 2), "float32"), "outputs[0].shape", r"got \[0, 2\]"),
        (with_output(0, (10, 2), "int32"), "outputs[0].dtype", "points must be"),
        (with_output(1, (9,), "float32"), "outputs[1].shape", r"scores must be .*\[10\]"),
        (with_output(2, (10, 32), "float16"), "outputs[2].dtype", "float32, bfloat16 or int8"),
        (with_output(2, (10, 33), "int8"), "outputs[2].shape", r"\[10, 32\]"),
        (with_output(2, (10, 32), "int8", Strided((40, 1))), "outputs[2].layout", "contiguous"),
        (with_output(3, (), "int32"), "outputs[3].shape", "count must be"),
    ],
)
def test_refusals(request_, field, said):
    with pytest.raises(InvalidRequest, match=said) as raised:
        admit(request_)
    assert raised.value.field == field


def test_it_does_not_run_on_the_ev74():
    with pytest.raises(Unsupported, match="a65 only"):
        admit(call(target=Target.EV74))


def test_capacity_comes_from_the_parameter_the_outputs_or_the_default():
    for request, capacity in (
        (call(), 600),
        (call(capacity=7), 7),
        (with_output(3, (1,), "int32"), 10),
    ):
        assert admit(request).output_specs == output_specs(capacity, 32)


@pytest.mark.parametrize("profile", ["lightglue_v1", "magicleap_demo_v1"])
def test_full_hd_at_rank_six_has_a_short_worst_case(profile):
    grid = (1, 1, 1, 135, 240)
    plan = admit(call((*grid, 65), (*grid, 256), profile=profile, capacity=4096))
    assert plan.steps[0].worst_seconds < 5
