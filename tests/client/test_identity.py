"""A client's name and priority."""

import inspect
import subprocess
import sys
import types

import pytest

import evrun
from evrun.wire.identity import program_name
from tests.support.relay import Relay
from tests.support.waiting import eventually

# It needs no more of evrun than this function, and importing the rest would take a second.
PRINT_NAME = f"""
import os, sys
MAX_NAME = 64
{inspect.getsource(program_name)}
print(program_name())
"""


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (["tool/camera.py"], "camera.py"),
        (["-m", "tool.camera"], "tool.camera"),
        (["-m", "tool"], "tool"),
        (["tool/"], "tool"),
        (["-c", PRINT_NAME], "python -c"),
        (["-"], "python"),
        (["tool/" + "long" * 20], "long" * 16),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_default_name_is_the_programs(arguments, name, tmp_path):
    (tmp_path / "tool").mkdir()
    for file in ("camera.py", "__main__.py", "long" * 20):
        (tmp_path / "tool" / file).write_text(PRINT_NAME)
    command = [sys.executable, "-S", *arguments, "--password=secret"]
    assert (
        subprocess.check_output(command, cwd=tmp_path, input=PRINT_NAME, text=True) == f"{name}\n"
    )


def test_the_default_name_in_a_notebook(monkeypatch):
    for module in ("ipykernel", "__main__"):
        monkeypatch.setitem(sys.modules, module, types.ModuleType(module))
    assert program_name() == "notebook"


@pytest.mark.parametrize("connect", [evrun.connect, evrun.sync.connect])
@pytest.mark.parametrize(
    ("choice", "said"),
    [
        ({"name": "x" * 65}, "name: must be text of at most 64 characters"),
        ({"name": b"x"}, "name: must be text"),
        ({"priority": "high"}, "priority: must be 'normal' or 'background', got 'high'"),
    ],
)
def test_refusals(connect, choice, said, daemon):
    with pytest.raises(evrun.InvalidRequest, match=said):
        connect(daemon.address, **choice)


async def test_a_new_session_keeps_them(daemon):
    name = "reconnects, 100% é"
    async with (
        Relay(daemon) as relay,
        evrun.connect(relay.address, name=name, priority="background") as client,
    ):
        await relay.cut()
        await eventually(lambda: client._reconnector.latest.is_lost)
        status = await client.status()
    (own,) = (each for each in status.clients if each.id == status.sessions[-1].id)
    assert (own.name, own.priority) == (name, "background")
