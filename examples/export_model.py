"""Exports models from Hugging Face's hub into a model folder, with the files that describe them.

    python examples/export_model.py FOLDER [NAME=HUB_ID ...]

With no names, it exports detr=facebook/detr-resnet-50 and resnet18=timm/resnet18.a1_in1k. It takes
timm's classifiers, and transformers' classifiers, detectors and backbones. HUB_ID may also be a
folder that transformers saved.

It needs `pip install torch transformers timm onnx`, which evrun itself does not.
"""

import argparse
import json
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

from evrun import Error, media

USUAL = ("detr=facebook/detr-resnet-50", "resnet18=timm/resnet18.a1_in1k")
OPSET = 17


def export(hub_id: str, folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    path = Path(hub_id, "config.json")
    if not path.exists():
        path = Path(hf_hub_download(hub_id, "config.json"))
    config = json.loads(path.read_text("utf-8"))
    if "pretrained_cfg" in config:
        export_timm(hub_id, config, folder)
    else:
        export_transformers(hub_id, config["architectures"][0], folder)


def export_timm(hub_id: str, config: dict[str, Any], folder: Path) -> None:
    import timm
    from timm.data import ImageNetInfo, infer_imagenet_subset

    place = "local-dir" if Path(hub_id).is_dir() else "hf-hub"
    network = timm.create_model(f"{place}:{hub_id}", pretrained=True)
    # timm keeps ImageNet's names in its package, and leaves them out of a model's file.
    if "label_names" not in config and (subset := infer_imagenet_subset(config)):
        config["label_names"] = ImageNetInfo(subset).label_descriptions()
    (folder / "config.json").write_text(json.dumps(config, indent=2), "utf-8")
    write_onnx(network, folder, ["logits" if config["num_classes"] else "features"])


def export_transformers(hub_id: str, architecture: str, folder: Path) -> None:
    import torch
    import transformers

    network = getattr(transformers, architecture).from_pretrained(hub_id)
    network.config.save_pretrained(folder)
    transformers.AutoImageProcessor.from_pretrained(hub_id, backend="pil").save_pretrained(folder)
    if architecture.endswith("ForObjectDetection"):
        outputs = ["logits", "pred_boxes"]
    elif "ForImageClassification" in architecture:
        outputs = ["logits"]
    else:
        outputs = ["pooler_output"]  # one embedding for each image

    class Selected(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, pixel_values: Any) -> tuple[Any, ...]:
            results = self.network(pixel_values=pixel_values)
            return tuple(results[name] for name in outputs)

    write_onnx(Selected(), folder, outputs)


def write_onnx(network: Any, folder: Path, outputs: list[str]) -> None:
    """The batch is free, and so are the height and width if they follow the image."""
    import onnx
    import torch

    wide, tall = (media.ModelInput.from_config(folder, source_size=s) for s in ((4, 3), (3, 4)))
    free = {0: "batch"} if wide == tall else {0: "batch", 2: "height", 3: "width"}
    example, file = torch.zeros(1, 3, *wide.size[::-1]), folder / "model.onnx"
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        results = network.eval()(example)
        torch.onnx.export(
            network,
            (example,),
            file,
            input_names=["pixel_values"],
            output_names=outputs,
            dynamic_axes={"pixel_values": free, **{name: {0: "batch"} for name in outputs}},
            opset_version=OPSET,
            dynamo=False,
        )
    # The exporter leaves some of the outputs' axes free, though only the batch can change.
    model = onnx.load(file, load_external_data=False)
    each = results if isinstance(results, tuple) else (results,)
    for port, result in zip(model.graph.output, each, strict=True):
        for axis, length in zip(port.type.tensor_type.shape.dim[1:], result.shape[1:], strict=True):
            axis.dim_value = length
    narrow_cosines(model.graph)
    onnx.save(model, file)


def narrow_cosines(graph: Any) -> None:
    """RT-DETR takes cosines in float64, and ONNX Runtime has them only in float32."""
    from onnx import TensorProto
    from onnx.helper import make_node

    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Cos":
            (angle,), (cosine,) = node.input, node.output
            node.input[0], node.output[0] = f"{cosine}/angle", f"{cosine}/float32"
            graph.node.insert(place + 1, make_node("CastLike", [node.output[0], angle], [cosine]))
            graph.node.insert(place, make_node("Cast", [angle], node.input, to=TensorProto.FLOAT))


def named(argument: str) -> tuple[str, str]:
    if not (parts := re.fullmatch(r"([A-Za-z0-9][\w-]*)=(.+)", argument, re.ASCII)):
        rule = "must be NAME=HUB_ID, where NAME has letters, digits, _ and -"
        raise argparse.ArgumentTypeError(f"{rule}, such as {USUAL[1]}; got {argument!r}")
    return parts[1], parts[2]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("models", metavar="NAME=HUB_ID", type=named, nargs="*")
    arguments = parser.parse_args()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    for name, hub_id in arguments.models or map(named, USUAL):
        if (target := arguments.folder / name).exists():
            print(f"{target} is there already; remove it to export it again")
            continue
        try:
            arguments.folder.mkdir(parents=True, exist_ok=True)
            # A daemon that serves the folder never sees half a model.
            with tempfile.TemporaryDirectory(prefix=".", dir=arguments.folder) as hidden:
                (staged := Path(hidden, name)).mkdir()
                export(hub_id, staged)
                staged.rename(target)
        except ModuleNotFoundError as error:
            sys.exit(f"{error}: pip install torch transformers timm onnx")
        except (OSError, ValueError, Error) as error:
            sys.exit(f"{hub_id} was not exported: {error}")
        print(f"{target} is {hub_id}")


if __name__ == "__main__":
    main()
