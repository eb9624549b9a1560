"""What a caller can ask of BoxDecode."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from evkernels.contract import Operation
from evkernels.geometry import Rect
from evkernels.operands.heads import Head


class BoxProfile(StrEnum):
    YOLO_DFL_V1 = "yolo_dfl_v1"
    YOLO26_V1 = "yolo26_v1"
    YOLOV6_V1 = "yolov6_v1"
    YOLOV5_V1 = "yolov5_v1"
    YOLOV7_V1 = "yolov7_v1"
    YOLOX_V1 = "yolox_v1"
    DECODED_V1 = "decoded_v1"
    SSD_V1 = "ssd_v1"
    EFFICIENTDET_V1 = "efficientdet_v1"
    DETR_V1 = "detr_v1"
    YOLO_EXPORT_V1 = "yolo_export_v1"
    CENTERNET_V1 = "centernet_v1"
    RCNN_PROPOSALS_V1 = "rcnn_proposals_v1"
    YOLO_CENTER_V1 = "yolo_center_v1"


class BoxTask(StrEnum):
    DETECTION = "detection"
    POSE = "pose"
    SEGMENTATION = "segmentation"


class BoxResize(StrEnum):
    STRETCH = "stretch"
    LETTERBOX = "letterbox"


class SsdRecipe(StrEnum):
    SSD300 = "ssd300"
    MOBILENET300 = "mobilenet300"
    MOBILENET320 = "mobilenet320"
    TORCHVISION_LITE320 = "torchvision_lite320"


class ScoreActivation(StrEnum):
    IDENTITY = "identity"
    SIGMOID = "sigmoid"
    SOFTMAX = "softmax"


@dataclass(frozen=True, slots=True, kw_only=True)
class BoxDecode(Operation):
    """Turns a detector's heads into `boxes`, `scores`, `classes` and a `count`."""

    profile: BoxProfile | str
    num_classes: int
    model_input_size: tuple[int, int]
    original_image_size: tuple[int, int]
    task: BoxTask | str = BoxTask.DETECTION
    resize: BoxResize | str | None = None
    """How the image was put on the model's input. Or give `destination`."""
    destination: Rect | None = None
    """Where Preproc put it."""
    source_roi: Rect | None = None
    """The part of the image that it put there. Default: all of it."""
    heads: Sequence[Head] | None = None
    """One for each input. Default: level by level, finest first, in the profile's order."""
    anchors: Sequence[float] | None = None
    """Width, height, width, height... in the model's pixels, finest level first."""
    ssd_recipe: SsdRecipe | str | None = None
    max_detections: int = 300
    detection_threshold: float = 0.25
    nms_iou_threshold: float | None = None
    """0 turns suppression off. Default: 0.45, or off for DETR, YOLO26 and CenterNet."""
    score_activation: ScoreActivation | str | None = None
    """Default: the profile's, or none if the heads hold probabilities."""
