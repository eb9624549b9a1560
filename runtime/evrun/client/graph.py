"""Building a graph of operations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

from evkernels.contract import Operation
from evkernels.errors import FieldError, shown
from evkernels.graph import GraphAdmission, GraphInput, GraphOutput, GraphRequest, GraphStep
from evkernels.plan import GRAPH, Step, Target
from evkernels.reads import graph_reads
from evkernels.spec import TensorSpec
from evkernels.values import coercer
from evrun.client.ports import InputPorts, Output, Outputs, input_ports_of
from evrun.client.requests import AdmittedJob, AdmittedRequest, PlanFacts
from evrun.client.tensor import require_spec
from evrun.client.transfer.parts import PlanReads
from evrun.errors import InvalidRequest
from evrun.v1 import graph_pb2
from evrun.wire.convert import encode

_OPTIONS_OF_RUN = ("inputs", "outputs", "target", "timeout")


@dataclass(frozen=True, slots=True, eq=False)
class GraphValue:
    """Stands for a tensor that exists only while its graph runs.

    Attributes:
        spec: The tensor's shape, dtype and layout.
    """

    spec: TensorSpec
    _name: str
    _graph: "Graph" = field(repr=False)


class _GraphInputs(InputPorts):
    noun = "an input"

    def flatten(self, positional: Any, named: Mapping[str, Any]) -> tuple[list[Any], tuple[()]]:
        values, _ = super().flatten(positional, named)
        for name in self.required[len(positional) :]:
            if name not in named:
                raise InvalidRequest(name, "is an input of the graph, and was not given")
        return values, ()


class AdmittedGraph(AdmittedRequest):
    """A graph's request. Unlike an operation, it has its specs, and the tensors must fit."""

    def for_job(self, inputs: Any, ports: Mapping[str, Any], outputs: Any) -> AdmittedJob:
        return self, self.fit_inputs(inputs, ports), self.fit_outputs(outputs)

    def for_plan(self, inputs: Any, ports: Mapping[str, Any], outputs: Any) -> AdmittedRequest:
        if inputs is not None or outputs is not None or ports:
            raise InvalidRequest("inputs", "a graph has the specs of its ports, so give none")
        return self

    def fit_outputs(self, outputs: Outputs | None) -> Sequence[Output]:
        """Also takes some of them by name. The others come back as host tensors."""
        if isinstance(outputs, Mapping):
            for name in outputs.keys() - self.output_ports:
                gives = shown(list(self.output_ports))
                raise InvalidRequest("outputs", f"the graph gives {gives}, not {shown(name)}")
            outputs = list(map(outputs.get, self.output_ports, self.output_specs))
        return super().fit_outputs(outputs)


