"""The demo and the manual's examples work as written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from evrun.media import load_image
from tests.models.preproc import preproc

ROOT = Path(__file__).parents[2]


def manual_examples():
    manual = (ROOT / "docs/command-line.md").read_text(encoding="utf-8")
    scripts = "".join(re.findall(r"^```sh\n(.*?)^```", manual, re.DOTALL | re.MULTILINE))
    lines = re.findall(r"^evrun (?!serve)(.*)", scripts.replace("\\\n", ""), re.MULTILINE)
    assert lines
    return lines


@pytest.mark.parametrize("line", manual_examples())
def test_the_manual(evrun, connected, line):
    Path("examples").symlink_to(ROOT / "examples")
    # Whichever daemon an example names, the test's own stands in for it.
    line = re.sub(r" --connect \S+| +#.*", "", line)
    outcome = evrun(line) if line.startswith("--") else connected(line)
    assert (outcome.status, bool(outcome.stdout)) == (0, True), outcome.stderr
    for output in re.findall(r" (?:-o|--tensors|--previews|--histograms) (\S+)", line):
        assert Path(output).stat().st_size


def test_the_demo():
    command = [sys.executable, ROOT / "examples/demo.py", "new/folder"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Levels 0 to 255" in shown
    assert shown.count("Ran on soft (emulated on the host CPU); the kernel took") == 2
    photo = load_image(ROOT / "examples/coffee.jpg")
    placed = {"destination": (0, 106, 640, 427), "padding": (114, 114, 114)}
    with Image.open("new/folder/letterbox.png") as picture:
        assert picture.tobytes() == preproc([photo], (640, 640, 3), "uint8", **placed)


def test_the_exposure_meter():
    command = [sys.executable, ROOT / "examples/exposure.py"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    stops = [float(figure) for figure in re.findall(r"frame \d+: (\S+) stops", shown)]
    assert len(stops) == 45
    assert abs(stops[0]) < 0.5
    assert -3.7 < stops[22] < -3, "the clip's levels fall to 35% there: 3.3 stops"
