"""Admission takes what the manual's support matrix lists, and nothing else."""

import contextlib
import dataclasses
import functools
import itertools
import math
import re
from pathlib import Path

import pytest

from evkernels.admission import Request, admit
from evkernels.dtypes import DType
from evkernels.ops.transforms.contract import TRANSFORMS
from evkernels.plan import Target
from evkernels.spec import MAX_RANK
from evrun import (
    Contiguous,
    InvalidRequest,
    MlaCBlocked,
    MlaTiled,
    Planar,
    Strided,
    TensorSpec,
    Unsupported,
    ops,
)

PAGE = Path(__file__).parents[3] / "docs/reference/operations/transforms.md"
RANKS = range(MAX_RANK + 1)
LEAST_RANKS = {"Contiguous": 0, "Strided": 0, "Planar": 3, "MlaTiled": 1, "MlaCBlocked": 3}
MLA_DTYPES = ("uint8", "int8", "bfloat16")
# With keepdims, reducing the last axis of `shape_of` keeps the shape, as a transform does.
ARGUMENTS = {"multiplier": 2.0, "scale": 0.5, "keepdims": True}


@dataclasses.dataclass
class Row:
    name: str
    dtypes: dict  # each input's outputs
    input_layouts: list
    output_layouts: list
    ranks: range
    targets: list
    parameters: list

    @property
    def op(self):
        given = {name: ARGUMENTS[name] for name in self.parameters if name in ARGUMENTS}
        return getattr(ops, self.name)(**given)

    def faults(self, source, result, target):
        """The fields that the row rules out. A refusal may name any one of them."""
        checks = {
            "target": target in self.targets,
            "inputs[0].dtype": source.dtype in self.dtypes,
            "inputs[0].layout": type(source.layout).__name__ in self.input_layouts,
            "inputs[0].shape": len(source.shape) in self.ranks,
            "outputs[0].dtype": result.dtype in self.dtypes.get(source.dtype, DType),
            "outputs[0].layout": type(result.layout).__name__ in self.output_layouts,
        }
        return [field for field, holds in checks.items() if not holds]


def names(cell):
    return re.findall(r"`(\w+)`", cell)


def parse_row(line):
    name, dtypes, inputs, outputs, ranks, targets, parameters = line.strip("|").split("|")
    rules = [map(names, rule.split("→")) for rule in dtypes.split(";")]
    least, greatest = map(int, ranks.split("to"))
    return Row(
        *names(name),
        {source: results for sources, results in rules for source in sources},
        names(inputs),
        names(outputs),
        range(least, greatest + 1),
        names(targets),
        names(parameters),
    )


SECTION = PAGE.read_text().split("## Support matrix\n")[1].split("\n#")[0]
ROWS = [parse_row(line) for line in re.findall(r"^\| \[?`.*", SECTION, re.M)]
each_row = pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)


def shape_of(rank):
    return (2, 3, 2, 3, 2, 1)[MAX_RANK - rank :]


@functools.cache
def specs_of(rank):
    """Every dtype in every layout, less those that TensorSpec itself refuses."""
    shape, specs = shape_of(rank), {}
    strided = Strided([8 * math.prod(shape[axis + 1 :]) for axis in range(rank)])
    layouts = (Contiguous(), strided, Planar(), MlaTiled((2,)), MlaCBlocked((2, 2, 2)))
    for dtype, layout in itertools.product(DType, layouts):
        with contextlib.suppress(InvalidRequest):
            specs[dtype, type(layout).__name__] = TensorSpec(shape, dtype, layout)
    return specs


@pytest.mark.parametrize("rank", RANKS)
def test_only_a_layouts_own_rules_narrow_a_row(rank):
    assert set(specs_of(rank)) == {
        (dtype, layout)
        for dtype, layout in itertools.product(DType, LEAST_RANKS)
        if rank >= LEAST_RANKS[layout] and (dtype in MLA_DTYPES or not layout.startswith("Mla"))
    }


def test_every_tensor_operation_has_a_row():
    operations = [contract.parameters.__name__ for contract in TRANSFORMS]
    assert sorted(row.name for row in ROWS) == sorted([*operations, "Argmax"])


@each_row
def test_every_combination(row):
    op, admitted = row.op, []
    for rank, target in itertools.product(RANKS, Target):
        for source, result in itertools.product(specs_of(rank).values(), repeat=2):
            request = Request(op, (source,), (result,), target)
            faults = row.faults(source, result, target)
            try:
                plan = admit(request)
            except (InvalidRequest, Unsupported) as refusal:
                kind = Unsupported if refusal.field == "target" else InvalidRequest
                if refusal.field not in faults or type(refusal) is not kind:
                    pytest.fail(f"{request} gave {refusal!r}, but the table rules out {faults}")
            else:
                assert (faults, plan.steps[0].target, plan.extensions) == ([], target, ()), request
                admitted.append((source, result))

    # Nor does the row list anything that no request can use.
    sources, results = zip(*admitted, strict=True)
    assert {len(spec.shape) for spec in sources} == set(row.ranks)
    assert {type(spec.layout).__name__ for spec in sources} == set(row.input_layouts)
    assert {type(spec.layout).__name__ for spec in results} == set(row.output_layouts)
    assert {(source.dtype, result.dtype) for source, result in admitted} == {
        (source, result) for source in row.dtypes for result in row.dtypes[source]
    }


@each_row
def test_the_parameters(row):
    assert row.parameters == [field.name for field in dataclasses.fields(row.op)]


@each_row
def test_what_comes_first_is_the_default(row):
    for dtype, results in row.dtypes.items():
        source = specs_of(3)[dtype, row.input_layouts[0]]
        request = Request(row.op, (source,))
        if row.output_layouts == ["MlaTiled"]:
            request = Request(row.op, (source,), (specs_of(3)[results[0], "MlaTiled"],))
        plan = admit(request)
        assert plan.output_specs == (specs_of(3)[results[0], row.output_layouts[0]],)
        assert plan.steps[0].target == row.targets[0]
