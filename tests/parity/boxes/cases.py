"""Random heads for a family's own code, and how its detections are compared with ours."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from evrun import ops

Array = NDArray[Any]
Size = tuple[int, int]
CLASSES = 20
THRESHOLD = 0.55  # over a half, so that softmax passes one class at most


@dataclass(frozen=True)
class Case:
    name: str
    op: ops.BoxDecode
    heads: Sequence[Any]  # H, W, C
    theirs: Any  # rows of x1, y1, x2, y2 in the image, the score and the class
    extra: Any = None  # their keypoints or masks
    has_nms: bool = False


class Agreement(NamedTuple):
    detections: int
    share: float  # of theirs and ours together, those that the other side has too
    extra_error: float  # pixels for keypoints; for masks, the share of set pixels that differ

    def __str__(self) -> str:
        extra = f"; keypoints or masks differ by {self.extra_error:.1g}" if self.extra_error else ""
        return f"{self.share:.2%} of {self.detections} detections agree{extra}"


def operation(profile: str, size: Size, **fields: Any) -> ops.BoxDecode:
    """Unless `fields` say otherwise, the image is three times the model's size."""
    defaults: dict[str, Any] = {
        "num_classes": CLASSES,
        "original_image_size": (3 * size[0], 3 * size[1]),
        "resize": "stretch",
        "detection_threshold": THRESHOLD,
        "max_detections": 10_000,
    }
    return ops.BoxDecode(profile=profile, model_input_size=size, **defaults | fields)


def hwc(head: Any) -> Any:
    return head[0].permute(1, 2, 0).clone()


def randomize(modules: Iterable[Any], mean: Any = 0, std: float = 1) -> list[Any]:
    """Replaces the modules' outputs with noise. The list fills with it as they run."""
    heads = []

    def replace(_module: Any, _inputs: Any, output: Any) -> Any:
        noise = torch.randn_like(output) * std + mean
        heads.append(hwc(noise))
        return noise

    for module in modules:
        module.register_forward_hook(replace)
    return heads


def by_level(*roles: Sequence[Any]) -> list[Any]:
    return [head for level in zip(*roles, strict=True) for head in level]


def features(size: Size, channels: Sequence[int] = (16, 16, 16)) -> list[Any]:
    """A backbone's outputs, at strides 8, 16 and so on."""
    return [torch.zeros(1, c, size[1] >> n, size[0] >> n) for n, c in enumerate(channels, 3)]


def one_class_each(anchors: int, height: int, width: int) -> Any:
    """Logits [1, anchors * CLASSES, H, W], for families that can report an anchor twice."""
    logits = torch.randn(anchors, CLASSES, height, width) - 8
    chosen = torch.randint(CLASSES, (anchors, 1, height, width))
    return logits.scatter(1, chosen, torch.randn(chosen.shape) - 1).view(1, -1, height, width)


def rows(corners: Any, scores: Any, classes: Any) -> Any:
    return torch.column_stack([corners, scores, classes])


def compare(case: Case, outputs: Sequence[Array]) -> Agreement:
    """Two detections agree if only rounding separates them."""
    boxes, scores, classes, _, *extra = (output[: outputs[3][0]] for output in outputs)
    rounds = boxes.dtype == np.int32
    labels = classes if rounds else extra.pop()
    ours = np.column_stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:], scores, labels])
    theirs = np.array(case.theirs, np.float64)
    theirs[:, :4] = theirs[:, :4].clip(0, case.op.original_image_size * 2)
    tolerance = [0.51 if rounds else 0.01] * 4 + [1e-6, 0]

    partners = [np.flatnonzero((abs(ours - row) <= tolerance).all(1)) for row in theirs]
    pairs = np.array([(found[0], n) for n, found in enumerate(partners) if found.size], int)
    our_paired, their_paired = pairs.reshape(-1, 2).T
    # Rounding may empty a box that is under a pixel wide.
    wide = (theirs[:, 2:4] - theirs[:, :2]).min(1) >= 1
    wide[their_paired] = True
    share = (len(set(our_paired)) + len(their_paired)) / (len(ours) + wide.sum())

    error = 0.0
    if extra and len(pairs):
        our_extra, their_extra = extra[0][our_paired], np.asarray(case.extra)[their_paired]
        if case.op.task == "pose":
            error = abs(our_extra - their_extra).max()
        else:
            error = (our_extra != 255 * their_extra).sum() / their_extra.sum()
    return Agreement(int(wide.sum()), share, error)
