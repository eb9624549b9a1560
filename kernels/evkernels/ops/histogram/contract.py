"""Histogram: exact counts of the 256 grey levels."""

import math
from ctypes import c_uint32
from dataclasses import dataclass

from evkernels.contract import Contract, Encoding, Operation, Specs
from evkernels.descriptor import Header, Span, Struct
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.layouts import Contiguous
from evkernels.operands.checks import require_spec
from evkernels.operands.images import require_pixels
from evkernels.plan import Target
from evkernels.spec import TensorSpec, layout_name

_BINS = 256
_MAX_PIXELS = 2**31 - 1
_PARTIALS_PER_IMAGE = 4
_WORST_NS_PER_PIXEL, _WORST_NS_PER_IMAGE = 4, 2000


@dataclass(frozen=True, slots=True, kw_only=True)
class Histogram(Operation):
    """Counts each grey level: `image` uint8 [..., H, W, 1] gives `counts` int32 [..., 256]."""


class HistogramDesc(Struct):
    _fields_ = (
        ("header", Header),
        ("image", Span),
        ("counts", Span),
        ("workspace", Span),
        ("images", c_uint32),
        ("pixels", c_uint32),
    )


class HistogramContract(Contract[Histogram]):
    name = "histogram"
    opcode = 1
    abi_version = 1
    targets = (Target.EV74,)
    inputs = ("image",)
    outputs = ("counts",)
    parameters = Histogram

    def infer_outputs(self, op: Histogram, inputs: Specs) -> Specs:
        return [TensorSpec((*inputs[0].shape[:-3], _BINS), DType.INT32)]

    def encode(self, op: Histogram, inputs: Specs, outputs: Specs) -> Encoding:
        (image,), (counts,) = inputs, outputs
        _check_image(image)
        require_spec(counts, "outputs[0]", "counts", self.infer_outputs(op, inputs)[0])
        desc = HistogramDesc(images=math.prod(image.shape[:-3]), pixels=math.prod(image.shape[-3:]))
        desc.workspace.size = _PARTIALS_PER_IMAGE * counts.nbytes
        worst_ns = desc.images * (_WORST_NS_PER_IMAGE + desc.pixels * _WORST_NS_PER_PIXEL)
        return Encoding(
            desc,
            [desc.image],
            [desc.counts],
            worst_ns / 1e9,
            output_alignment=16,
            workspace=desc.workspace,
        )


def _check_image(image: TensorSpec) -> None:
    require_pixels(image, "inputs[0]", "Histogram's image", channels=1)
    if not isinstance(image.layout, Contiguous):
        raise InvalidRequest(
            "inputs[0].layout",
            f"Histogram's image must be Contiguous, got {layout_name(image)}; "
            "pass np.asarray(tensor) to have it packed",
        )
    height, width, _ = image.shape[-3:]
    if height * width > _MAX_PIXELS:
        raise InvalidRequest(
            "inputs[0].shape",
            f"{height} x {width} is {height * width} pixels; int32 counts allow {_MAX_PIXELS}",
        )