class Graph:
    """Operations that run in order as one job. What passes between them stays on the device.

    Give it to [`Client.run`][evrun.Client.run] or [`Client.prepare`][evrun.Client.prepare] in place
    of an operation. Each method checks what it adds, and a refusal leaves the graph as it was.
    `print(graph)` shows the steps, the shapes and the memory that a run borrows.
    """

    def __init__(self) -> None:
        self._admission = GraphAdmission()
        self._inputs: list[GraphInput] = []
        self._steps: list[GraphStep] = []
        self._outputs: list[GraphOutput] = []
        self._admitted: AdmittedGraph | None = None  # until the graph changes

    def input(self, name: str, spec: TensorSpec) -> GraphValue:
        """Declares an input.

        Args:
            name: Letters, digits and underscores; not `inputs`, `outputs`, `target` or `timeout`.
            spec: What each run must give for it.

        Returns:
            The value that stands for it in `add`.

        Raises:
            InvalidRequest: The name is malformed or taken.
        """
        given = GraphInput(name, require_spec(spec, "spec"))
        if name in _OPTIONS_OF_RUN:
            raise InvalidRequest(
                "name", f"must not be an option of run() or submit(), got {shown(name)}"
            )
        self._admission.add_input(given)
        self._inputs.append(given)
        self._admitted = None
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
        """Adds a step.

        Args:
            op: The operation, from `evrun.ops`.
            *inputs: Values of this graph, in port order. A chunked column is a list of them.
            outputs: The outputs' specs, where the operation and its inputs do not determine them.
            target: `"ev74"`, `"a65"` or `"mla"`. By default, the operation's first.
            when: A value that holds one integer. If it is zero, this step is skipped, and so is
                every step that reads its outputs.
            **ports: Inputs by name.

        Returns:
            A value for each output, in port order.

        Raises:
            InvalidRequest: The step breaks the operation's rules.
            Unsupported: The target cannot run it.
        """
        input_ports = input_ports_of(op)  # any later refusal is labelled with the step
        names: tuple[str, ...] = ()
        try:
            values, names = input_ports.flatten(inputs, ports)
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
        specs = tuple(self._admission.specs[name] for name in written)
        self._steps.append(replace(step, outputs=specs))  # so that the daemon infers none
        self._admitted = None
        return tuple(GraphValue(self._admission.specs[name], name, self) for name in written)

    def output(self, /, **values: GraphValue) -> None:
        """Names the values that a run gives back. All others stay on the device.

        Args:
            **values: Outputs of steps, each under the name that it will have in the result.

        Raises:
            InvalidRequest: A name is taken, or a value is an input or already an output.
        """
        given = [GraphOutput(name, self._name(value, name)) for name, value in values.items()]
        self._admission.add_outputs(given)
        self._outputs += given
        self._admitted = None

    def __str__(self) -> str:
        plan, specs = self._admission.plan(), self._admission.specs
        rows = [(f"input {given.name}", "", given.spec) for given in self._inputs]
        for at, (step, admitted) in enumerate(zip(self._steps, plan.steps, strict=True)):
            writes = [f"{at}.{need.name}" for need in admitted.outputs]
            calls = (_describe(step, admitted), *[""] * (len(writes) - 1))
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

    def _admit(self, target: str | None) -> AdmittedGraph:
        if target is not None:
            raise InvalidRequest("target", f"belongs to each step of a graph, got {shown(target)}")
        if not self._admitted:
            self._admission.require_outputs()
            plan, names = self._admission.plan(), tuple(given.name for given in self._inputs)
            request = GraphRequest(tuple(self._inputs), tuple(self._steps), tuple(self._outputs))
            specs = self._admission.specs
            self._admitted = AdmittedGraph(
                message=encode(request, graph_pb2.Graph()),
                message_field="graph",
                ports=_GraphInputs(GRAPH, names),
                input_fields=names,
                input_specs=plan.input_specs,
                output_ports=tuple(need.name for need in plan.outputs),
                output_specs=plan.output_specs,
                facts=PlanFacts(None, tuple(step.facts for step in plan.steps)),
                reads=PlanReads(plan.input_specs, partial(graph_reads, request, specs)),
            )
        return self._admitted

    def _edited(self, edit: Callable[[graph_pb2.Graph], None]) -> "Graph":
        """A graph only to run, whose message `edit` changes. Only the daemon admits the change.

        It must keep every spec. Its jobs copy all of each array, and take their facts from replies.
        """
        admitted, edited, message = self._admit(None), Graph(), graph_pb2.Graph()
        message.CopyFrom(cast(graph_pb2.Graph, admitted.message))
        edit(message)
        specs = admitted.input_specs
        reads = PlanReads(specs, lambda: [None] * len(specs))
        edited._admitted = replace(
            admitted, message=message, reads=reads, facts=PlanFacts(None, ())
        )
        return edited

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


def _describe(step: GraphStep, admitted: Step) -> str:
    condition = f" when {step.when}" if step.when else ""
    name = type(step.operation).__name__
    return f"{name}({', '.join(step.inputs)}) on {admitted.target}{condition}"
