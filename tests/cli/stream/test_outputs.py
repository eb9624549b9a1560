"""A run of `evrun stream` replaces no other run's output unless it is asked to."""

import json
import os
import subprocess
import threading
from pathlib import Path

import pytest

from tests.media.videos import clip
from tests.support.daemon import EVRUN
from tests.support.waiting import eventually_sync

STREAM = "stream a.mp4 --size 8x8"
ALL = "--tensors t --previews t --histograms h"


@pytest.fixture(autouse=True)
def _recording(_plain_terminal_in_an_empty_folder):
    clip("a.mp4", 3)


def ids_in(text):
    return [json.loads(line)["id"] for line in text.splitlines()]


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--tensors t --histograms new", "--tensors: 't/0-a' holds an earlier run's frames"),
        ("--tensors new/t --previews t", "--previews: 't/0-a' holds an earlier run's frames"),
        ("--tensors new/t --histograms h", "--histograms: 'h' already holds lines"),
    ],
)
def test_a_second_run_is_refused(connected, refused, flags, said):
    assert connected(f"{STREAM} {ALL}").status == 0
    assert f"{said}; add --overwrite" in refused(f"{STREAM} {flags}")


def test_overwriting_leaves_nothing_of_the_earlier_run(connected):
    connected(f"{STREAM} {ALL} --tile 4x4")
    Path("t/0-a/notes.txt").touch()
    assert connected(f"{STREAM} {ALL} --frames 1 --overwrite").status == 0
    assert sorted(os.listdir("t/0-a")) == ["00000000.jpg", "00000000.npy", "notes.txt"]
    assert ids_in(Path("h").read_text()) == [0]


def test_a_run_with_no_frame_overwrites_nothing(connected, refused, daemon):
    connected(f"{STREAM} {ALL}")
    os.remove("a.mp4")
    assert "does not exist" in refused(f"{STREAM} {ALL} --overwrite --connect {daemon.address}")


def test_a_source_is_never_overwritten(connected, refused):
    connected(f"{STREAM} --previews t")
    os.symlink("t/0-a/00000002.jpg", "a.jpg")
    assert "holds a source" in refused("stream a.jpg --previews t --overwrite")
    assert "is a source" in refused(f"{STREAM} --histograms ./a.mp4 --overwrite")


def test_empty_outputs_and_other_sources_are_not_in_the_way(connected):
    Path("t/0-a").mkdir(parents=True)
    Path("h").touch()
    clip("b.mp4", 1)
    assert connected(f"{STREAM} {ALL}").status == 0
    assert connected("stream b.mp4 --tensors t --histograms /dev/null").status == 0
    assert (len(os.listdir("t/0-a")), os.listdir("t/0-b")) == (6, ["00000000.npy"])


def test_a_pipe(connected):
    os.mkfifo("pipe")
    read = []
    reader = threading.Thread(target=lambda: read.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    assert connected(f"{STREAM} --histograms pipe").status == 0
    reader.join()
    assert ids_in(read[0]) == [0, 1, 2]


def test_the_summary_does_not_land_on_the_lines(connected):
    assert ids_in(connected(f"{STREAM} --histograms /dev/stdout").stdout) == [0, 1, 2]


def test_a_run_that_has_yet_to_write_keeps_its_outputs(connected, refused, daemon):
    connected(STREAM)  # the fixture finds the firmware by the memory it has mapped
    words = f"{STREAM} {ALL} --connect {daemon.address}".split()
    with daemon.device_paused():
        first = subprocess.Popen([*EVRUN, *words], stdout=subprocess.DEVNULL)
        eventually_sync(lambda: daemon.status().jobs_in_flight or first.poll() is not None)
        assert first.poll() is None, daemon.log()
        said = [
            refused(f"{STREAM} {flag} --overwrite") for flag in ("--tensors t", "--histograms h")
        ]
    assert first.wait() == 0
    assert all("is in use by another run" in message for message in said)
    assert ids_in(Path("h").read_text()) == [0, 1, 2]
