"""`evrun stream` on photographs and folders."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.media.videos import clip
from tests.support.images import noise


@pytest.fixture(autouse=True)
def _folder(_plain_terminal_in_an_empty_folder):
    Path("in/more.png").mkdir(parents=True)
    for name in ("b.png", "b.TIF", ".hidden.png", "more.png/deep.png"):
        Image.fromarray(noise((8, 8, 3))).save(f"in/{name}")
    Image.new("L", (6, 4), 9).save("in/a.jpg")
    Path("in/notes.txt").write_text("no photograph")


def lines_in(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_folder_goes_on_after_a_bad_photograph(connected):
    Path("in/a2.jpg").write_bytes(Path("in/a.jpg").read_bytes()[:200])
    status, stdout, stderr = connected("stream in --size 8x8 --tensors t --events - --json")
    assert [(line["camera"], line["id"]) for line in lines_in(stdout)] == [
        ("in/a.jpg", 0),
        ("in/b.TIF", 2),
        ("in/b.png", 3),
    ]
    said, summary, last = stderr.splitlines()
    assert said.startswith("evrun: 'in/a2.jpg' is truncated")
    (row,) = json.loads(summary)["sources"]
    assert (row["source"], row["sent"], row["done"], row["failed"]) == ("in", 4, 3, 1)
    assert (status, last) == (1, "evrun: 1 frame failed")
    assert sorted(os.listdir("t/0-in")) == ["00000000.a.npy", "00000002.b.npy", "00000003.b.npy"]
    assert np.array_equal(np.load("t/0-in/00000003.b.npy"), Image.open("in/b.png"))


def test_a_folders_outputs_are_replaced_only_if_asked(connected, refused):
    assert connected("stream in --size 8x8 --previews in --events e").status == 0
    assert "holds an earlier run's frames" in refused("stream in --previews in")
    assert "--events: 'e' already holds lines" in refused("stream in --events e")
    assert connected("stream in --previews in --events e --frames 1 --overwrite").status == 0
    assert os.listdir("in/0-in") == ["00000000.a.jpg"]
    assert len(lines_in(Path("e").read_text())) == 1


def test_a_private_daemon_and_a_shared_one_give_the_same_bytes(evrun, connected):
    clip("a.mp4", 3)
    Image.fromarray(noise((32, 8400, 3))).save("huge.jpg")
    frames = [Image.new("RGB", (4, 4), colour) for colour in ("red", "blue")]
    frames[0].save("moving.gif", save_all=True, append_images=frames[1:])
    line = "stream a.mp4 in in/a.jpg huge.jpg moving.gif --preset ultralytics --size 320x32 --json"

    def outputs(run, root):
        flags = f"--tensors {root} --previews {root} --every 2 --histograms {root}.jsonl"
        assert [row["done"] for row in run(f"{line} {flags}").json["sources"]] == [3, 3, 1, 1, 2]
        files = {path.relative_to(root): path.read_bytes() for path in Path(root).rglob("*.*")}
        return files, sorted(Path(f"{root}.jsonl").read_text().splitlines())

    files, lines = outputs(evrun, "private")
    assert (files, lines) == outputs(connected, "shared")
    assert len(files) == 14
    assert '{"source": "in/a.jpg", "id": 0, "pts": 0.0, "size": [6, 4], "format": "rgb"' in "".join(
        lines
    )
    # Neither the histograms nor the tensors may change the other outputs.
    assert connected(f"{line} --previews alone --every 2").status == 0
    for path in Path("alone").rglob("*.*"):
        assert path.read_bytes() == files[path.relative_to("alone")]


def test_photographs_need_no_camera_extra(daemon):
    script = "import sys; sys.modules['av'] = None; import evrun.cli; evrun.cli.main()"
    words = ("stream", "in", "in/a.jpg", "--json", "--connect", daemon.address)
    printed = subprocess.check_output([sys.executable, "-c", script, *words])
    assert [row["done"] for row in json.loads(printed)["sources"]] == [3, 1]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("in .", "'.' is a folder with no photographs"),
        ("in --events in/b.png --overwrite", "--events: 'in/b.png' is a source"),
        ("in --events - --histograms -", "--events: '-' is also the file of --histograms"),
        ("in --events h --histograms ./h", "--events: 'h' is also the file of --histograms"),
        ("in --timeout 0", "--timeout: must be above 0"),
    ],
)
def test_refusals(refused, words, said):
    assert said in refused(f"stream {words}")
