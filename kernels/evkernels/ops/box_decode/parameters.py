"""The parameters of BoxDecode."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from evkernels.contract import Operation
from evkernels.geometry import Rect
from evkernels.operands.heads import Head


class BoxProfile(StrEnum):
    """A family of detectors whose heads have the same shapes and meaning.

    Attributes:
        YOLO_DFL_V1: The raw heads of YOLOv8, YOLOv10 and YOLO11.
        YOLO26_V1: The raw heads of YOLO26.
        YOLOV6_V1: The raw heads of YOLOv6.
        YOLOV5_V1: The raw heads of YOLOv5.
        YOLOV7_V1: The raw heads of YOLOv7.
        YOLOX_V1: The raw heads of YOLOX.
        DECODED_V1: Grids of boxes that are already corners in pixels.
        SSD_V1: SSD, in the variant that `ssd_recipe` names.
        EFFICIENTDET_V1: EfficientDet.
        DETR_V1: DETR.
        YOLO_EXPORT_V1: The output of an Ultralytics ONNX export, `[1, 4 + classes, anchors]`.
        CENTERNET_V1: CenterNet.
        RCNN_PROPOSALS_V1: The region proposal network of Faster R-CNN.
        YOLO_CENTER_V1: Grids of centres and sizes in pixels, as from a YOLO rewritten for the MLA.
        YOLOV5_EXPORT_V1: The output of YOLOv5's ONNX export, `[1, anchors, 5 + classes]`.
        END_TO_END_V1: The output of an end-to-end Ultralytics export, `[1, detections, 6]`.
        RT_DETR_V1: The boxes and logits of Hugging Face's RT-DETR.
        RT_DETR_EXPORT_V1: The output of Ultralytics' export of RT-DETR, `[1, detections, 6]`.
    """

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
    YOLOV5_EXPORT_V1 = "yolov5_export_v1"
    END_TO_END_V1 = "end_to_end_v1"
    RT_DETR_V1 = "rt_detr_v1"
    RT_DETR_EXPORT_V1 = "rt_detr_export_v1"


class BoxTask(StrEnum):
    """`"detection"` gives boxes. `"pose"` adds keypoints, and `"segmentation"` adds masks."""

    DETECTION = "detection"
    POSE = "pose"
    SEGMENTATION = "segmentation"


class BoxResize(StrEnum):
    """How the image was fitted to the model's input: `"stretch"`, or a centred `"letterbox"`."""

    STRETCH = "stretch"
    LETTERBOX = "letterbox"


class SsdRecipe(StrEnum):
    """A variant of SSD, which fixes the input's size, the anchors and the order of the channels.

    Attributes:
        SSD300: NVIDIA's SSD300.
        MOBILENET300: TensorFlow's SSD MobileNet, at 300 by 300.
        MOBILENET320: The same, at 320 by 320.
        TORCHVISION_LITE320: torchvision's SSDlite.
    """

    SSD300 = "ssd300"
    MOBILENET300 = "mobilenet300"
    MOBILENET320 = "mobilenet320"
    TORCHVISION_LITE320 = "torchvision_lite320"


class ScoreActivation(StrEnum):
    """`"sigmoid"` or `"softmax"` for heads that hold logits, `"identity"` for probabilities."""

    IDENTITY = "identity"
    SIGMOID = "sigmoid"
    SOFTMAX = "softmax"


@dataclass(frozen=True, slots=True, kw_only=True)
class BoxDecode(Operation):
    """Turns a detector's `heads` into boxes in the original image.

    It gives `boxes`, `scores`, `classes` and a `count`, and then `pose` or `masks` for those tasks,
    or `levels` for region proposals.

    Args:
        profile: The model's family.
        num_classes: 1 to 8192. For `ssd_v1` it includes the background.
        model_input_size: `(width, height)` in pixels, each 1 to 32768. An array's shape has these
            the other way round.
        original_image_size: `(width, height)` in pixels, each 1 to 32768.
        task: What to decode beside the boxes.
        resize: How the image was fitted to the model's input. Give this or `destination`.
        destination: Where the image was put on the model's input, as Preproc was told.
        source_roi: The part of the image that the model saw. By default, all of it.
        heads: A `Head` for each input. It is needed for int8 heads, or if the inputs are not level
            by level, finest first, in the profile's order.
        anchors: Replaces the profile's anchors: width, height, width, height and so on in the
            model's pixels, with a pair for each of a cell's anchors, finest level first.
        ssd_recipe: Required for `ssd_v1`, and refused for any other profile.
        max_detections: K, the most boxes, 1 to 65536. It must agree with `outputs=`.
        detection_threshold: The lowest score that is kept, 0 to 1.
        nms_iou_threshold: The most that two boxes of a class may overlap, as intersection over
            union, 0 to 1. 0 turns suppression off. By default it is 0.45, or 0 for `detr_v1`,
            `yolo26_v1`, `centernet_v1`, `end_to_end_v1` and the two profiles of RT-DETR.
        score_activation: By default the profile's, or `"identity"` if the heads are found to hold
            probabilities.
    """

    profile: BoxProfile | str
    num_classes: int
    model_input_size: tuple[int, int]
    original_image_size: tuple[int, int]
    task: BoxTask | str = BoxTask.DETECTION
    resize: BoxResize | str | None = None
    destination: Rect | None = None
    source_roi: Rect | None = None
    heads: Sequence[Head] | None = None
    anchors: Sequence[float] | None = None
    ssd_recipe: SsdRecipe | str | None = None
    max_detections: int = 300
    detection_threshold: float = 0.25
    nms_iou_threshold: float | None = None
    score_activation: ScoreActivation | str | None = None
