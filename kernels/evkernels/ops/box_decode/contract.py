"""Admits a BoxDecode request, encodes its descriptor and bounds its time."""

import math

from evkernels.contract import Contract, Encoding, Specs
from evkernels.descriptor import wire_code
from evkernels.dtypes import DType
from evkernels.errors import InvalidRequest, Unsupported
from evkernels.geometry import Rect, centered_fit
from evkernels.layouts import MlaLayout
from evkernels.operands.checks import positive_float32, require_outputs, require_range
from evkernels.ops.box_decode import descriptor
from evkernels.ops.box_decode.descriptor import MASK_SIDE, BoxAxis, BoxDecodeDesc, Coding, Extra
from evkernels.ops.box_decode.heads import (
    SCORING_ROLES,
    MatchedHeads,
    describe_levels,
    known_activation,
    require_fine_scales,
)
from evkernels.ops.box_decode.parameters import (
    BoxDecode,
    BoxProfile,
    BoxResize,
    BoxTask,
    ScoreActivation,
)
from evkernels.ops.box_decode.profiles import Profile, profile_of
from evkernels.plan import Target
from evkernels.spec import TensorSpec

_MAX_COORDINATE = 2**24  # a float32 holds every whole number up to this
_VENDOR_CLASSES = 336
_EXTENSION_PROFILES = (
    BoxProfile.YOLO_EXPORT_V1,
    BoxProfile.YOLO_CENTER_V1,
    BoxProfile.YOLOV5_EXPORT_V1,
    BoxProfile.END_TO_END_V1,
    BoxProfile.RT_DETR_V1,
    BoxProfile.RT_DETR_EXPORT_V1,
)

# These assume that every product is subnormal, and that a tiled head has a tile for each value.
_WORST_NS_PER_JOB, _WORST_NS_PER_ANCHOR, _WORST_NS_PER_SLOT = 100_000, 8000, 20_000
_WORST_NS_PER_VALUE, _WORST_NS_PER_TILED_VALUE, _WORST_NS_PER_EXP = 80, 300, 800
_WORST_NS_PER_PAIR, _WORST_NS_PER_PROPOSAL_PAIR, _WORST_NS_PER_MASK_PRODUCT = 50, 300, 8


