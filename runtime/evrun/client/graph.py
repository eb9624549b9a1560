"""Building a graph of operations."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from evkernels.admission import GraphAdmission, GraphInput, GraphOutput, GraphRequest, GraphStep
from evkernels.contract import Operation
from evkernels.errors import FieldError, shown
from evkernels.ops import contract_of
from evkernels.plan import Step, Target
from evkernels.spec import TensorSpec
from evkernels.values import coercer
from evrun.client.jobs import Signature
from evrun.client.ports import flatten_ports
from evrun.client.tensor import require_spec
from evrun.errors import InvalidRequest
from evrun.v1 import graph_pb2
from evrun.wire.convert import encode

_OPTIONS_OF_RUN = ("inputs", "outputs", "target", "timeout")


@dataclass(frozen=True, slots=True, eq=False)
class GraphValue:
    """Stands for a tensor that exists only while its graph runs."""

    spec: TensorSpec
    _name: str
    _graph: "Graph" = field(repr=False)


class Graph:
    """Operations that run in order, as one job, for `client.run` and `client.prepare`.

    Each call checks what it adds. `print(graph)` shows the steps, shapes and memory.
    """

    def __init__(self) -> None:
        self._admission = GraphAdmission()
        self._inputs: list[GraphInput] = []
        self._steps: list[GraphStep] = []
        self._outputs: list[GraphOutput] = []
        self._encoded: tuple[graph_pb2.Graph, Signature] | None = None

    def input(self, name: str, spec: TensorSpec) -> GraphValue:
        given = GraphInput(name, require_spec(spec, "spec"))
        if name in _OPTIONS_OF_RUN:
            raise InvalidRequest(
                "name", f"must not be an option of run() or submit(), got {shown(name)}"
            )
        self._admission.add_input(given)
        self._inputs.append(given)
        self._encoded = None
        return GraphValue(given.spec, name, self)

    def add(
        self,
        op: Operation,
        /,
        *inputs: GraphValue | Sequence[GraphValue],
        outputs: Sequence[TensorSpec] | None = None,
        target: str | None = None,
        when: GraphValue | None = None,
        **ports: GraphValue | Sequence[GraphValue],
    ) -> tuple[GraphValue, ...]:
        """Adds a step, and returns its outputs. It is skipped if `when` holds zero."""
        contract_of(op)  # anything else that is wrong is the step's fault
        names: tuple[str, ...] = ()
        try:
            values, names = flatten_ports(op, inputs, ports)
            step = GraphStep(
                op,
                tuple(self._name(value, f"inputs[{at}]") for at, value in enumerate(values)),
                coercer(tuple[TensorSpec, ...])(() if outputs is None else outputs, "outputs"),
                coercer(Target | None)(target, "target"),
                None if when is None else self._name(when, "when"),
                names,
            )
        except FieldError as error:
            raise self._admission.refusal(error, op, names) from None
        written = self._admission.add_step(step)
        self._steps.append(step)
        self._encoded = None
        return tuple(GraphValue(self._admission.specs[name], name, self) for name in written)

    def output(self, /, **values: GraphValue) -> None:
        """Names the values that a run gives back. All others stay on the device."""
        given = [GraphOutput(name, self._name(value, name)) for name, value in values.items()]
        self._admission.add_outputs(given)
        self._outputs += given
        self._encoded = None

    def __str__(self) -> str:
        plan, specs = self._admission.plan(), self._admission.specs
        rows = [(f"input {given.name}", "", given.spec) for given in self._inputs]
        for at, (step, admitted) in enumerate(zip(self._steps, plan.steps, strict=True)):
            writes = [f"{at}.{need.name}" for need in admitted.outputs]
            calls = (_call(step, admitted), *[""] * (len(writes) - 1))
            rows += zip(writes, calls, map(specs.__getitem__, writes), strict=True)
        rows += [(f"output {out.name}", out.value, specs[out.value]) for out in self._outputs]
        cells = [(name, call, str(spec), f"{spec.nbytes:,} B") for name, call, spec in rows]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])])
            for row in cells
        ]
        lines.append(
            f"Each run borrows {plan.intermediate_bytes:,} B for intermediates, "
            f"and at most {plan.workspace_bytes:,} B of workspace."
        )
        return "\n".join(lines)

    def _name(self, value: Any, where: str) -> str:
        if not isinstance(value, GraphValue):
            raise InvalidRequest(
                where, f"must come from graph.input() or graph.add(), got {type(value).__name__}"
            )
        if value._graph is not self:
            raise InvalidRequest(
                where, f"must be a value of this graph, got {shown(value._name)} of another"
            )
        return value._name


def encoded(graph: Graph, target: str | None) -> tuple[graph_pb2.Graph, Signature]:
    if target is not None:
        raise InvalidRequest("target", f"belongs to each step of a graph, got {shown(target)}")
    if not graph._encoded:
        graph._admission.require_outputs()
        plan = graph._admission.plan()
        request = GraphRequest(tuple(graph._inputs), tuple(graph._steps), tuple(graph._outputs))
        names = tuple(need.name for need in plan.outputs)
        signature = Signature(plan.input_specs, plan.output_specs, names, graph=plan)
        graph._encoded = encode(request, graph_pb2.Graph()), signature
    return graph._encoded


def _call(step: GraphStep, admitted: Step) -> str:
    condition = f" when {step.when}" if step.when else ""
    name = type(step.operation).__name__
    return f"{name}({', '.join(step.inputs)}) on {admitted.target}{condition}"
