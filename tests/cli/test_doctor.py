"""evrun doctor, on folders that stand for machines."""

import dataclasses
import importlib.util
import json
import os
import subprocess
import sys

import pytest

from evrun.cli.doctor import machine
from evrun.cli.doctor.machine import Node
from evrun.cli.doctor.verdicts import next_command, verdicts_on
from evrun.daemon.devices.neat import board
from tests.support.neat import FakeBoard

ONNX = "yes" if importlib.util.find_spec("onnxruntime") else "no"
PLATFORM_2 = "2.1.0", [*(f"rpmsg{n}" for n in range(12)), "rpmsg_ctrl0", "simaai-mem"]
PLATFORM_3 = "3.0.0", ["cvu", "mla", "dma_heap/linux,cma", "dma_heap/simaai,dms"]


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """A plain host, until a test makes it a board."""
    root = tmp_path / "root"
    (root / "etc").mkdir(parents=True)
    (root / "etc/os-release").write_text('NAME=Some\nPRETTY_NAME="Some Linux 12"\n')
    monkeypatch.setattr(machine, "ROOT", root)
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.delenv("EVRUN_NEAT_PYTHON", raising=False)
    return root


@pytest.fixture
def pyneat(monkeypatch):
    """The interpreters that were asked."""
    asked = []
    monkeypatch.setattr(board, "probe", lambda python: asked.append(python) or "0.4.0")
    return asked


def make_board(root, version, nodes):
    """Its device files are pipes, so that opening one would hang."""
    (root / "etc/buildinfo").write_text(f"DISTRO_VERSION = {version}\nMACHINE = modalix\n")
    for name in nodes:
        (path := root / "dev" / name).parent.mkdir(parents=True, exist_ok=True)
        os.mkfifo(path)


def works(report):
    return " ".join(f"{name}:{device['works']}" for name, device in report["devices"].items())


def lines_in(stdout):
    return dict(line.split(maxsplit=1) for line in stdout.splitlines() if line)


def test_a_plain_host(evrun, daemon):
    status, stdout, stderr = evrun("doctor")
    lines = lines_in(stdout)
    assert (status, stderr, len(stdout.splitlines())) == (0, "", 13)
    assert lines["Platform"].startswith("not a SiMa.ai board; Some Linux 12, Python 3.")
    assert lines["CPU"].endswith(f"instruction set {daemon.status().devices[0].isa}")
    assert (lines["Drivers"], lines["Heaps"], lines["Next"]) == ("none", "none", "evrun qualify")
    assert "pyneat/bin/python" in lines["pyneat"]
    assert works(evrun("doctor --json").json) == f"soft:yes cvu:no neat:no onnx:{ONNX}"


def test_a_stock_board_with_platform_2(evrun, root, pyneat):
    make_board(root, *PLATFORM_2)
    lines = lines_in(evrun("doctor").stdout)
    assert lines["Platform"].startswith("modalix, platform 2.1.0; ")
    assert lines["Drivers"] == "12 of /dev/rpmsg*, /dev/rpmsg_ctrl*, /dev/simaai-mem"
    assert lines["Access"].endswith("may open all")
    assert lines["cvu"].startswith("no: it needs /dev/cvu, which platform 3.0 has")
    assert lines["neat"].startswith("yes")
    assert (lines["pyneat"], lines["Next"]) == ("0.4.0", "EVRUN_EV74=neat evrun qualify")


def test_a_board_with_platform_3(evrun, root, pyneat):
    make_board(root, *PLATFORM_3)
    report = evrun("doctor --json").json
    assert (report["board"], report["platform"]) == ("modalix", "3.0.0")
    assert [heap["path"] for heap in report["heaps"]] == [f"/dev/{n}" for n in PLATFORM_3[1][2:]]
    assert works(report) == f"soft:yes cvu:maybe neat:yes onnx:{ONNX}"
    (root / "dev/cvu").unlink()  # as when the EV74 is stopped
    assert works(evrun("doctor --json").json) == f"soft:yes cvu:no neat:no onnx:{ONNX}"


def test_a_board_without_pyneat(evrun, root):
    make_board(root, *PLATFORM_3)
    report = evrun("doctor --json --neat-python missing").json
    assert "missing" in report["pyneat"]["problem"]
    assert works(report) == f"soft:yes cvu:maybe neat:no onnx:{ONNX}"
    assert report["next"] == "EVRUN_EV74=soft evrun qualify"


def test_it_asks_pyneat_for_its_version_and_nothing_else(evrun, root, tmp_path):
    make_board(root, *PLATFORM_2)
    fake = FakeBoard(tmp_path / "fake")
    (root / "pyneat/bin").mkdir(parents=True)
    (root / "pyneat/bin/python").symlink_to(fake.python)
    report = evrun("doctor --json").json
    assert (report["pyneat"]["value"], report["devices"]["neat"]["works"]) == ("0.4.0", "yes")
    fake.control(version="9.0.0")
    report = evrun("doctor --json").json
    assert "9.0.0" in report["pyneat"]["problem"]
    assert (report["devices"]["neat"]["works"], fake.calls()) == ("no", [])


