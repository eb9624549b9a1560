"""`evrun stream` with a model, and the examples that use one."""

import json
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import onnx
import pytest
from PIL import Image

from tests.pipelines.colour_models import TWO, film, picture, write_classifier, write_detector

pytest.importorskip("onnxruntime")

ROOT = Path(__file__).parents[3]


@pytest.fixture
def models(tmp_path):
    (folder := tmp_path / "build/models").mkdir(parents=True)
    write_detector(folder / "detr.onnx")
    write_classifier(folder / "resnet18.onnx")
    return folder


def test_the_whole_job_in_one_line(evrun, models):
    moving = [picture((256, 128), green=(8 * n, 32, 64 + 8 * n, 96)) for n in range(6)]
    film(Path("in.mp4"), moving)
    line = f"stream in.mp4 --models {models} --detect detr --track --events - --video out.mp4"
    outcome = evrun(f"{line} --classify resnet18 --classes 'red, 1' --threshold 0.5")
    assert outcome.status == 0, outcome.stderr
    results = [json.loads(event)["results"] for event in outcome.stdout.splitlines()]
    assert [[(o["track_id"], o["label"], o["xyxy"]) for o in r["objects"]] for r in results] == [
        [(1, "green", [8 * n, 32, 64 + 8 * n, 96])] for n in range(6)
    ]
    assert [[*r] for r in results] == [["objects", "kinds"]] * 6
    with av.open("in.mp4") as source, av.open("out.mp4") as video:
        pairs = list(zip(source.decode(video=0), video.decode(video=0), strict=True))
    for n, (before, after) in enumerate(pairs):
        assert after.time == pytest.approx(before.time, abs=0.001)
        drawn = np.abs(after.to_ndarray(format="rgb24") - moving[n].astype(int)).max(axis=-1)
        assert drawn[64, 8 * n] > 60 > 10 > drawn[64, 32 + 8 * n]
    assert "already holds frames" in evrun(line).stderr


def test_a_video_shows_only_the_first_preview(connected):
    film(Path("in.mp4"), [TWO] * 12)
    tables = '[some]\nstage = "preview"\nfps = 1\n[all]\nstage = "preview"\nwidth = 16'
    Path("look.toml").write_text(tables)
    assert connected("stream in.mp4 --pipeline look.toml --video out.mp4").status == 0
    with av.open("out.mp4") as video:
        assert [frame.width for frame in video.decode(video=0)] == [256]


def test_a_video_of_photographs_of_any_size(connected):
    Path("in").mkdir()
    for name, size in (("a", (33, 21)), ("b", (50, 80))):
        Image.new("RGB", size, "red").save(f"in/{name}.png")
    Path("look.toml").write_text('[look]\nstage = "preview"')
    assert connected("stream in --pipeline look.toml --video out.mp4").status == 0
    with av.open("out.mp4") as video:
        frames = [(f.time, f.width, f.height) for f in video.decode(video=0)]
    assert frames == [(0, 34, 22), (1, 34, 22)]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--track", "--track: is for --detect"),
        ("--detect ../a.onnx", "a path; put the model in the daemon's model folder"),
        ("photo.png --detect a --track", "--track: follows nothing between photographs"),
        ("--detect a --threshold 50", "--threshold: must be above 0 and at most 1, got 50"),
        ("--detect a --tiles 3", "--tiles: must be COLUMNSxROWS"),
        ("--detect a --tiles 9x1", "--tiles: must be from 1 to 8, got 9"),
        ("--detect a --size 64x64", "--size: cannot go with --detect"),
        ("--classify a --tensors t", "--tensors: cannot go with --classify"),
        ("--detect a --pipeline b", "--pipeline: cannot go with --detect"),
        ("--video out.avi", "--video: must be a file whose name ends in .mp4"),
        ("--video a.mp4 --events a.mp4", "is also the file of --events"),
        ("photo.png --video a.mp4", "--video: takes one source, got 2"),
    ],
)
def test_flags_that_are_refused(refused, photo, flags, said):
    assert said in refused(f"stream photo.png {flags}")


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("yolo", "the daemon has no model 'yolo'"),
        ("resnet18", "is classify, so it needs --classify"),
        ("bare", "own values: see `evrun models bare`"),
    ],
)
def test_an_unsuitable_model_ends_the_run_at_once(evrun, photo, models, name, said):
    del (bare := onnx.load(models / "resnet18.onnx")).metadata_props[:]
    onnx.save(bare, models / "bare.onnx")
    outcome = evrun(f"stream photo.png --models {models} --detect {name} --video a.mp4")
    assert (outcome.status, outcome.stdout, Path("a.mp4").exists()) == (1, "", False)
    assert outcome.stderr.startswith("evrun: --detect: ")
    assert said in outcome.stderr


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("detect.py two.png new", "#1 red"),
        ("classify.py two.png", "red ("),
        (
            "ultralytics_onnx.py build/models/detr.onnx two.png",
            "red 98% [16, 8, 80, 120]; blue 80%",
        ),
    ],
)
def test_the_examples(models, tmp_path, arguments, shown):
    Image.fromarray(TWO).save("two.png")
    program, *rest = arguments.split()
    command = [sys.executable, ROOT / "examples" / program, *rest]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert ended.stdout.startswith(f"frame 0: {shown}")
    assert "new" not in rest or Image.open("new/boxes.jpg").convert().size == (256, 128)
