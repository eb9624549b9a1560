"""SimorDepth: a stereo camera's frame as colours, depths and points."""

from ctypes import c_uint32
from dataclasses import dataclass

from evkernels.contract import Contract, Encoding, Operation, Specs
from evkernels.descriptor import Header, Span, Struct
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.operands.checks import require_outputs, require_spec
from evkernels.plan import Target
from evkernels.spec import TensorSpec

MIN_SIDE, MAX_WIDTH, MAX_HEIGHT = 8, 2048, 1536

_INPUTS = ("y", "u", "v", "disparity", "bf", "projection")
_OUTPUTS = ("rgb", "depth", "xyz")
_WORST_NS_PER_JOB = 20_000
_WORST_NS_PER_PIXEL = 600  # a tiny `bf` makes six operations subnormal


@dataclass(frozen=True, slots=True, kw_only=True)
class SimorDepth(Operation):
    """Turns a stereo camera's frame into colours, depths and 3D points.

    It takes the I420 planes `y`, `u` and `v`, the `disparity`, and the calibration `bf` and
    `projection`. It gives `rgb`, `depth` in millimetres and `xyz` in metres.
    """


class SimorDepthDesc(Struct):
    _fields_ = (
        ("header", Header),
        *((port, Span) for port in (*_INPUTS, *_OUTPUTS)),
        ("width", c_uint32),
        ("height", c_uint32),
    )


class SimorDepthContract(Contract[SimorDepth]):
    name = "simor_depth"
    opcode = 19
    abi_version = 1
    targets = (Target.EV74,)
    inputs = _INPUTS
    outputs = _OUTPUTS
    parameters = SimorDepth

    def infer_outputs(self, op: SimorDepth, inputs: Specs) -> Specs:
        return output_specs(*_frame_size(inputs[0]))

    def encode(self, op: SimorDepth, inputs: Specs, outputs: Specs) -> Encoding:
        height, width = _frame_size(inputs[0])
        for index, spec in enumerate(input_specs(height, width)):
            what = "disparity, in 1/32 pixel," if _INPUTS[index] == "disparity" else _INPUTS[index]
            require_spec(inputs[index], f"inputs[{index}]", what, spec)
        require_outputs(outputs, dict(zip(_OUTPUTS, output_specs(height, width), strict=True)))
        desc = SimorDepthDesc(width=width, height=height)
        return Encoding(
            desc,
            [getattr(desc, port) for port in _INPUTS],
            [getattr(desc, port) for port in _OUTPUTS],
            (_WORST_NS_PER_JOB + height * width * _WORST_NS_PER_PIXEL) / 1e9,
        )


def input_specs(height: int, width: int) -> tuple[TensorSpec, ...]:
    chroma = TensorSpec((height // 2, width // 2), DType.UINT8)
    return (
        TensorSpec((height, width), DType.UINT8),
        chroma,
        chroma,
        TensorSpec((height, width), DType.UINT16),
        TensorSpec((1,), DType.FLOAT32),
        TensorSpec((3,), DType.FLOAT32),
    )


def output_specs(height: int, width: int) -> tuple[TensorSpec, ...]:
    return (
        TensorSpec((height, width, 3), DType.UINT8),
        TensorSpec((height, width), DType.UINT16),
        TensorSpec((height, width, 3), DType.FLOAT32),
    )


def _frame_size(y: TensorSpec) -> tuple[int, int]:
    if len(y.shape) != 2:
        fix = "; drop the channel axis with [..., 0]" if y.shape[2:] == (1,) else ""
        raise InvalidRequest(
            "inputs[0].shape", f"y must be one plane, [H, W], got {list(y.shape)}{fix}"
        )
    height, width = y.shape
    for side, extent, greatest in (("height", height, MAX_HEIGHT), ("width", width, MAX_WIDTH)):
        if extent % 2 or not MIN_SIDE <= extent <= greatest:
            raise InvalidRequest(
                "inputs[0].shape",
                f"y's {side} must be even and in {MIN_SIDE}..{greatest}, got {extent}",
            )
    return height, width
