"""`evrun stream` with --pipeline, --fps and the daemon's cameras."""

import base64
import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from reference.histogram import counts_of
from tests.media.videos import clip, i420

LEVELS = '[levels]\nstage = "histogram"\n'
OTHERS = """
[net]
stage = "model_input"
size = [8, 8]

[look]
stage = "preview"
width = 18
fps = 0.01
"""


@pytest.fixture(autouse=True)
def _files(_plain_terminal_in_an_empty_folder):
    clip("a.mp4", 3)
    Path("levels.toml").write_text(LEVELS)
    Path("all.toml").write_text(LEVELS + OTHERS)


def lines_in(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_pipeline_from_a_file(connected):
    outcome = connected("stream a.mp4 --pipeline all.toml --tensors t --previews t --events -")
    assert outcome.status == 0
    results = [line["results"] for line in lines_in(outcome.stdout)]
    assert [each["levels"]["counts"] for each in results] == [
        counts_of(i420(number)[0]).tolist() for number in range(3)
    ]
    tensors = [f"{number:08}.net.npy" for number in range(3)]
    assert sorted(os.listdir("t/0-a")) == ["00000000.look.jpg", *tensors]
    assert Path("t/0-a/00000000.look.jpg").read_bytes() == base64.b64decode(results[0]["look"])
    assert list(np.load(f"t/0-a/{tensors[0]}").shape) == results[0]["net"]["shape"]


def test_a_camera_and_a_pipeline_of_the_daemon(connected, photo):
    outcome = connected("stream door photo.png --pipeline shop --previews p --frames 3 --json")
    rows = [(row["source"], row["done"]) for row in outcome.json["sources"]]
    assert rows == [("door", 2), ("photo.png", 1)]
    with Image.open(min(Path("p/0-door").iterdir())) as preview:
        assert preview.size == (36, 24)


def test_a_path_comes_before_a_camera(connected):
    os.rename("a.mp4", "door")
    assert connected("stream door --size 8x8 --json").json["sources"][0]["done"] == 3


def test_events_of_the_flags_at_a_lower_rate(connected):
    clip("a.mp4", 30)
    lines = lines_in(connected("stream a.mp4 --size 8x8 --mean 0.5 --fps 10 --events -").stdout)
    assert [line["id"] for line in lines] == list(range(0, 30, 3))
    assert [each["dtype"] for each in lines[0]["results"].values()] == ["float32"]


def test_a_daemons_pipeline_that_lacks_the_stage(connected):
    status, _, stderr = connected("stream a.mp4 --pipeline shop --tensors t")
    assert (
        stderr == "evrun: --tensors: needs a model_input stage, and the pipeline 'shop' has none\n"
    )
    assert (status, os.path.exists("t")) == (1, False)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (
            "dor",
            "'dor' does not exist as a path, and the daemon has no camera 'dor'; it has 'door'",
        ),
        ("door door", "the camera 'door' is named twice"),
        ("door --color-matrix bt601_full", "--color-matrix: cannot change 'door'"),
        ("door --pipeline shp", "--pipeline: 'shp' is not a file, and the daemon has no pipeline"),
        ("photo.png --pipeline shp", "the daemon has no pipeline 'shp'; it has 'shop'"),
    ],
)
def test_refusals_that_need_the_daemon(refused, daemon, photo, words, said):
    assert said in refused(f"stream {words} --connect {daemon.address}")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("door", "'door' does not exist; check the path, or add --connect"),
        ("a.mp4 --pipeline shop", "--pipeline: 'shop' is not a file; check the path, or add"),
        ("a.mp4 --pipeline no/p.toml", "--pipeline: 'no/p.toml' cannot be read"),
        ("a.mp4 --pipeline all.toml --size 8x8", "--size: cannot go with --pipeline"),
        ("a.mp4 --pipeline all.toml --histograms h", "--histograms: cannot go with --pipeline"),
        ("a.mp4 --pipeline levels.toml --previews p", "--previews: needs a preview stage"),
        ("a.mp4 --pipeline all.toml --events all.toml --overwrite", "'all.toml' is a source"),
        ("a.mp4 --fps 0", "--fps: must be from 0.001"),
        ("a.mp4 --fps 1 --every 2", "--every: cannot go with --fps"),
    ],
)
def test_refusals(refused, words, said):
    assert said in refused(f"stream {words}")
