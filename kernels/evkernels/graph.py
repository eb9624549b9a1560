"""A graph of operations, and the plan that admitting it gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from evkernels.contract import Operation
from evkernels.plan import Plan, PortNeed, Target
from evkernels.spec import TensorSpec
from evkernels.values import Value


@dataclass(frozen=True, slots=True)
class GraphInput(Value):
    name: str
    spec: TensorSpec


@dataclass(frozen=True, slots=True)
class Step:
    """A value is named by an input's name, or as in "2.counts" by a step and its port."""

    operation: Operation
    inputs: tuple[str, ...]
    outputs: tuple[TensorSpec, ...] = ()
    target: Target | None = None
    when: str | None = None
    input_ports: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class GraphOutput(Value):
    name: str
    value: str


@dataclass(frozen=True, slots=True)
class GraphRequest:
    inputs: tuple[GraphInput, ...]
    steps: tuple[Step, ...]
    outputs: tuple[GraphOutput, ...]


@dataclass(frozen=True, slots=True)
class StepPlan:
    plan: Plan
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    when: str | None


@dataclass(frozen=True, slots=True)
class Intermediate:
    value: str
    offset: int  # in the run's scratch
    spec: TensorSpec


@dataclass(frozen=True, slots=True)
class GraphPlan:
    """From outside it has ports, as a `Plan` does, but their slots mean nothing."""

    operation: ClassVar[str] = "graph"
    facts: ClassVar[None] = None

    steps: tuple[StepPlan, ...]
    input_specs: tuple[TensorSpec, ...]
    output_specs: tuple[TensorSpec, ...]
    inputs: tuple[PortNeed, ...]
    outputs: tuple[PortNeed, ...]
    output_values: tuple[str, ...]
    intermediates: tuple[Intermediate, ...]
    scratch_bytes: int

    @property
    def extensions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for step in self.steps for name in step.plan.extensions))

    @property
    def may_skip(self) -> bool:
        return any(step.when for step in self.steps)


AnyPlan = Plan | GraphPlan


def plans_in(plan: AnyPlan) -> Sequence[Plan]:
    return [step.plan for step in plan.steps] if isinstance(plan, GraphPlan) else [plan]


def lent_bytes(plan: AnyPlan) -> int:
    """The most memory that one job has beyond its ports. Steps hold their workspaces in turn."""
    workspace = max((each.workspace.size for each in plans_in(plan) if each.workspace), default=0)
    return workspace + (plan.scratch_bytes if isinstance(plan, GraphPlan) else 0)
