"""Pipelines as values, as files and as messages."""

import re

import pytest

import evrun
from evrun import InvalidRequest, MlaTiled, Pipeline, media, ops, stages
from evrun.media.video.dropping import RateLimit
from evrun.pipelines.messages import decode_pipeline, encode_pipeline

TILED = {"dtype": "int8", "scale": 0.02, "layout": MlaTiled((16, 16, 3), "pad_to_16")}
EVERY_KIND = Pipeline(
    tensor=media.ModelInput.imagenet((64, 32), **TILED),
    plain=media.ModelInput((8, 8), "stretch", mean=0.5, padding=3, output_format="bgr"),
    levels=ops.Histogram(),
    corners=ops.Fast(capacity=9, threshold=5),
    marks=ops.FastBrief(capacity=3, encoding="packed"),
    objects=stages.Detect("yolo", 0.5, 0, ["cup", 3], True, (2, 3)),
    kinds=stages.Classify("resnet", of="objects", top=5),
    vector=stages.Model("dino"),
    preview=stages.Preview(width=96, draw="corners", fps=2, quality=50),
)
AS_A_FILE = """
[tensor]
stage = "model_input"
preset = "imagenet"
size = [64, 32]
dtype = "int8"
scale = 0.02
layout = { tile = [16, 16, 3], channels = "pad_to_16" }

[plain]
stage = "model_input"
size = [8, 8]
resize = "stretch"
mean = 0.5
padding = 3
output_format = "bgr"

[levels]
stage = "histogram"

[corners]
stage = "fast"
capacity = 9
threshold = 5

[marks]
stage = "fast_brief"
capacity = 3
encoding = "packed"

[objects]
stage = "detect"
model = "yolo"
threshold = 0.5
iou = 0
classes = [3, "cup"]
track = true
tiles = [2, 3]

[kinds]
stage = "classify"
model = "resnet"
of = "objects"
top = 5

[vector]
stage = "model"
model = "dino"

[preview]
stage = "preview"
width = 96
draw = "corners"
fps = 2
quality = 50
"""


def test_a_message_keeps_every_field_and_the_order():
    again = decode_pipeline(encode_pipeline(EVERY_KIND).SerializeToString())
    assert again == EVERY_KIND
    assert [*again.stages] == [*EVERY_KIND.stages]
    look, levels = stages.Preview(), ops.Histogram()
    assert Pipeline(a=look, b=levels) != Pipeline(b=levels, a=look)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file(tmp_path, encoding, newline):
    (tmp_path / "p.toml").write_text(AS_A_FILE, encoding, newline=newline)
    assert Pipeline.load(tmp_path / "p.toml") == EVERY_KIND


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "stages: must be from 1 to 16, got 0"),
        ('stage = "histogram"', "stage: must be a table with a key such as"),
        ("[a]\nwidth = 3", "a: must be a table with a key such as"),
        ('[a]\nstage = "detct"', "a.stage: must be one of model_input, histogram, fast"),
        ('[a]\nstage = "preview"\nwidht = 3', "a.widht: is not a key of the stage preview; its"),
        ('[a]\nstage = "histogram"\nbins = 3', "a.bins: is not a key of the stage histogram; it"),
        ('[a]\nstage = "preview"\nwidth = "3"', "a.width: must be an integer, got '3'"),
        ('[a]\nstage = "model_input"', "a.size: is required, unless there is a preset"),
        ('[a]\nstage = "model_input"\npreset = "yolo"', "a.preset: must be ultralytics or"),
        ('[a]\nstage = "model_input"\nsize = [8, 8]\nlayout = {}', "a.layout: as a table, must"),
        ('[a]\nstage = "detect"', "a.model: is required"),
        ('[a]\nstage = "detect"\nmodel = "m"\ntreshold = 1', "a.treshold: is not a key of the"),
        ('[a]\nstage = "detect"\nmodel = "m"\ntrack = "yes"', "a.track: must be a bool"),
        ("[a]\nstage = histogram", "text goes in quotes"),
    ],
)
def test_a_mistake_in_a_file(tmp_path, text, said):
    (tmp_path / "p.toml").write_text(text)
    with pytest.raises(InvalidRequest, match=f"p.toml.*{re.escape(said)}"):
        Pipeline.load(tmp_path / "p.toml")


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: Pipeline(a=ops.Cast()), "a: must be one of evrun.stages, a ModelInput"),
        (lambda: Pipeline(a=ops.Histogram), "a: must be one of evrun.stages"),
        (lambda: Pipeline(a=ops.Fast()), "a.capacity: is required"),
        (lambda: Pipeline(a=ops.Fast(capacity=1, threshold=999)), "a.threshold: "),
        (lambda: Pipeline(**{"a\n": ops.Histogram()}), "stages: must be a name of 1 to 64"),
        (lambda: Pipeline(**{f"s{n}": ops.Histogram() for n in range(17)}), "stages: must be from"),
        (
            lambda: Pipeline(a=stages.Preview(draw="b"), b=ops.Fast(capacity=1)),
            "a.draw: must name a Detect, Classify, Fast or FastBrief stage that comes before it",
        ),
        (
            lambda: Pipeline(a=stages.Classify("m", of="b"), b=stages.Detect("m")),
            "a.of: must name a Detect stage that comes before it, got 'b'; put one first",
        ),
        (lambda: stages.Detect("../yolo.onnx"), "model: must be a name, and got a URL or a path"),
        (lambda: stages.Detect("m", 0), "threshold: must be above 0 and at most 1, got 0"),
        (lambda: stages.Detect("m", iou=float("nan")), "iou: must be from 0 to 1, got nan"),
        (lambda: stages.Detect("m", classes=[]), "classes: must have from 1 to 1000 classes"),
        (lambda: stages.Detect("m", classes=[0.5]), "classes: must be labels or numbers"),
        (lambda: stages.Detect("m", tiles=(0, 2)), "tiles[0]: must be from 1 to 8, got 0"),
        (lambda: stages.Classify("m", top=0), "top: must be from 1 to 100, got 0"),
        (lambda: stages.Preview(width=0), "width: must be from 1 to 4096, got 0"),
        (lambda: stages.Preview(quality=101), "quality: must be from 1 to 100, got 101"),
        (lambda: stages.Preview(fps=float("nan")), "fps: must be from 0.001 to 10000, got nan"),
    ],
)
def test_a_mistake_is_refused_at_once(make, said):
    with pytest.raises(evrun.InvalidRequest, match=f"^{re.escape(said)}"):
        make()


def test_a_rate_takes_every_nth_frame_and_survives_jitter():
    limit = RateLimit(5)
    assert [n for n in range(31) if limit.admits(round(n / 30, 3))] == [0, 6, 12, 18, 24, 30]
    limit, jitter = RateLimit(30), [0.004, 0.004, -0.004, -0.004]
    assert sum(limit.admits(n / 30 + jitter[n % 4]) for n in range(300)) >= 299
