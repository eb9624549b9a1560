"""Mirrors firmware/ops/box_decode/descriptor.h."""

from ctypes import c_float, c_uint32
from enum import IntEnum, auto

from evkernels.descriptor import Header, Span, Struct
from evkernels.operands.heads import HeadTensor

MAX_LEVELS = 6
MAX_HEADS = 3 * MAX_LEVELS + 1
MAX_CELL_ANCHORS = 16
MAX_ANCHORS = 1 << 23
MAX_CLASSES = 8192
MAX_CAPACITY = 65536
MAX_SIDE = 32768
BINS = 16
KEYPOINTS = 17
MASK_SIDE = 160
MASK_CHANNELS = 32
MAX_BASIS_SIDE = 8192
CONTEXT_BYTES, CANDIDATE_BYTES, KEPT_BYTES, CLASS_BYTES = 16384, 8, 192, 8


class Coding(IntEnum):
    """How a head's values encode a box. The firmware knows codings, and no profile by name."""

    BINS = 0
    DISTANCES = auto()
    YOLOV5 = auto()
    YOLOX = auto()
    CORNERS = auto()
    CENTRES = auto()
    DELTAS = auto()
    PROPOSALS = auto()
    PEAKS = auto()


class Background(IntEnum):
    NONE = 0
    FIRST = auto()
    LAST = auto()


class Extra(IntEnum):
    NONE = 0
    DOUBLED_POSE = auto()
    CENTRED_POSE = auto()
    MASKS = auto()
    DECODED_POSE = auto()


class BoxField(Struct):
    _fields_ = (
        ("head", c_uint32),
        ("first", c_uint32),
        ("anchor_step", c_uint32),
        ("step", c_uint32),
    )


class BoxLevel(Struct):
    _fields_ = (
        ("boxes", BoxField),
        ("scores", BoxField),
        ("objectness", BoxField),
        ("offset", BoxField),
        ("label", BoxField),
        ("extra", BoxField),
        ("anchors", c_uint32),
        ("strides", c_float * 2),
        ("sizes", c_float * 2 * MAX_CELL_ANCHORS),
    )


class BoxAxis(Struct):
    _fields_ = (
        ("model_side", c_float),
        ("destination", c_float),
        ("destination_side", c_float),
        ("source", c_float),
        ("source_side", c_float),
        ("image_side", c_uint32),
    )


class BoxDecodeDesc(Struct):
    _fields_ = (
        ("header", Header),
        ("boxes", Span),
        ("scores", Span),
        ("classes", Span),
        ("count", Span),
        ("extra", Span),
        ("workspace", Span),
        ("heads", HeadTensor * MAX_HEADS),
        ("levels", BoxLevel * MAX_LEVELS),
        ("axes", BoxAxis * 2),
        ("head_count", c_uint32),
        ("level_count", c_uint32),
        ("basis", c_uint32),
        ("coding", c_uint32),
        ("activation", c_uint32),
        ("background", c_uint32),
        ("extra_kind", c_uint32),
        ("has_objectness", c_uint32),
        ("is_activation_assumed", c_uint32),
        ("is_normalised", c_uint32),
        ("clips_before_nms", c_uint32),
        ("is_y_first", c_uint32),
        ("is_transposed", c_uint32),
        ("is_basis_planar", c_uint32),
        ("is_multi_label", c_uint32),
        ("thresholds_factors", c_uint32),
        ("label_count", c_uint32),
        ("score_count", c_uint32),
        ("capacity", c_uint32),
        ("threshold", c_float),
        ("least_raw", c_float),
        ("iou_threshold", c_float),
        ("centre_variance", c_float),
        ("size_variance", c_float),
    )
