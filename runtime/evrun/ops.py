"""Each operation is a frozen dataclass, whose parameters are given by name.

An enum parameter also takes its member's name in lower case, such as `"bilinear"`. A parameter of
the wrong type raises `InvalidRequest` at once. Its range is checked by `prepare` or `run`.
"""

# First, or two threads that load it and one of its operations could wait for each other.
import evkernels.ops  # noqa: F401
from evkernels.operands.heads import Head, HeadRole
from evkernels.ops.argmax.contract import Argmax
from evkernels.ops.box_decode.parameters import (
    BoxDecode,
    BoxProfile,
    BoxResize,
    BoxTask,
    ScoreActivation,
    SsdRecipe,
)
from evkernels.ops.features.parameters import Fast, FastBrief, FeatureEncoding
from evkernels.ops.histogram.contract import Histogram
from evkernels.ops.infer.parameters import Infer, ModelPort
from evkernels.ops.preproc.parameters import (
    ColorMatrix,
    InputFormat,
    Interpolation,
    OutputFormat,
    Preproc,
    Quantization,
    Roi,
    RoiFacts,
)
from evkernels.ops.reduce.contract import Reduce, ReduceKind
from evkernels.ops.scan.contract import Scan
from evkernels.ops.simor_depth.contract import SimorDepth
from evkernels.ops.superpoint.parameters import SuperPoint, SuperPointProfile
from evkernels.ops.tracker.contract import Tracker
from evkernels.ops.transforms.parameters import (
    Cast,
    CastTess,
    Dequant,
    Detess,
    DetessCast,
    DetessDequant,
    Quant,
    QuantTess,
    Rounding,
    Tess,
)
from evkernels.ops.value_histogram.parameters import ValueHistogram

__all__ = [
    "Argmax",
    "BoxDecode",
    "BoxProfile",
    "BoxResize",
    "BoxTask",
    "Cast",
    "CastTess",
    "ColorMatrix",
    "Dequant",
    "Detess",
    "DetessCast",
    "DetessDequant",
    "Fast",
    "FastBrief",
    "FeatureEncoding",
    "Head",
    "HeadRole",
    "Histogram",
    "Infer",
    "InputFormat",
    "Interpolation",
    "ModelPort",
    "OutputFormat",
    "Preproc",
    "Quant",
    "QuantTess",
    "Quantization",
    "Reduce",
    "ReduceKind",
    "Roi",
    "RoiFacts",
    "Rounding",
    "Scan",
    "ScoreActivation",
    "SimorDepth",
    "SsdRecipe",
    "SuperPoint",
    "SuperPointProfile",
    "Tess",
    "Tracker",
    "ValueHistogram",
]