def test_the_flag_wins_over_the_variable(evrun, root, pyneat, monkeypatch):
    make_board(root, *PLATFORM_2)
    monkeypatch.setenv("EVRUN_NEAT_PYTHON", "/one")
    evrun("doctor")
    advice = evrun("doctor --json --neat-python '/an other'").json["next"]
    assert pyneat == ["/one", "/an other"]
    assert advice == "EVRUN_NEAT_PYTHON='/an other' EVRUN_EV74=neat evrun qualify"


@pytest.mark.parametrize(
    ("layout", "denied", "first"),
    [(PLATFORM_2, "rpmsg*", "/dev/rpmsg0"), (PLATFORM_3, "*/linux,cma", "/dev/dma_heap/linux,cma")],
)
def test_a_board_without_permissions(root, layout, denied, first):
    make_board(root, *layout)
    for path in (root / "dev").glob(denied):
        path.chmod(0)
    code = (
        "import pathlib, sys; from evrun.cli import doctor, main; "
        "doctor.machine.ROOT = pathlib.Path(sys.argv[1]); main(['doctor']); "
        "main(['doctor', '--json'])"
    )
    # PR_CAPBSET_DROP, of the two that let root ignore modes. In a preexec_fn, gRPC could abort.
    without_privilege = (
        "import ctypes, os, sys; [ctypes.CDLL(None).prctl(24, each, 0, 0, 0) for each in (1, 2)]; "
        "os.execv(sys.executable, [sys.executable, '-c', *sys.argv[1:]])"
    )
    command = [sys.executable, "-c", without_privilege, code, root]
    *text, last = subprocess.check_output(command, text=True).splitlines()
    lines = lines_in("\n".join(text))
    assert "mode 000" in lines["Access"]
    assert lines["neat"].startswith(f"no: this user may not open {first}; use the account")
    assert works(json.loads(last)) == f"soft:yes cvu:no neat:no onnx:{ONNX}"


@pytest.mark.parametrize(
    ("group", "mode", "advice"),
    [
        ("sima", "660", 'sudo usermod --append --groups sima "$USER"'),
        ("sima", "640", "EVRUN_EV74=soft evrun qualify"),
        ("root", "660", "EVRUN_EV74=soft evrun qualify"),
    ],
)
def test_it_suggests_only_a_group_that_helps(pyneat, group, mode, advice):
    drivers = (Node("/dev/cvu", group, mode, may_open=False),)
    found = dataclasses.replace(machine.examine(None), drivers=drivers)
    assert next_command(found, verdicts_on(found), None) == advice


@pytest.mark.parametrize("firmware", [None, "#!/bin/sh\nexit 3\n", "not a program"])
def test_a_firmware_that_does_not_run(evrun, tmp_path, monkeypatch, firmware):
    monkeypatch.setenv("EVRUN_FIRMWARE", str(path := tmp_path / "firmware"))
    if firmware:
        path.write_text(firmware)
        path.chmod(0o755)
    report = (outcome := evrun("doctor --json")).json
    assert (works(report), outcome.stderr) == ("soft:no cvu:no neat:no onnx:no", "")
    assert "firmware" in report["devices"]["soft"]["reason"]
    assert report["next"] == "evrun status --connect HOST:PORT"


def test_missing_extras(evrun, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    lines = lines_in(evrun("doctor").stdout)
    assert lines["Extras"] == "camera yes, heic yes, models no, web yes"
    assert "pip install 'evrun[models]'" in lines["onnx"]


def test_odd_files_and_failures_are_only_reported(evrun, root, monkeypatch):
    make_board(root, "2.1\x1b[2J", [])
    (root / "etc/build").mkdir()
    (root / "etc/os-release").write_bytes(b"PRETTY_NAME=\xff\0\n=\n")
    (root / "dev").mkdir()
    (root / "dev/cvu").symlink_to("cvu")
    (root / "dev/dma_heap").touch()
    monkeypatch.setattr(board, "probe", lambda _: 1 / 0)
    status, stdout, stderr = evrun("doctor")
    assert (status, stderr, "\x1b" in stdout) == (0, "", False)
    assert lines_in(stdout)["pyneat"] == "ZeroDivisionError: division by zero"


def test_another_makers_image_is_no_board(evrun, root):
    (root / "etc/buildinfo").write_text("DISTRO_VERSION = 5.0\nMACHINE = qemuarm64\n")
    report = evrun("doctor --json").json
    assert (report["board"], report["platform"]) == (None, None)
