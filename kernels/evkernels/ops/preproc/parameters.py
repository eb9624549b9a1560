"""What a caller can ask of Preproc, and what it publishes."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from evkernels.contract import Operation
from evkernels.geometry import Rect
from evkernels.values import Value


class InputFormat(StrEnum):
    GRAY = "gray"
    RGB = "rgb"
    BGR = "bgr"
    NV12 = "nv12"
    I420 = "i420"
    NV16 = "nv16"


class OutputFormat(StrEnum):
    GRAY = "gray"
    RGB = "rgb"
    BGR = "bgr"


class Interpolation(StrEnum):
    IDENTITY = "identity"
    NEAREST = "nearest"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX_AVERAGE = "box_average"
    BILINEAR_ANTIALIAS = "bilinear_antialias"
    BICUBIC_ANTIALIAS = "bicubic_antialias"


class ColorMatrix(StrEnum):
    BT601_FULL = "bt601_full"
    BT709_FULL = "bt709_full"
    BT601_LIMITED = "bt601_limited"
    BT709_LIMITED = "bt709_limited"


@dataclass(frozen=True, slots=True, kw_only=True)
class Quantization(Value):
    """`round(value * multiplier) + zero_point`. An ONNX scale is a divisor: pass 1 / scale."""

    multiplier: float
    zero_point: int = 0


@dataclass(frozen=True, slots=True)
class Roi(Value):
    """One crop of an ROI list. It may reach outside its frame."""

    source_index: int
    """Which frame, counted over the inputs' flattened leading axes."""
    x: int
    y: int
    width: int
    height: int
    destination: Rect | None = None
    """Where it goes on its own canvas. Default: the request's destination."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Preproc(Operation):
    """Resizes uint8 planes into a model's input. The output's spec sets the canvas and dtype."""

    destination: Rect
    """Where the image goes on the canvas. Its size is the size after resizing."""
    input_format: InputFormat | str = InputFormat.RGB
    output_format: OutputFormat | str = OutputFormat.RGB
    source_roi: Rect | None = None
    """The part of every frame to use. Default: all of it."""
    source_rois: Sequence[Roi] | None = None
    """Crops, one to each output slot. Invalid ones are dropped; `RoiFacts` says which remain."""
    interpolation: Interpolation | str = Interpolation.BILINEAR
    color_matrix: ColorMatrix | str = ColorMatrix.BT601_FULL
    """For YUV input. It is never guessed from the pixels or the size."""
    offset: tuple[float, float, float] = (0.0, 0.0, 0.0)
    """Each value becomes (pixel - offset) * multiplier. Both are always in R, G, B order."""
    multiplier: tuple[float, float, float] = (1.0, 1.0, 1.0)
    quantization: Quantization | None = None
    """Required for int8 output, and refused for any other."""
    padding: tuple[int, int, int] = (0, 0, 0)
    """The R, G, B pixel outside the destination. It is normalised like any other."""
    clip_destination: bool = False
    """Lets destinations reach outside the canvas, and cuts them to it: a resize, then a crop."""


@dataclass(frozen=True, slots=True)
class AcceptedRoi(Value):
    index: int
    """Its place in `source_rois`."""
    destination: Rect
    """As it was asked for, before any clipping."""


@dataclass(frozen=True, slots=True, kw_only=True)
class RoiFacts(Value):
    """What became of an ROI list. Output slot n holds `accepted_rois[n]`."""

    accepted_rois: tuple[AcceptedRoi, ...]
    requested_rois: int
    dropped_invalid: int
    dropped_overflow: int
