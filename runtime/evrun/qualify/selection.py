"""Decides which cases run on which targets, and what that leaves unchecked."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass

from evrun.errors import InvalidRequest
from evrun.qualify.case import Case
from evrun.qualify.cases import CASES
from evrun.qualify.report import Unchecked
from evrun.wire.status import Status


@dataclass(frozen=True, slots=True)
class Selection:
    runs: tuple[tuple[Case, str], ...]  # each with its target
    unchecked: tuple[Unchecked, ...]


def matching_cases(filters: Sequence[str], only_timed: bool) -> list[Case]:
    eligible = [case for case in CASES if case.is_timed or not only_timed]
    for text in filters:
        if not any(_matches(case, text) for case in eligible):
            kind = "timed case" if only_timed else "case"
            raise InvalidRequest(
                "--filter", f"must match part of a {kind}'s name (see --list-cases); got {text!r}"
            )
    return [case for case in eligible if not filters or any(_matches(case, f) for f in filters)]


def select(cases: Sequence[Case], status: Status) -> Selection:
    offered = {(name, target) for target, names in status.capabilities.items() for name in names}
    known, wanted = _operations_and_targets(CASES), _operations_and_targets(cases)
    runs = tuple(
        (case, str(target))
        for case in cases
        for target in case.targets
        if (case.operation, target) in offered
    )
    reasons = {
        **dict.fromkeys(offered - known, "this version of evrun has no cases for it"),
        **dict.fromkeys(wanted - offered, "the device lacks it"),
    }
    return Selection(runs, tuple(Unchecked(*pair, reasons[pair]) for pair in sorted(reasons)))


def _matches(case: Case, text: str) -> bool:
    return fnmatch.fnmatchcase(case.name, f"*{text}*")


def _operations_and_targets(cases: Sequence[Case]) -> set[tuple[str, str]]:
    return {(case.operation, str(target)) for case in cases for target in case.targets}
