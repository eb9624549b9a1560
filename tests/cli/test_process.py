"""What only a real process shows: signals, pipes, locales and imports."""

import os
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.support.daemon import EVRUN
from tests.support.waiting import eventually_sync


def run(*command, stdout=subprocess.PIPE, **options):
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, **options)


def test_version_and_help(evrun):
    assert evrun("--version") == (0, f"evrun {version('evrun')}\n", "")
    assert "preproc" in evrun("").stdout


def test_a_private_daemon_is_gone_afterwards(evrun, photo):
    assert sum(evrun("histogram photo.png --json").json["counts"]) == 60 * 40


@pytest.mark.parametrize("setting", [{"LC_ALL": "C"}, {"PYTHONIOENCODING": "ascii"}])
def test_the_chart_without_utf_8(daemon, photo, setting):
    os.rename("photo.png", "café.png")
    done = run(
        *EVRUN, "histogram", "café.png", "--connect", daemon.address, env=os.environ | setting
    )
    assert done.returncode == 0
    _, chart = done.stdout.split("\n", 1)
    assert chart.isascii()
    assert "###" in chart


@pytest.mark.parametrize("command", ["histogram photo.png", "status --json", "status --help"])
def test_a_closed_pipe(daemon, photo, command):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        done = run(*EVRUN, *command.split(), "--connect", daemon.address, stdout=pipe)
    assert done.returncode == 141
    assert done.stderr == ""


@pytest.mark.parametrize("name", ["out.png", "out.npy", "out.bin"])
def test_a_write_that_fails_midway_keeps_the_earlier_file(daemon, photo, name):
    Path(name).write_text("an earlier result")
    small_files = ("sh", "-c", 'ulimit -f 1 && exec "$@"', "sh")
    command = f"preproc photo.png --size 64x64 -o {name} --connect {daemon.address}"
    done = run(*small_files, sys.executable, "-B", "-m", "evrun", *command.split())
    assert done.returncode == 1
    (message,) = done.stderr.splitlines()
    assert "cannot be written" in message
    assert Path(name).read_text() == "an earlier result"
    assert sorted(os.listdir()) == [name, "photo.png"]


def test_ctrl_c_while_the_device_works(daemon, connected, photo):
    connected("histogram photo.png")  # the fixture finds the firmware by the memory it has mapped
    command = f"preproc photo.png --size 64x64 -o out.png --connect {daemon.address}"
    # A runner started in the background passes on an ignored SIGINT; a handled one is reset.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with (
            daemon.device_paused(),
            subprocess.Popen([*EVRUN, *command.split()], stderr=subprocess.PIPE, text=True) as cli,
        ):
            eventually_sync(lambda: daemon.status().jobs_in_flight)
            cli.send_signal(signal.SIGINT)
            assert (cli.communicate()[1], cli.returncode) == ("evrun: interrupted\n", 130)
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert os.listdir() == ["photo.png"]
