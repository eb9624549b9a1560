"""The operations, one to a folder, and the registry of their contracts.

A folder has `contract.py`, which checks a request and encodes it for the firmware, and `cases.py`,
its sample requests. A larger operation keeps the dataclass that users write in `parameters.py`, and
the mirror of its C structure in `descriptor.py`. What several share is in `evkernels.operands`.
Infer alone has no kernel in the firmware, and no cases, since a daemon's models are its own.
"""

from typing import Any

from evkernels.contract import Contract
from evkernels.errors import InvalidRequest, shown
from evkernels.ops.argmax.contract import ArgmaxContract
from evkernels.ops.box_decode.contract import BoxDecodeContract
from evkernels.ops.features.contract import FastBriefContract, FastContract
from evkernels.ops.histogram.contract import HistogramContract
from evkernels.ops.infer.contract import InferContract
from evkernels.ops.preproc.contract import PreprocContract
from evkernels.ops.reduce.contract import ReduceContract
from evkernels.ops.scan.contract import ScanContract
from evkernels.ops.simor_depth.contract import SimorDepthContract
from evkernels.ops.superpoint.contract import SuperPointContract
from evkernels.ops.tracker.contract import TrackerContract
from evkernels.ops.transforms.contract import TRANSFORMS
from evkernels.ops.value_histogram.contract import ValueHistogramContract

FIRMWARE_CONTRACTS: tuple[Contract[Any], ...] = (
    HistogramContract(),
    PreprocContract(),
    *TRANSFORMS,
    ArgmaxContract(),
    ValueHistogramContract(),
    ScanContract(),
    ReduceContract(),
    FastContract(),
    FastBriefContract(),
    TrackerContract(),
    SimorDepthContract(),
    BoxDecodeContract(),
    SuperPointContract(),
)
CONTRACTS: tuple[Contract[Any], ...] = (*FIRMWARE_CONTRACTS, InferContract())

_BY_PARAMETERS = {contract.parameters: contract for contract in CONTRACTS}


def contract_of(op: object) -> Contract[Any]:
    if contract := _BY_PARAMETERS.get(type(op)):
        return contract
    raise InvalidRequest(
        "operation", f"must be an instance such as ops.Histogram(), got {shown(op)}"
    )
