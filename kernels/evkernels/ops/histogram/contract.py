"""Histogram: exact counts of the 256 gray levels."""

import math
from ctypes import c_uint32
from dataclasses import dataclass

from evkernels.contract import Contract, Encoding, Operation, Specs
from evkernels.descriptor import MAX_WORKERS, Header, Span, Struct
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest
from evkernels.operands.checks import require_spec
from evkernels.operands.images import require_contiguous_gray
from evkernels.plan import Target
from evkernels.spec import TensorSpec

_BINS = 256
_MAX_PIXELS = 2**31 - 1
_WORST_NS_PER_PIXEL, _WORST_NS_PER_IMAGE = 4, 2000


@dataclass(frozen=True, slots=True, kw_only=True)
class Histogram(Operation):
    """Counts the gray levels of `image` uint8 `[..., H, W, 1]` into `counts` `[..., 256]`."""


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
        desc.workspace.size = MAX_WORKERS * counts.nbytes  # each worker has its own counts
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
    require_contiguous_gray(image, "inputs[0]", "Histogram's image")
    height, width, _ = image.shape[-3:]
    if height * width > _MAX_PIXELS:
        raise InvalidRequest(
            "inputs[0].shape",
            f"{height} x {width} is {height * width} pixels; int32 counts allow {_MAX_PIXELS}",
        )
