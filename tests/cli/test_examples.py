"""The demo and the manual's examples work as written."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageColor

from evrun.media import load_image
from examples import latency, tracks
from tests.media import videos

ROOT = Path(__file__).parents[2]


def manual_examples():
    guides = ("command-line.md", "running-a-daemon.md")
    manual = "".join((ROOT / "docs/guides" / name).read_text(encoding="utf-8") for name in guides)
    scripts = "".join(re.findall(r"^```sh\n(.*?)^```", manual, re.DOTALL | re.MULTILINE))
    lines = re.findall(r"^evrun (?!serve)(.*)", scripts.replace("\\\n", ""), re.MULTILINE)
    assert lines
    return lines


@pytest.mark.parametrize("line", manual_examples())
def test_the_manual(evrun, connected, start_daemon, line):
    Path("examples").symlink_to(ROOT / "examples")
    # Whichever daemon an example names, the test's own stands in for it.
    line = re.sub(r" --connect \S+| +#.*", "", line)
    if line.startswith("stream"):  # its pipeline processes would outlast the test
        outcome = evrun(f"{line} --connect {start_daemon().address}")
    else:
        outcome = evrun(line) if line.startswith("--") else connected(line)
    assert (outcome.status, bool(outcome.stdout)) == (0, True), outcome.stderr
    for output in re.findall(r" (?:-o|--tensors|--previews|--histograms) (\S+)", line):
        assert Path(output).stat().st_size


def test_the_demo(start_daemon):
    command = [sys.executable, ROOT / "examples/demo.py", "new/folder"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    means = [int(level) for level in re.findall(r"brightness: .* (\d+)", shown)]
    assert len(means) == shown.count("corners:  ") == 6
    assert 30 < min(means) < max(means) < 130
    assert "2 watchers at once" in shown
    pixels = load_image("new/folder/corners.jpg").astype(int)
    assert pixels.shape == (540, 960, 3)
    assert (pixels[..., 1] > pixels[..., 0] + 60).sum() > 1000, "only the marks are green"

    program, serve, *flags = shlex.split(shown.splitlines()[-1])
    assert (bool(shutil.which(program)), serve) == (True, "serve")
    daemon = start_daemon(*flags, "--web=127.0.0.1:0", "--insecure")
    assert "The live page is at http://127.0.0.1:" in daemon.output()


def test_the_exposure_meter():
    command = [sys.executable, ROOT / "examples/exposure.py"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    stops = [float(figure) for figure in re.findall(r"frame \d+: (\S+) stops", shown)]
    assert len(stops) == 45
    assert abs(stops[0]) < 0.5
    assert -3.7 < stops[22] < -3, "the clip's levels fall to 35% there: 3.3 stops"


def test_the_metering_graph():
    command = [sys.executable, ROOT / "examples/metering.py"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    medians = [int(figure) for figure in re.findall(r"median (\d+)", shown)]
    with av.open(ROOT / "examples/coffee.mp4") as clip:
        lumas = [frame.to_ndarray()[: frame.height] for frame in clip.decode(video=0)]
    height, width = lumas[0].shape
    windows = [luma[height // 4 :, width // 4 :][: height // 2, : width // 2] for luma in lumas]
    assert medians == [np.percentile(window, 50, method="inverted_cdf") for window in windows]


def test_the_tracks_picture():
    command = [sys.executable, ROOT / "examples/tracks.py", tracks.CLIP, "new/tracks.png"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    counts = [int(figure) for figure in re.findall(r"frame \d+: (\d+) tracks", shown)]
    assert len(counts) == 44
    assert min(counts) > 30
    with Image.open("new/tracks.png") as picture:
        colors = {color: count for count, color in picture.getcolors(10**6)}
        assert picture.size == (480, 270)
    assert colors[ImageColor.getrgb("cyan")] > 2000


async def test_tracks_follow_a_pan_and_start_again_when_they_leave(near, capsys):
    green = load_image(ROOT / "examples/coffee.jpg")[..., 1:2]
    chroma = np.full((80, 100, 1), 128, np.uint8)
    frames = [[green[120 + n :, 8 * n :][:160, :200], chroma, chroma] for n in range(30)]
    _, found = await tracks.follow(near, videos.write("pan.mp4", frames))
    assert len(found) > 15
    counts = [int(figure) for figure in re.findall(r"(\d+) tracks", capsys.readouterr().out)]
    assert max(np.diff(counts)) > 10
    steps = np.diff(found, axis=1)
    assert np.mean(np.abs(steps - (-8, -1)) < 0.3) > 0.9


def test_the_latency_percentiles():
    command = [sys.executable, ROOT / "examples/latency.py", "new/chart.png"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    bounds = np.float64(re.findall(r"^p\S+ <= (\S+) ms", shown, re.MULTILINE)) / 1e3
    ratios = bounds / np.percentile(latency.made_up_seconds(), latency.PERCENTILES)
    assert ((ratios > 0.995) & (ratios < 1.065)).all(), "a bin is 6% wide"
    with Image.open("new/chart.png") as picture:
        assert ImageColor.getrgb("steelblue") in {color for _, color in picture.getcolors(999)}


def test_the_depth_picture_and_the_point_cloud():
    command = [sys.executable, ROOT / "examples/depth.py", "new/folder"]
    subprocess.run(command, capture_output=True, check=True)
    left, _, disparity = (part[:, :740] for part in skimage.data.stereo_motorcycle())
    known = np.isfinite(disparity)
    metres = 0.193001 * 994.978 / (disparity[known] + 31.086)

    header, _, body = Path("new/folder/cloud.ply").read_bytes().partition(b"end_header\n")
    assert header.startswith(b"ply\nformat binary_little_endian 1.0\n")
    assert b"element vertex %d\n" % known.sum() in header
    assert re.findall(rb"property \w+ (\w+)", header) == b"x y z red green blue".split()
    vertices = np.frombuffer(body, [("xyz", "<f4", 3), ("rgb", "u1", 3)])
    np.testing.assert_allclose(vertices["xyz"][:, 2], metres, rtol=5e-4)
    assert np.abs(vertices["rgb"].astype(int) - left[known]).mean() < 3

    picture = load_image("new/folder/depth.png")
    assert np.array_equal(picture.any(axis=-1), known)
    assert np.corrcoef(picture[known][:, 0], metres)[0, 1] < -0.9, "red fades with distance"
