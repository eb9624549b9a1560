"""Valid requests for SuperPoint. Noise makes many points as int8, and many NaNs as floats."""

from collections.abc import Iterator

from evkernels.admission import Request
from evkernels.layouts import Contiguous, MlaCBlocked, MlaTiled, Strided
from evkernels.operands.heads import Head
from evkernels.ops.superpoint.contract import output_specs
from evkernels.ops.superpoint.parameters import SuperPoint
from evkernels.spec import TensorSpec

_INT8 = (Head("logits", scale=0.05), Head("descriptors", scale=0.5, zero_point=7))


def superpoints() -> Iterator[Request]:
    for profile in ("lightglue_v1", "magicleap_demo_v1"):
        for grid, depth, dtype, layout, capacity, radius, output in (
            ((5, 7), 19, "int8", MlaCBlocked((2, 4, 40)), 40, 4, "bfloat16"),
            ((3, 35), 8, "int8", Strided((2800, 80, 1)), 100, 1, "int8"),
            ((9, 4), 33, "bfloat16", MlaTiled((3, 2, 20), "compact"), 9, 32, "float32"),
            ((1, 2), 1, "float32", Contiguous(), 70, 0, "int8"),
            ((33, 32), 48, "int8", Contiguous(), 400, 4, "float32"),
        ):
            op = SuperPoint(
                profile=profile,
                heads=_INT8 if dtype == "int8" else None,
                nms_radius=radius,
                border=radius % 8,
            )
            inputs = tuple(TensorSpec((*grid, channels), dtype, layout) for channels in (65, depth))
            yield Request(op, inputs, output_specs(capacity, depth, output))
