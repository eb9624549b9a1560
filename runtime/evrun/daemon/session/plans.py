"""Admits requests from the wire, and remembers the recent ones."""

import asyncio
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from evkernels.admission import Request, admit
from evkernels.graph import AnyPlan, GraphPlan, GraphRequest, plans_in
from evkernels.graph_admission import admit_graph
from evrun.daemon.executor.executor import Executor
from evrun.daemon.executor.graph_run import blame_step
from evrun.errors import Error, ResourceExhausted
from evrun.v1 import graph_pb2, job_pb2, operations_pb2, runtime_pb2, session_pb2
from evrun.wire.convert import decode, encode

Source = runtime_pb2.ExecuteRequest | session_pb2.Prepare | session_pb2.Submit

_CACHE_BYTES = 8 << 20
_LARGE_REQUEST_BYTES = 2048  # admitting more, such as a long ROI list, would stall every session
_ENTRY_OVERHEAD = 4096  # roughly, the Python objects around a plan
_INPUT_OVERHEAD = 512  # and around each of its inputs


@dataclass(frozen=True, slots=True)
class Admitted:
    plan: AnyPlan
    facts: operations_pb2.Facts | None


class PlanCache:
    """Keyed on the serialised request, because as Python values 0.0 and -0.0 are one key."""

    def __init__(self, executor: Executor, graph_steps: int) -> None:
        self._graph_steps = graph_steps
        self._executor = executor
        self._recent: OrderedDict[bytes, Admitted] = OrderedDict()
        self._bytes = 0
        self._thread = ThreadPoolExecutor(1)

    async def admit(self, command: Source) -> Admitted:
        message: job_pb2.Request | graph_pb2.Graph = command.request
        if command.HasField("graph"):
            message = command.graph
            if (steps := len(message.steps)) > self._graph_steps:
                raise ResourceExhausted(
                    f"graph_steps: a graph may have {self._graph_steps} steps, got {steps}"
                )
        key = message.DESCRIPTOR.name.encode() + message.SerializeToString()
        if admitted := self._recent.get(key):
            self._recent.move_to_end(key)
            return admitted
        if len(key) <= _LARGE_REQUEST_BYTES:
            admitted = _admit(message)
        else:
            admitted = await asyncio.get_running_loop().run_in_executor(
                self._thread, _admit, message
            )
        self._require_support(admitted.plan)
        if key in self._recent:  # another session has admitted it meanwhile
            return admitted
        self._recent[key] = admitted
        self._bytes += _weight(key, admitted)
        while self._bytes > _CACHE_BYTES:
            self._bytes -= _weight(*self._recent.popitem(last=False))
        return admitted

    def _require_support(self, plan: AnyPlan) -> None:
        if not isinstance(plan, GraphPlan):
            self._executor.require_support(plan)
            return
        for index, step in enumerate(plan.steps):
            try:
                self._executor.require_support(step.plan)
            except Error as error:
                raise blame_step(error, index, step) from None


def _admit(message: job_pb2.Request | graph_pb2.Graph) -> Admitted:
    if isinstance(message, graph_pb2.Graph):
        return Admitted(admit_graph(decode(GraphRequest, message)), None)
    plan = admit(decode(Request, message))
    return Admitted(plan, encode(plan.facts, operations_pb2.Facts()) if plan.facts else None)


def operation_in(command: Source) -> str:
    """One of the proto's own names, and so never a client's text."""
    if command.HasField("graph"):
        return GraphPlan.operation
    return command.request.operation.WhichOneof("kind") or "unknown"


def _weight(key: bytes, admitted: Admitted) -> int:
    plans = plans_in(admitted.plan)
    ports = max(len(admitted.plan.inputs), sum(len(plan.inputs) for plan in plans))
    return (
        len(key)
        + sum(len(plan.descriptor) + _ENTRY_OVERHEAD for plan in plans)
        + _INPUT_OVERHEAD * ports
    )
