"""What Argmax admits, and how it names what it does not."""

import pytest

from evkernels.admission import Request, admit
from evkernels.plan import Target
from evrun import InvalidRequest, MlaTiled, Planar, Strided, TensorSpec, Unsupported, ops

LOGITS = TensorSpec((4, 5, 6), "int8")


def argmax(source=LOGITS, *outputs, target=None, **params):
    return Request(ops.Argmax(**params), (source,), outputs, target)


def int8(shape, *layout):
    return TensorSpec(shape, "int8", *layout)


@pytest.mark.parametrize(
    ("call", "field", "said"),
    [
        (argmax(TensorSpec((4,), "float16")), "inputs[0].dtype", "or float32, got float16"),
        (argmax(TensorSpec((4,), "int32")), "inputs[0].dtype", "got int32"),
        (argmax(int8((4, 5, 6), Planar())), "inputs[0].layout", "got Planar"),
        (argmax(int8((4, 5), Strided((4, 1)))), "inputs[0].layout.byte_strides", "overlap"),
        (argmax(int8((4, 5), Strided((0, 1)))), "inputs[0].layout.byte_strides", "overlap"),
        (argmax(int8(())), "inputs[0].shape", "at least one axis"),
        (argmax(int8((4, 0))), "inputs[0].shape", r"1\.\.2147483647 .* axis -1 of \[4, 0\] has 0"),
        (argmax(int8((0, 0)), axis=0), "inputs[0].shape", "has 0"),
        (argmax(int8((2**31,))), "inputs[0].shape", "has 2147483648"),
        (argmax(axis=3), "axis", r"-3\.\.2 .* got 3"),
        (argmax(axis=-4), "axis", "got -4"),
        (argmax(LOGITS, TensorSpec((4, 5), "uint8")), "outputs[0].dtype", "int32"),
        (argmax(LOGITS, TensorSpec((4, 5, 1), "int32")), "outputs[0].shape", r"\[4, 5\]"),
        (argmax(LOGITS, TensorSpec((4, 5), "int32"), keepdims=True), "outputs[0].shape", "5, 1"),
        (
            argmax(LOGITS, TensorSpec((4, 5), "int32", Strided((24, 4)))),
            "outputs[0].layout",
            "contiguous",
        ),
    ],
)
def test_an_invalid_request(call, field, said):
    with pytest.raises(InvalidRequest, match=said) as refusal:
        admit(call)
    assert refusal.value.field == field


@pytest.mark.parametrize(
    ("call", "field", "said"),
    [
        (argmax(target=Target.EV74), "target", "a65 only, got ev74"),
        (argmax(int8((2**16, 2**16))), "inputs[0]", "32-bit"),
        (argmax(int8((2**32, 2, 2), MlaTiled((2**32, 2, 2)))), "inputs[0]", "32-bit"),
        (argmax(int8((2**30, 1))), "outputs[0]", "32-bit"),
    ],
)
def test_an_unsupported_request(call, field, said):
    with pytest.raises(Unsupported, match=said) as refusal:
        admit(call)
    assert refusal.value.field == field


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (argmax(int8((2**31 - 1,))), ()),
        (argmax(axis=-3, keepdims=True), (1, 5, 6)),
        (argmax(int8((0, 2**40, 3))), (0, 2**40)),
        (argmax(int8((3, 0), MlaTiled((2, 2))), axis=0), (0,)),
    ],
)
def test_the_limits_themselves_are_admitted(call, shape):
    plan = admit(call)
    assert (plan.steps[0].target, plan.output_specs) == ("a65", (TensorSpec(shape, "int32"),))
