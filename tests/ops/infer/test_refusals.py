"""Which tensors fit a model's ports. Admission needs no model."""

from dataclasses import replace

import pytest

from evkernels.admission import Request, admit
from evkernels.ops.infer.parameters import ModelSignature
from evrun import InvalidRequest, Planar, Strided, TensorSpec, Unsupported, ops

IMAGES, SCORES = ("images", "float32", (-1, 3, 8, 6)), ("scores", "float32", (-1, 5))
MASK = ("mask", "int64", (-1, -1, -1))


def model(inputs=(IMAGES,), outputs=(SCORES,), **changes):
    fields = {"name": "m", "revision": "r", "max_batch": 4, "timeout_seconds": 1} | changes
    return ModelSignature(inputs=inputs, outputs=outputs, **fields)


def floats(*shape, layout=None):
    return TensorSpec(shape, "float32", *filter(None, [layout]))


def plan_of(signature, *inputs, **more):
    return admit(Request(ops.Infer(model=signature), inputs, **more))


@pytest.mark.parametrize("declared", [-1, 1])
@pytest.mark.parametrize(
    ("spec", "batch"),
    [
        (floats(3, 8, 6), 1),
        (floats(4, 3, 8, 6), 4),
        (floats(8, 6, 3, layout=Planar()), 1),
        (floats(2, 8, 6, 3, layout=Planar()), 2),
    ],
)
def test_the_stored_order_counts_and_the_batch_is_filled_in(spec, batch, declared):
    ports = [("images", "float32", (declared, 3, 8, 6))], [("scores", "float32", (declared, 5))]
    assert plan_of(model(*ports), spec).output_specs == (floats(batch, 5),)


def test_a_model_without_a_batch_takes_its_own_shapes_only():
    fixed = model([("x", "float32", (2, 3))], [("y", "bool", ())])
    assert plan_of(fixed, floats(2, 3)).output_specs == (TensorSpec((), "bool"),)
    with pytest.raises(InvalidRequest, match=r"x must be \[2, 3\], got \[1, 3\]"):
        plan_of(fixed, floats(1, 3))


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ([floats(5, 3, 8, 6)], r"batch must be in 1..4, got 5; .* max_batch in m.toml"),
        ([floats(0, 3, 8, 6)], "batch must be in 1..4, got 0"),
        ([floats(8, 6, 3)], r"must be \[N, 3, 8, 6\], got \[8, 6, 3\]; put the channels first"),
        ([floats(3, 8, 6, layout=Planar())], r"stored as \[6, 3, 8\]; use Contiguous"),
        ([floats(8, 6)], r"must be \[N, 3, 8, 6\], got \[8, 6\]$"),
        ([floats(3, 8, 6, layout=Strided((400, 40, 4)))], "must be Contiguous or Planar"),
        ([TensorSpec((3, 8, 6), "uint8")], "images must be float32, got uint8"),
        ([], r"takes 1 \(images\), got 0"),
    ],
)
def test_an_input_that_does_not_fit(inputs, said):
    with pytest.raises(InvalidRequest, match=said):
        plan_of(model(), *inputs)


def test_inputs_share_their_batch_and_no_free_axis_is_empty():
    masked, images = model([IMAGES, MASK]), floats(2, 3, 8, 6)
    assert plan_of(masked, images, TensorSpec((2, 7, 9), "int64")).output_specs == (floats(2, 5),)
    with pytest.raises(InvalidRequest, match="mask must have the batch of images, 2; got 1"):
        plan_of(masked, images, TensorSpec((7, 9), "int64"))
    with pytest.raises(InvalidRequest, match=r"mask must be \[N, any, any\]"):
        plan_of(masked, images, TensorSpec((2, 0, 9), "int64"))


def test_outputs_and_the_target_are_checked():
    with pytest.raises(InvalidRequest, match=r"scores must be contiguous float32 \[1, 5\]"):
        plan_of(model(), floats(3, 8, 6), outputs=(floats(5),))
    with pytest.raises(Unsupported, match="Infer runs on mla only"):
        plan_of(model(), floats(3, 8, 6), target="a65")


@pytest.mark.parametrize(
    ("signature", "said"),
    [
        (model(inputs=()), "has no inputs or no outputs"),
        (model(outputs=[("y", "float32", (-1, -1))]), "only the batch may be free"),
        (model(outputs=[SCORES, SCORES]), "must have different names"),
        (model(outputs=[(f"y{n}", "int8", (-1,)) for n in range(64)]), "64 ports in all, got 65"),
        (model(outputs=[("y", "int8", (-1,) + (1,) * 6)]), "may have 6 axes"),
        (model(name="m" * 129), "128 printable characters"),
        (model(outputs=[("\x1b[2J", "int8", (-1,))]), "128 printable characters"),
        ("detr", r"must be what client.model\(NAME\) returns, got 'detr'"),
    ],
)
def test_a_signature_that_no_model_has(signature, said):
    with pytest.raises(InvalidRequest, match=said):
        plan_of(signature, floats(3, 8, 6))


def test_any_change_to_a_signature_changes_the_key_that_the_daemon_checks():
    changes = [{}, {"name": "n"}, {"revision": "s"}, {"max_batch": 5}, {"timeout_seconds": 2}]
    changes += [{"outputs": [("scores", "float32", (-1, 6))]}]
    plans = [plan_of(replace(model(), **change), floats(3, 8, 6)) for change in changes]
    assert len({plan.steps[0].model for plan in plans}) == len(changes)
