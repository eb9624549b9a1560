"""evrun models"""

import dataclasses
import textwrap
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from evkernels.layouts import Planar
from evrun.cli.common.connection import ModelClientFlags
from evrun.cli.common.flags import AsJson, refusal
from evrun.cli.common.terminal import plain_console, print_json, print_line
from evrun.media.preprocessing.model_input import INPUT_KEYS, ModelInput, Resize
from evrun.models.info import ModelInfo
from evrun.models.recipe import Recipe
from evrun.wire.addresses import AUTO

_NAMES = typer.Argument(metavar="[NAME]...", help="Show only these, with all their labels.")
_LABELS_SHOWN = 3
_INDENT = 11
_NONE = (
    "There are no models. A model is NAME.onnx or NAME/model.onnx in the daemon's --models. "
    "With --mla neat, it ends in .tar.gz."
)


def command(
    daemon: ModelClientFlags,
    names: Annotated[list[str] | None, _NAMES] = None,
    as_json: AsJson = False,
) -> None:
    """Without --models or --connect, it asks your own evrun serve."""
    if daemon.models is None and daemon.connect is None:
        if folder := next((name for name in names or () if "/" in name), None):
            raise refusal("NAME", folder, "must be a model's name; a folder goes after --models")
        daemon = dataclasses.replace(daemon, connect=AUTO)
    with daemon.sync_client("models") as client:
        models = [client.model(name) for name in names] if names else client.models()
    if as_json:
        print_json({"models": [_as_json(model) for model in models]})
        return
    if not models:
        print_line(_NONE)
    for index, model in enumerate(models):
        if index:
            print_line("")
        _print_model(model, all_labels=bool(names))


def _print_model(model: ModelInfo, all_labels: bool) -> None:
    if recipe := model.recipe:
        print_line(f"{model.name}: {recipe.task}, from {recipe.origin}", "bold green")
    elif model.problem:
        print_line(f"{model.name}: {model.state}", "bold red")
    else:
        print_line(f"{model.name}: no recipe, so only ops.Infer can run it", "bold yellow")
    if not model.problem:
        _print_row("Inputs", ", ".join(map(str, model.inputs)))
        _print_row("Outputs", ", ".join(map(str, model.outputs)))
        limits = f"a batch of {model.max_batch}, and {model.timeout_seconds:g} s for a job"
        _print_row("At most", limits)
    for heading, text in _rows(recipe, all_labels) if recipe else ():
        _print_row(heading, text)
    if problem := model.problem or model.recipe_problem:
        cause, *toml = problem.split("\n")
        _print_row("Problem", cause)
        for line in toml:  # never wrapped, so that it can be copied
            print_line(" " * _INDENT + line, "cyan")


def _print_row(heading: str, text: str) -> None:
    width = max(plain_console().width - _INDENT, 30)
    for line in textwrap.wrap(text, width, break_on_hyphens=False):
        print_line(f"  {heading}".ljust(_INDENT) + line)
        heading = ""


def _rows(recipe: Recipe, all_labels: bool) -> Iterator[tuple[str, str]]:
    yield "Image", ", ".join(_preparation(recipe))
    if recipe.profile:
        suppression = (
            f"suppression above an IoU of {recipe.iou:g}" if recipe.iou else "no suppression"
        )
        yield "Boxes", f"{recipe.profile} from {', '.join(recipe.heads)}; {suppression}"
    elif recipe.activation:
        yield "Scores", f"{recipe.activation} of {recipe.heads[0]}"
    if not (labels := recipe.labels):
        return
    if all_labels:
        for number, label in enumerate(labels):
            yield "" if number else "Labels", f"{number} {label}"
    else:
        more = ["..."] if len(labels) > _LABELS_SHOWN else []
        yield "Labels", f"{len(labels)}: {' | '.join([*labels[:_LABELS_SHOWN], *more])}"


def _preparation(recipe: Recipe) -> Iterator[str]:
    model = recipe.input
    if limits := recipe.side_limits:
        yield f"resized to a short side of {limits.short} and a long one of at most {limits.long}"
    else:
        yield "{} to {}x{}".format(model.resize, *model.size)
    if model.resize == Resize.LETTERBOX:
        yield f"padding {_levels(model.padding)}"
    elif model.resize == Resize.CENTER_CROP:
        yield f"crop_fraction {model.crop_fraction:.3g}"
    yield from (str(model.interpolation), str(model.output_format))
    yield from (f"mean {_levels(model.mean)}", f"std {_levels(model.std)}")


def _levels(triple: Any) -> str:
    return f"{triple[0]:g}" if len(set(triple)) == 1 else "[{:g}, {:g}, {:g}]".format(*triple)


def _as_json(model: ModelInfo) -> dict[str, Any]:
    report = dataclasses.asdict(model)
    if model.recipe:
        report["recipe"]["input"] = _input_as_json(model.recipe.input)
    return report


def _input_as_json(model: ModelInput) -> dict[str, Any]:
    """ModelInput's own arguments."""
    fields = {key: getattr(model, key) for key in INPUT_KEYS if key != "preset"}
    return fields | {"layout": "chw" if isinstance(model.layout, Planar) else "hwc"}
