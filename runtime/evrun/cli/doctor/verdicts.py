"""Says which devices would work on a machine, and what its user should run next."""

import shlex
import sys
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from evrun.cli.doctor.machine import Machine, Node
from evrun.daemon.settings import NEWEST_PYTHON_FOR_MODELS

_CVU, _RPMSG = "/dev/cvu", "/dev/rpmsg[0-9]*"
_CMA = "/dev/dma_heap/linux,cma", "/dev/dma_heap/default_cma_region"  # in the daemon's order
# What pyneat opens, by the driver through which it reaches the EV74.
_NEAT_OPENS = {
    _CVU: (_CVU, _CMA[0], "/dev/mla", "/dev/dma_heap/simaai,dms"),
    _RPMSG: (_RPMSG, "/dev/rpmsg_ctrl*", "/dev/simaai-mem"),
}


@dataclass(frozen=True)
class Verdict:
    works: Literal["yes", "maybe", "no"]
    reason: str


def verdicts_on(machine: Machine) -> dict[str, Verdict]:
    if problem := machine.isa.problem:
        others = Verdict("no", "every daemon needs soft too")
        return {"soft": Verdict("no", problem), "cvu": others, "neat": others, "onnx": others}
    soft = Verdict("yes", "it runs the kernels on the CPU")
    return {"soft": soft, "cvu": _cvu(machine), "neat": _neat(machine), "onnx": _onnx(machine)}


def next_command(machine: Machine, devices: dict[str, Verdict], neat_python: str | None) -> str:
    """Never one for cvu, since a guess at its graph id could hang the EV74."""
    if devices["soft"].works == "no":
        return "evrun status --connect HOST:PORT"
    if devices["neat"].works == "yes":
        chosen = f"EVRUN_NEAT_PYTHON={shlex.quote(neat_python)} " if neat_python else ""
        return f"{chosen}EVRUN_EV74=neat evrun qualify"
    if (node := _denied_to_neat(machine)) and _admits_its_group(node):
        return f'sudo usermod --append --groups {shlex.quote(node.group)} "$USER"'
    return "EVRUN_EV74=soft evrun qualify" if _matching(machine, _CVU) else "evrun qualify"


def _cvu(machine: Machine) -> Verdict:
    if not (driver := _matching(machine, _CVU)):
        return Verdict("no", f"it needs {_CVU}, which platform 3.0 has while its EV74 runs")
    if not (heap := _matching(machine, _CMA[0]) or _matching(machine, _CMA[1])):
        return Verdict("no", f"it needs {_CMA[0]}")
    if denied := next((node for node in driver + heap if not node.may_open), None):
        return _no_access(denied)
    return Verdict("maybe", "only if you have linked evrun's kernels into the EV74's firmware")


def _neat(machine: Machine) -> Verdict:
    if not any(_matching(machine, driver) for driver in _NEAT_OPENS):
        return Verdict(
            "no", f"it needs {_CVU} or /dev/rpmsg*, which a board has while its EV74 runs"
        )
    if denied := _denied_to_neat(machine):
        return _no_access(denied)
    if machine.pyneat.problem:
        return Verdict("no", "it needs the vendor's pyneat; see that line above")
    return Verdict("yes", "it has pyneat and the drivers; evrun qualify shows how well it works")


def _onnx(machine: Machine) -> Verdict:
    if machine.extras["models"]:
        return Verdict("yes", "it runs ONNX models on the CPU")
    advice = "pip install 'evrun[models]'"
    if sys.version_info[:2] > NEWEST_PYTHON_FOR_MODELS:
        advice += " under Python {}.{} or earlier".format(*NEWEST_PYTHON_FOR_MODELS)
    return Verdict("no", f"it needs ONNX Runtime: {advice}")


def _denied_to_neat(machine: Machine) -> Node | None:
    """Where there are several of a kind, such as channels, one is enough."""
    opened = next((v for driver, v in _NEAT_OPENS.items() if _matching(machine, driver)), ())
    for pattern in opened:
        if (nodes := _matching(machine, pattern)) and not any(node.may_open for node in nodes):
            return nodes[0]
    return None


def _no_access(node: Node) -> Verdict:
    way = "use the account that runs the vendor's programs"
    if _admits_its_group(node):
        way = f"join the group {node.group}, and log in again"
    return Verdict("no", f"this user may not open {node.path}; {way}")


def _admits_its_group(node: Node) -> bool:
    """Nobody should be told to join root's."""
    return node.group != "root" and node.mode[-2] in "67"


def _matching(machine: Machine, pattern: str) -> list[Node]:
    return [node for node in machine.drivers + machine.heaps if fnmatchcase(node.path, pattern)]
