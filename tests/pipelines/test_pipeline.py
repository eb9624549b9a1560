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
    assert again != Pipeline(**dict(sorted(EVERY_KIND.stages.items())))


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
        (lambda: Pipeline(a=ops.Cast()), "a: must be a ModelInput, a Preview, or the operation"),
        (lambda: Pipeline(a=ops.Histogram), "a: must be a ModelInput"),
        (lambda: Pipeline(a=ops.Fast()), "a.capacity: is required"),
        (lambda: Pipeline(a=ops.Fast(capacity=1, threshold=999)), "a.threshold: "),
        (lambda: Pipeline(**{"a\n": ops.Histogram()}), "stages: must be a name of 1 to 64"),
        (lambda: Pipeline(**{f"s{n}": ops.Histogram() for n in range(17)}), "stages: must be from"),
        (
            lambda: Pipeline(a=stages.Preview(draw="b"), b=ops.Fast(capacity=1)),
            "a.draw: must name a Fast or FastBrief stage that comes before it, got 'b'",
        ),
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
