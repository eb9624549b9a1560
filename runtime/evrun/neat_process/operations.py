"""The operations that the neat device runs, and its refusal of what their nodes cannot express."""

from collections.abc import Callable
from typing import Any

from evkernels.descriptor import Header
from evkernels.ops import CONTRACTS
from evkernels.ops.features.descriptor import FeaturesDesc
from evkernels.ops.histogram.contract import HistogramDesc
from evkernels.ops.preproc.descriptor import PreprocDesc
from evkernels.ops.tracker.contract import TrackerDesc
from evkernels.ops.transforms.descriptor import TransformDesc
from evrun.neat_process import features, preproc, transforms
from evrun.neat_process.call import Call

_BY_NAME: dict[str, tuple[Any, Callable[[Any], Call]]] = {
    "histogram": (HistogramDesc, features.histogram),
    "fast": (FeaturesDesc, features.corners),
    "fast_brief": (FeaturesDesc, features.corners),
    "tracker": (TrackerDesc, features.tracker),
    "preproc": (PreprocDesc, preproc.preproc),
    "cast": (TransformDesc, transforms.cast),
    "dequant": (TransformDesc, transforms.dequant),
}
_BY_CODE = {(c.opcode, c.abi_version): _BY_NAME[c.name] for c in CONTRACTS if c.name in _BY_NAME}


def operations_in(version: str) -> frozenset[tuple[int, int]]:
    """Before Neat 0.6, Dequant's node can be built only as part of a compiled model."""
    lacking = _BY_NAME["dequant"] if version.startswith(("0.4", "0.5")) else None
    return frozenset(code for code, entry in _BY_CODE.items() if entry != lacking)


def call_for(descriptor: bytes | bytearray) -> Call:
    header = Header.from_buffer_copy(descriptor)
    structure, translate = _BY_CODE[header.opcode, header.abi_version]
    return translate(structure.from_buffer_copy(descriptor))


def trial() -> tuple[dict[str, Any], list[bytes]]:
    """A small request with its data, which shows that the EV74 can be reached."""
    pixels = 64 * 64
    return features.histogram(HistogramDesc(images=1, pixels=pixels)).request, [bytes(pixels)]
