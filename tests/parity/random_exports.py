"""Makes Ultralytics exports with random weights: python -m tests.parity.random_exports FOLDER

An untrained network gives nearly the same score everywhere. So its normalisation is fitted to
real photographs, and its last layers are spread out, until a few boxes stand above the rest.
"""

import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import ImageOps

from tests.parity.photographs import photographs, resized
from tests.parity.quiet import quiet_libraries

LABELS = ("ant", "bee", "cow", "tea cup", "élan")
SIZE = (320, 256)


class Export(NamedTuple):
    architecture: str
    nms: bool | None = None  # True puts NMS in the file, and False takes the head that needs none
    dynamic: bool = False
    size: tuple[int, int] = SIZE


EXPORTS = {
    "yolo-detect": Export("yolo11n"),
    "yolo-dynamic": Export("yolov8n", dynamic=True),
    "yolo-pose": Export("yolo11n-pose"),
    "yolo-segment": Export("yolo11n-seg"),
    "yolo-classify": Export("yolo11n-cls", size=(224, 224)),
    "yolo-nms": Export("yolo11n", nms=True),
    "yolo-end-to-end": Export("yolo26n", nms=False),
    "yolo-end-to-end-pose": Export("yolo26n-pose", nms=False),
    "yolo-end-to-end-segment": Export("yolo26n-seg", nms=False),
    "rt-detr": Export("rtdetr-l", size=(320, 320)),
}


def export(name: str, folder: Path) -> Path:
    from ultralytics import RTDETR, YOLO
    from ultralytics.nn.tasks import yaml_model_load

    wanted = EXPORTS[name]
    torch.manual_seed(0)
    kind = RTDETR if wanted.architecture.startswith("rtdetr") else YOLO
    model = kind(f"{wanted.architecture}.yaml")
    config = yaml_model_load(f"{wanted.architecture}.yaml") | {"nc": len(LABELS)}
    network = type(model.model)(config, verbose=False)
    network.args, network.task, network.names = (
        model.model.args,
        model.task,
        dict(enumerate(LABELS)),
    )
    liven(network, wanted.size, _last_layers(network))
    model.model = network
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        network.pt_path = f"{scratch}/{name}.pt"  # the export goes beside it
        made = model.export(
            format="onnx",
            imgsz=wanted.size[::-1],
            nms=wanted.nms,
            dynamic=wanted.dynamic,
            simplify=False,
        )
        return Path(shutil.move(made, folder / f"{name}.onnx"))


@torch.no_grad()  # type: ignore[untyped-decorator]
def liven(network: Any, size: tuple[int, int], last: list[tuple[Any, float, float]]) -> None:
    stretched = [resized(photo, size).theirs for photo in photographs()]
    padded = [ImageOps.pad(photo.theirs, size, color=(114,) * 3) for photo in photographs()]
    pixels = np.stack([np.asarray(picture) for picture in stretched + padded])
    batch = torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
    network.eval()
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
            layer.weight.fill_(0.3)  # at 1, rounding errors grow from layer to layer
            layer.train()
    hooks = [layer.register_forward_hook(_spread(*how)) for layer, *how in last]
    network(batch)
    for hook in hooks:
        hook.remove()
    network.eval()


def _last_layers(network: Any) -> list[tuple[Any, float, float]]:
    """With the mean and the deviation that their outputs are to have."""
    head = network.model[-1]
    if hasattr(head, "linear"):
        return [(head.linear, 0, 2)]
    if hasattr(head, "dec_score_head"):
        return [(layer, -4, 1.2) for layer in head.dec_score_head]
    sides = (0, 2) if head.reg_max > 1 else (3, 0.05)  # a distance must stay positive
    branches = {"cv2": sides, "cv3": (-5, 1), "cv4": (0, 1)}
    return [
        (level[-1], *how)
        for name, how in branches.items()
        for prefix in ("", "one2one_")
        for level in getattr(head, prefix + name, None) or ()
    ]


def _spread(mean: float, deviation: float) -> Any:
    def hook(layer: Any, _: Any, output: Any) -> None:
        if hasattr(layer, "weight"):
            channels = output.movedim(1 if output.ndim == 4 else -1, 0).flatten(1)
            gain = deviation / channels.std(1)
            layer.weight *= gain.reshape(-1, *[1] * (layer.weight.ndim - 1))
            layer.bias.copy_((layer.bias - channels.mean(1)) * gain + mean)

    return hook


if __name__ == "__main__":
    with quiet_libraries():
        for each in sys.argv[2:] or EXPORTS:
            print(export(each, Path(sys.argv[1])))
