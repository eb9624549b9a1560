"""Which of the catalogue's cases a run takes, on which targets, and what they must give."""

import fnmatch
import functools
import hashlib
import json
from collections.abc import Sequence
from importlib import resources

from evkernels.catalogue import EXACT, TIMED, Case, cases_of
from evrun.errors import InvalidRequest
from evrun.qualify.report import Unchecked
from evrun.wire.status import Status

Digests = dict[str, list[list[str]]]  # by case, then by job, then by output


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@functools.cache
def expected_digests() -> Digests:
    """Each operation's folder holds a digests.json, which was written from its NumPy model."""
    digests: Digests = {}
    for folder in {case.folder for case in cases_of(EXACT)}:
        file = resources.files(f"evkernels.ops.{folder}") / "digests.json"
        digests |= json.loads(file.read_bytes())
    return digests


def suite_digest() -> str:
    """Two reports that agree on this were held to the same results."""
    return digest(json.dumps(expected_digests(), sort_keys=True).encode())


def matching_cases(filters: Sequence[str], only_timed: bool) -> list[Case]:
    eligible = cases_of(EXACT | TIMED if only_timed else EXACT)
    for text in filters:
        if not any(_matches(case, text) for case in eligible):
            kind = "timed case" if only_timed else "case"
            raise InvalidRequest(
                "--filter", f"must match part of a {kind}'s name (see --list-cases); got {text!r}"
            )
    return [case for case in eligible if not filters or any(_matches(case, f) for f in filters)]


def assign_targets(
    cases: Sequence[Case], status: Status
) -> tuple[list[tuple[Case, str]], tuple[Unchecked, ...]]:
    """Each case with each target that has its operation, and what that leaves unchecked."""
    offered = {(name, target) for target, names in status.capabilities.items() for name in names}
    known, wanted = _operations_and_targets(cases_of(EXACT)), _operations_and_targets(cases)
    runs = [
        (case, str(target))
        for case in cases
        for target in case.contract.targets
        if (case.contract.name, target) in offered
    ]
    reasons = {
        **dict.fromkeys(offered - known, "this version of evrun has no cases for it"),
        **dict.fromkeys(offered & {("infer", "mla")}, "a daemon's models are its own"),
        **dict.fromkeys(wanted - offered, "the device lacks it"),
    }
    return runs, tuple(Unchecked(*pair, reasons[pair]) for pair in sorted(reasons))


def _matches(case: Case, text: str) -> bool:
    return fnmatch.fnmatchcase(case.name, f"*{text}*")


def _operations_and_targets(cases: Sequence[Case]) -> set[tuple[str, str]]:
    return {(case.contract.name, str(target)) for case in cases for target in case.contract.targets}
