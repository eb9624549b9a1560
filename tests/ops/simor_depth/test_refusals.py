"""What SimorDepth admits, and how it names what it does not."""

import pytest

from evkernels.admission import Request, admit
from evkernels.ops.simor_depth.contract import input_specs, output_specs
from evkernels.plan import Target
from evrun import InvalidRequest, Strided, TensorSpec, Unsupported, ops


def sized(height, width, target=None):
    return Request(ops.SimorDepth(), input_specs(height, width), target=target)


def changed(port, *spec):
    """Outputs are ports 6 to 8."""
    ports = [*input_specs(8, 12), *output_specs(8, 12)]
    ports[port] = TensorSpec(*spec)
    return Request(ops.SimorDepth(), tuple(ports[:6]), tuple(ports[6:]))


@pytest.mark.parametrize(
    ("call", "field", "said"),
    [
        (sized(6, 8), "inputs[0].shape", r"height must be even and in 8\.\.1536, got 6"),
        (sized(9, 8), "inputs[0].shape", "height .* got 9"),
        (sized(1538, 8), "inputs[0].shape", "height .* got 1538"),
        (sized(8, 0), "inputs[0].shape", r"width must be even and in 8\.\.2048, got 0"),
        (sized(8, 741), "inputs[0].shape", "width .* got 741"),
        (sized(8, 2050), "inputs[0].shape", "width .* got 2050"),
        (changed(0, (8, 12, 1), "uint8"), "inputs[0].shape", "drop the channel axis"),
        (changed(0, (1, 8, 12), "uint8"), "inputs[0].shape", r"\[H, W\], got \[1, 8, 12\]$"),
        (changed(0, (8, 12), "uint8", Strided((16, 1))), "inputs[0].layout", "y must be contig"),
        (changed(1, (8, 12), "uint8"), "inputs[1].shape", r"u must be .*\[4, 6\]"),
        (changed(2, (4, 6), "int8"), "inputs[2].dtype", "v must be .* got int8"),
        (
            changed(3, (8, 12), "float32"),
            "inputs[3].dtype",
            "disparity, in 1/32 .* must be .* uint16",
        ),
        (changed(4, (), "float32"), "inputs[4].shape", r"bf must be .*\[1\]"),
        (changed(5, (4,), "float32"), "inputs[5].shape", r"projection must be .*\[3\]"),
        (changed(6, (3, 8, 12), "uint8"), "outputs[0].shape", "rgb must be"),
        (changed(7, (8, 12), "float32"), "outputs[1].dtype", "depth must be"),
        (changed(8, (8, 12, 3), "float16"), "outputs[2].dtype", "xyz must be"),
        (Request(ops.SimorDepth(), input_specs(8, 8)[:4]), "inputs", r"bf, projection\), got 4"),
    ],
)
def test_refusals(call, field, said):
    with pytest.raises(InvalidRequest, match=said) as raised:
        admit(call)
    assert raised.value.field == field


def test_it_does_not_run_on_the_a65():
    with pytest.raises(Unsupported, match="ev74 only"):
        admit(sized(8, 8, Target.A65))


def test_the_largest_frame_fits_the_drivers_timeout():
    plan = admit(sized(1536, 2048))
    assert [str(spec) for spec in plan.output_specs] == [
        "uint8 [1536, 2048, 3]",
        "uint16 [1536, 2048]",
        "float32 [1536, 2048, 3]",
    ]
    assert plan.steps[0].worst_seconds < 5
