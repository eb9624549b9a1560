"""Reads the files that come with a model from Hugging Face's hub: transformers' or timm's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from evkernels.errors import shown
from evkernels.ops.box_decode.parameters import BoxProfile, ScoreActivation
from evkernels.ops.infer.parameters import ModelPort
from evrun.config.small_files import read_json
from evrun.errors import InvalidRequest
from evrun.media.preprocessing.configs import MODEL_FILE, PROCESSOR_FILE, is_timm, read_input_fields
from evrun.models.facts import Facts
from evrun.models.labels import labels_in
from evrun.models.recipe import Task

_SOFTMAX = {"profile": BoxProfile.DETR_V1, "activation": ScoreActivation.SOFTMAX}
_SIGMOID = {"profile": BoxProfile.RT_DETR_V1, "activation": ScoreActivation.SIGMOID}
_DETECTORS = {
    **dict.fromkeys(("Detr", "TableTransformer", "Yolos"), _SOFTMAX),
    **dict.fromkeys(("RTDetr", "RTDetrV2", "DFine", "ConditionalDetr", "DeformableDetr"), _SIGMOID),
}
_DETECTOR_HEADS = ("pred_boxes", "logits")


def read_hub_files(folder: Path, outputs: Sequence[ModelPort]) -> Facts | None:
    """None if the folder has neither file."""
    if not (found := [name for name in (PROCESSOR_FILE, MODEL_FILE) if (folder / name).exists()]):
        return None
    facts = Facts(f"Hugging Face's {' and '.join(found)}")
    with facts.reading("input"):
        facts.input = read_input_fields(folder)
        del facts.input["layout"]  # an export may have changed it, and its port shows that
    with facts.reading("task", "labels"):
        if is_timm(config := read_json(folder / MODEL_FILE)):
            facts.origin = f"timm's {MODEL_FILE}"
            _timm(facts, config)
        else:
            _transformers(facts, config, {port.name for port in outputs})
    return facts


def _transformers(facts: Facts, config: Mapping[str, Any], outputs: set[str]) -> None:
    match config.get("architectures"):
        case [str(architecture)]:
            family, _, purpose = architecture.rpartition("For")
        case other:
            rule = f"must name one class, got {shown(other)}"
            raise InvalidRequest(f"{MODEL_FILE}: architectures", rule)
    with facts.reading("labels"):
        facts.values["labels"] = labels_in(config.get("id2label"), f"{MODEL_FILE}: id2label")
    problem, labels = config.get("problem_type"), facts.values.get("labels", ())
    if purpose == "ObjectDetection":
        facts.values["task"] = Task.DETECT
        if family not in _DETECTORS or config.get("use_focal_loss") is False:
            facts.doubts["profile"] = f"evrun does not know the heads of {shown(architecture)}"
        else:
            facts.values |= _DETECTORS[family]
        _name_heads(facts, _DETECTOR_HEADS, outputs)
    elif purpose.startswith("ImageClassification") and problem != "regression":
        is_multi = problem == "multi_label_classification" or len(labels) == 1
        activation = ScoreActivation.SIGMOID if is_multi else ScoreActivation.SOFTMAX
        facts.values |= {"task": Task.CLASSIFY, "activation": activation}
        _name_heads(facts, ("logits",), outputs)
    else:
        facts.values["task"] = Task.OTHER


def _name_heads(facts: Facts, heads: tuple[str, ...], outputs: set[str]) -> None:
    if outputs.issuperset(heads):
        facts.values["heads"] = heads
    else:
        facts.doubts["heads"] = f"its outputs are not called {' and '.join(heads)}"


def _timm(facts: Facts, config: Mapping[str, Any]) -> None:
    if config.get("num_classes") == 0:
        facts.values["task"] = Task.OTHER
        return
    facts.values |= {"task": Task.CLASSIFY, "activation": ScoreActivation.SOFTMAX}
    if "label_names" not in config:
        raise InvalidRequest(MODEL_FILE, "has no label_names")
    names = labels_in(config["label_names"], f"{MODEL_FILE}: label_names")
    if isinstance(described := config.get("label_descriptions"), dict):
        words = [described.get(name, name) for name in names]
        names = labels_in(words, f"{MODEL_FILE}: label_descriptions")
    facts.values["labels"] = names