class BoxDecodeContract(Contract[BoxDecode]):
    name = "box_decode"
    opcode = 20
    abi_version = 3
    targets = (Target.A65,)
    inputs = ("heads",)
    parameters = BoxDecode
    is_variadic = True

    def output_ports(self, op: BoxDecode) -> tuple[str, ...]:
        return tuple(_outputs(op, 1))

    def infer_outputs(self, op: BoxDecode, inputs: Specs) -> Specs:
        return list(_outputs(op, _capacity(op)).values())

    def encode(self, op: BoxDecode, inputs: Specs, outputs: Specs) -> Encoding:
        profile = profile_of(op)
        for field in ("detection_threshold", "nms_iou_threshold"):
            require_range(getattr(op, field) or 0, field, 0, 1)
        if op.nms_iou_threshold:  # rounding must not turn suppression off
            positive_float32(op.nms_iou_threshold, "nms_iou_threshold")
        axes = _describe_axes(op, profile)
        heads = MatchedHeads(op, profile, inputs)
        require_fine_scales(op, profile, heads.named)
        context = f"with max_detections={op.max_detections}, "
        require_outputs(outputs, _outputs(op, _capacity(op)), context)
        cells = sum(level.rows * level.columns for level in heads.levels)
        anchors = sum(level.rows * level.columns * level.anchors for level in heads.levels)
        # A candidate numbers its anchor and class in 32 bits. One class stands for bad labels.
        span = op.num_classes + 1 if profile.is_labelled else heads.score_count
        each = heads.score_count if profile.is_multi_label else 1
        most = min(descriptor.MAX_ANCHORS // each, (2**32 - 1) // span)
        if anchors > most:
            raise Unsupported(
                "inputs",
                f"with num_classes={op.num_classes}, may hold {most} anchors in all, got {anchors}",
            )

        desc = _describe(op, profile, heads)
        desc.axes = axes
        desc.workspace.size = (
            descriptor.CONTEXT_BYTES
            + anchors * each * descriptor.CANDIDATE_BYTES
            + op.max_detections * descriptor.KEPT_BYTES
            + span * descriptor.CLASS_BYTES
            + cells
        )
        return Encoding(
            desc,
            [head.tensor.span for head in desc.heads[: len(inputs)]],
            [desc.boxes, desc.scores, desc.classes, desc.count, desc.extra][: len(outputs)],
            _worst_ns(desc, inputs, heads, anchors) / 1e9,
            workspace=desc.workspace,
            extensions=_extensions(op, inputs),
            advice_on_time="lower max_detections, or use smaller heads",
        )


def _capacity(op: BoxDecode) -> int:
    require_range(op.max_detections, "max_detections", 1, descriptor.MAX_CAPACITY)
    return op.max_detections


def _outputs(op: BoxDecode, capacity: int) -> dict[str, TensorSpec]:
    is_proposals = op.profile is BoxProfile.RCNN_PROPOSALS_V1
    specs = {
        "boxes": TensorSpec((capacity, 4), DType.FLOAT32 if is_proposals else DType.INT32),
        "scores": TensorSpec((capacity,), DType.FLOAT32),
        "classes": TensorSpec((capacity,), DType.INT32),
        "count": TensorSpec((1,), DType.INT32),
    }
    if is_proposals:
        specs["levels"] = TensorSpec((capacity,), DType.INT32)
    elif op.task is BoxTask.POSE:
        specs["pose"] = TensorSpec((capacity, descriptor.KEYPOINTS, 3), DType.FLOAT32)
    elif op.task is BoxTask.SEGMENTATION:
        specs["masks"] = TensorSpec((capacity, MASK_SIDE, MASK_SIDE), DType.UINT8)
    return specs


def _describe(op: BoxDecode, profile: Profile, heads: MatchedHeads) -> BoxDecodeDesc:
    extras = {BoxTask.POSE: profile.pose, BoxTask.SEGMENTATION: Extra.MASKS}
    known = known_activation(op, heads.named)
    desc = BoxDecodeDesc(
        heads=tuple(heads.tensors),
        levels=describe_levels(op, profile, heads),
        head_count=len(heads.tensors),
        level_count=len(heads.levels),
        basis=heads.basis,
        coding=profile.coding,
        activation=wire_code(known or profile.activations[0]),
        background=profile.background,
        extra_kind=extras.get(BoxTask(op.task), Extra.NONE),
        has_objectness=heads.scores_hold_objectness or profile.has_objectness,
        is_activation_assumed=known is None,
        is_normalised=profile.is_normalised,
        clips_before_nms=profile.clips_before_nms,
        is_y_first=profile.is_y_first,
        is_transposed=profile.is_transposed,
        is_basis_planar=profile.is_export,
        is_multi_label=profile.is_multi_label,
        thresholds_factors=profile.is_export,
        label_count=op.num_classes * profile.is_labelled,
        score_count=heads.score_count,
        capacity=op.max_detections,
        threshold=op.detection_threshold,
        iou_threshold=_iou_threshold(op, profile),
        centre_variance=profile.variances[0],
        size_variance=profile.variances[1],
    )
    desc.least_raw = _safe_logit(desc.threshold)
    return desc


def _iou_threshold(op: BoxDecode, profile: Profile) -> float:
    if op.nms_iou_threshold is not None:
        return op.nms_iou_threshold
    return 0.45 if profile.needs_nms else 0


def _safe_logit(threshold: float) -> float:
    """A logit below this cannot reach the threshold, however its sigmoid or softmax rounds."""
    least = threshold * (1 - 1e-4)
    return math.log(least / (1 - least)) if least > 1e-30 else -math.inf


def _extensions(op: BoxDecode, inputs: Specs) -> tuple[str, ...]:
    used = {
        "float32_heads": any(spec.dtype is DType.FLOAT32 for spec in inputs),
        "box_rectangles": bool(op.destination or op.source_roi),
        op.profile.removesuffix("_v1"): op.profile in _EXTENSION_PROFILES,
        "many_classes": op.num_classes > _VENDOR_CLASSES,
    }
    return tuple(name for name, is_used in used.items() if is_used)


def _worst_ns_per_value(spec: TensorSpec) -> int:
    return _WORST_NS_PER_TILED_VALUE if isinstance(spec.layout, MlaLayout) else _WORST_NS_PER_VALUE


def _worst_ns_to_read(spec: TensorSpec) -> int:
    return math.prod(spec.shape) * _worst_ns_per_value(spec)


def _worst_ns_to_resize(basis: TensorSpec) -> int:
    """Each row of the masks reads two rows of each plane, in five pieces that overlap."""
    values = 2 * (basis.shape[-1] + 10) + MASK_SIDE
    return MASK_SIDE * descriptor.MASK_CHANNELS * values * _worst_ns_per_value(basis)


def _worst_ns(desc: BoxDecodeDesc, inputs: Specs, heads: MatchedHeads, anchors: int) -> int:
    """Assumes that every anchor is a candidate, and is compared with every box kept before it."""
    exps = desc.score_count * (desc.activation == wire_code(ScoreActivation.SOFTMAX))
    exps += 2 * desc.score_count * desc.is_multi_label  # a sigmoid, and its place in the heap
    exps += 64 * (desc.coding == Coding.BINS)
    kept = min(desc.capacity, anchors)
    if desc.coding == Coding.PROPOSALS:  # a proposal is compared only within its level
        pairs = kept * kept * _WORST_NS_PER_PROPOSAL_PAIR
    else:
        pairs = (anchors * kept - kept * (kept + 1) // 2) * _WORST_NS_PER_PAIR
    products = (
        desc.capacity * MASK_SIDE**2 * descriptor.MASK_CHANNELS * (desc.extra_kind == Extra.MASKS)
    )
    is_resized = desc.extra_kind == Extra.MASKS and desc.is_basis_planar
    scoring = (s for s, head in zip(inputs, heads.named, strict=True) if head.role in SCORING_ROLES)
    checks_all_scores = desc.activation != wire_code(ScoreActivation.IDENTITY)
    return int(
        _WORST_NS_PER_JOB
        + sum(map(_worst_ns_to_read, inputs))
        + sum(map(_worst_ns_to_read, scoring)) * checks_all_scores
        + anchors * (_WORST_NS_PER_ANCHOR + exps * _WORST_NS_PER_EXP)
        + desc.capacity * _WORST_NS_PER_SLOT
        + pairs * (desc.iou_threshold > 0)
        + products * _WORST_NS_PER_MASK_PRODUCT
        + (_worst_ns_to_resize(inputs[heads.basis]) if is_resized else 0)
    )


def _describe_axes(op: BoxDecode, profile: Profile) -> tuple[BoxAxis, ...]:
    """How x, and then y, map from the model's input back to the original image."""
    for field in ("model_input_size", "original_image_size"):
        for index, side in enumerate(getattr(op, field)):
            require_range(side, f"{field}[{index}]", 1, descriptor.MAX_SIDE)
    source = op.source_roi or Rect(0, 0, *op.original_image_size)
    _require_overlap(source, "source_roi", op.original_image_size, "the original image")
    old, new = tuple(_destination(op, profile, source)), tuple(source)
    return tuple(
        BoxAxis(
            model_side=op.model_input_size[axis],
            destination=old[axis],
            destination_side=old[2 + axis],
            source=new[axis],
            source_side=new[2 + axis],
            image_side=op.original_image_size[axis],
        )
        for axis in (0, 1)
    )


def _destination(op: BoxDecode, profile: Profile, source: Rect) -> Rect:
    if op.destination and op.resize:
        raise InvalidRequest("resize", f"give it or destination, not both; got {op.resize}")
    stretch = Rect(0, 0, *op.model_input_size)
    letterbox = centered_fit((source.width, source.height), op.model_input_size)
    is_stretch_only = profile.model_side is not None
    if not (op.destination or op.resize or is_stretch_only or letterbox == stretch):
        raise InvalidRequest(
            "resize",
            f"a {source.width}x{source.height} image can be put on a {stretch.width}x"
            f'{stretch.height} input in several ways; pass resize="letterbox" or "stretch", or '
            "the rectangle that Preproc filled, as in destination=ready.geometry.destination",
        )
    destination = op.destination or (letterbox if op.resize is BoxResize.LETTERBOX else stretch)
    _require_overlap(destination, "destination", op.model_input_size, "the model's input")
    if is_stretch_only and destination != stretch:
        raise InvalidRequest(
            "resize" if op.resize else "destination",
            f"{op.profile} needs the image stretched over its whole input, "
            f"got {op.resize or destination}",
        )
    return destination


def _require_overlap(rect: Rect, field: str, size: tuple[int, int], what: str) -> None:
    if max(map(abs, rect)) > _MAX_COORDINATE:
        raise InvalidRequest(field, f"no value may be beyond {_MAX_COORDINATE}, got {rect}")
    spans = ((rect.x, rect.width, size[0]), (rect.y, rect.height, size[1]))
    if any(max(start, 0) >= min(start + length, side) for start, length, side in spans):
        raise InvalidRequest(field, f"must cover some of {what}, {size[0]}x{size[1]}; got {rect}")
