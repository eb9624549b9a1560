"""evrun doctor"""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from evrun.cli.common.flags import AsJson
from evrun.cli.common.terminal import print_json, print_line
from evrun.cli.doctor.machine import Machine, Node, examine
from evrun.cli.doctor.verdicts import next_command, verdicts_on

_NEAT_PYTHON = typer.Option(
    metavar="PATH",
    help="The interpreter that has the vendor's pyneat. Or set EVRUN_NEAT_PYTHON.",
    show_default="~/pyneat/bin/python",
)
_STYLES = {"yes": "green", "maybe": "yellow", "no": None}
_INDENT = 10


def command(
    neat_python: Annotated[str | None, _NEAT_PYTHON] = None, as_json: AsJson = False
) -> None:
    """It needs no daemon, and opens no device file."""
    machine = examine(neat_python or os.environ.get("EVRUN_NEAT_PYTHON") or None)
    devices = verdicts_on(machine)
    advice = next_command(machine, devices, neat_python)
    if as_json:
        verdicts = {name: dataclasses.asdict(verdict) for name, verdict in devices.items()}
        print_json(dataclasses.asdict(machine) | {"devices": verdicts, "next": advice})
        return
    for heading, text in _facts(machine):
        print_line(heading.ljust(_INDENT) + text)
    print_line("")
    for name, verdict in devices.items():
        line = f"{name.ljust(_INDENT)}{verdict.works}: {verdict.reason}"
        print_line(line, _STYLES[verdict.works])
    print_line("")
    print_line("Next".ljust(_INDENT) + advice, "bold")


def _facts(machine: Machine) -> Iterator[tuple[str, str]]:
    board = f"{machine.board}, platform {machine.platform or 'unknown'}"
    yield "Platform", f"{board if machine.board else 'not a SiMa.ai board'}; {machine.system}"
    yield "CPU", f"{machine.architecture}, instruction set {machine.isa.value or 'unknown'}"
    yield "Drivers", _listed(node.path for node in machine.drivers)
    yield "Heaps", _listed(node.name for node in machine.heaps)
    if nodes := machine.drivers + machine.heaps:
        denied = _listed(_with_mode(node) for node in nodes if not node.may_open)
        has_all = all(node.may_open for node in nodes)
        yield "Access", f"{machine.user} may " + ("open all" if has_all else f"not open {denied}")
    yield "pyneat", machine.pyneat.value or machine.pyneat.problem or ""
    extras = (f"{name} {'yes' if has else 'no'}" for name, has in machine.extras.items())
    yield "Extras", ", ".join(extras)


def _listed(names: Iterable[str]) -> str:
    """A board has many channels, which count as one name."""
    counts = Counter(re.sub(r"(?<=rpmsg)\d+|(?<=rpmsg_ctrl)\d+", "*", name) for name in names)
    return ", ".join(name if n == 1 else f"{n} of {name}" for name, n in counts.items()) or "none"


def _with_mode(node: Node) -> str:
    return f"{node.path} (group {node.group}, mode {node.mode})"
