"""The parameters of Preproc, and the facts that it reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from evkernels.contract import Operation
from evkernels.geometry import Rect
from evkernels.values import Value


class InputFormat(StrEnum):
    """The source's pixels: `"gray"`, `"rgb"`, `"bgr"`, or YUV as `"nv12"`, `"i420"` or `"nv16"`."""

    GRAY = "gray"
    RGB = "rgb"
    BGR = "bgr"
    NV12 = "nv12"
    I420 = "i420"
    NV16 = "nv16"


class OutputFormat(StrEnum):
    """The output's channels: `"gray"`, `"rgb"` or `"bgr"`."""

    GRAY = "gray"
    RGB = "rgb"
    BGR = "bgr"


class Interpolation(StrEnum):
    """How Preproc samples the source.

    Attributes:
        IDENTITY: Copies pixels, and cannot resize.
        NEAREST: Takes one pixel.
        BILINEAR: Blends 2 by 2 pixels.
        BICUBIC: Blends 4 by 4 pixels.
        BOX_AVERAGE: Averages the pixels that a sample covers, at most 8 on each axis.
        BILINEAR_ANTIALIAS: Pillow's `BILINEAR`, which reduces smoothly by any ratio.
        BICUBIC_ANTIALIAS: Pillow's `BICUBIC`, which does too.
    """

    IDENTITY = "identity"
    NEAREST = "nearest"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX_AVERAGE = "box_average"
    BILINEAR_ANTIALIAS = "bilinear_antialias"
    BICUBIC_ANTIALIAS = "bicubic_antialias"


class ColorMatrix(StrEnum):
    """How YUV becomes RGB. Most cameras send limited range, where black is 16 and white is 235.

    The members are `"bt601_full"`, `"bt709_full"`, `"bt601_limited"` and `"bt709_limited"`.
    """

    BT601_FULL = "bt601_full"
    BT709_FULL = "bt709_full"
    BT601_LIMITED = "bt601_limited"
    BT709_LIMITED = "bt709_limited"


@dataclass(frozen=True, slots=True, kw_only=True)
class Quantization(Value):
    """How Preproc makes an int8 code: `round(value * multiplier) + zero_point`.

    Args:
        multiplier: 2**-24 to 65504. For an ONNX scale, pass `1 / scale`.
        zero_point: The code that stands for 0. -128 to 127.
    """

    multiplier: float
    zero_point: int = 0


@dataclass(frozen=True, slots=True)
class Roi(Value):
    """A region of interest: one crop in `Preproc.source_rois`. It may reach outside its frame.

    Args:
        source_index: Which frame to crop, counted over the inputs' flattened leading axes.
        x: The column of its top-left pixel, -8192 to 8192.
        y: The row of its top-left pixel, -8192 to 8192.
        width: In pixels, 1 to 4096.
        height: In pixels, 1 to 4096.
        destination: Where it goes on its own canvas. By default, `Preproc.destination`.
    """

    source_index: int
    x: int
    y: int
    width: int
    height: int
    destination: Rect | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Preproc(Operation):
    """Crops, resizes, converts and normalises an image into a model's input, in one pass.

    It takes `image`, or the planes `y` and `uv`, or `y`, `u` and `v`. It gives `image`, whose spec
    must be in `outputs=` and sets the size of the canvas, the dtype and the layout. Triples are
    R, G, B whatever the formats, and gray output uses the first of each.

    Args:
        destination: Where the resized image goes on the canvas. `media.letterbox` makes the usual
            one. It must be inside the canvas, unless `clip_destination` is set.
        input_format: The source's pixels, which decide the input ports.
        output_format: The output's channels. `"gray"` needs gray input.
        source_roi: The part of each frame to use, inside the frame. By default, all of it.
        source_rois: Up to 4096 crops, each for its own canvas, in place of `source_roi`.
        interpolation: How the source is sampled.
        color_matrix: For YUV input. It is never guessed from the pixels or the size, so set it, or
            let `media.ModelInput` do so.
        offset: A value becomes `(pixel - offset) * multiplier`. Both are finite, and uint8 output
            allows only their defaults.
        multiplier: See `offset`.
        quantization: Required for int8 output, and refused for any other.
        padding: The pixel outside `destination`, 0 to 255. It is normalised like any other.
        clip_destination: Lets destinations reach outside the canvas, and cuts them to it.
    """

    destination: Rect
    input_format: InputFormat | str = InputFormat.RGB
    output_format: OutputFormat | str = OutputFormat.RGB
    source_roi: Rect | None = None
    source_rois: Sequence[Roi] | None = None
    interpolation: Interpolation | str = Interpolation.BILINEAR
    color_matrix: ColorMatrix | str = ColorMatrix.BT601_FULL
    offset: tuple[float, float, float] = (0.0, 0.0, 0.0)
    multiplier: tuple[float, float, float] = (1.0, 1.0, 1.0)
    quantization: Quantization | None = None
    padding: tuple[int, int, int] = (0, 0, 0)
    clip_destination: bool = False


@dataclass(frozen=True, slots=True)
class AcceptedRoi(Value):
    """A crop's `index` in `source_rois`, and its `destination` before any clipping."""

    index: int
    destination: Rect


@dataclass(frozen=True, slots=True, kw_only=True)
class RoiFacts(Value):
    """What became of `Preproc.source_rois`. It is the `facts` of such a plan or result.

    Attributes:
        accepted_rois: The crop in each filled slot of the output, in order. Each has its `index` in
            `source_rois`, and its `destination` before any clipping.
        requested_rois: How many crops were given.
        dropped_invalid: How many were dropped as invalid.
        dropped_overflow: How many were valid, but found no free slot.
    """

    accepted_rois: tuple[AcceptedRoi, ...]
    requested_rois: int
    dropped_invalid: int
    dropped_overflow: int
