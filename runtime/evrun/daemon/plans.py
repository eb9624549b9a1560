"""Turns the requests in messages into plans, and remembers the recent ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import cachetools

from evkernels.admission import Request, admit
from evkernels.graph import GraphRequest, admit_graph_request
from evkernels.plan import GRAPH, Plan, Step
from evrun.daemon.executor.binding import BoundPlan, bind
from evrun.daemon.executor.executor import Executor
from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.slices import run_in_slices
from evrun.errors import ResourceExhausted
from evrun.v1 import graph_pb2, job_pb2, session_pb2
from evrun.v1.operations_pb2 import Facts
from evrun.v1.runtime_pb2 import ExecuteRequest, ExecuteResponse
from evrun.wire.convert import decode, encode

WithRequest = ExecuteRequest | session_pb2.Prepare | session_pb2.Submit

_CACHE_BYTES = 8 << 20
_LARGE_REQUEST_BYTES = 2048  # admitting more, such as a long ROI list, would stall every session
_STEP_OVERHEAD = 4096  # roughly, the Python objects around a step
_INPUT_OVERHEAD = 512  # and around each of its inputs
_MAX_STEP_FACTS_BYTES = 1 << 20  # with more, a reply might not fit in one message


@dataclass(frozen=True)
class CachedPlan:
    """A plan, with its facts already encoded for replies."""

    plan: Plan
    facts: Facts | None
    step_facts: Sequence[Facts]
    nbytes: int  # roughly, the memory that caching it takes

    @cached_property
    def bound_inline(self) -> BoundPlan:
        """Its binding when every port is inline, as in an Execute call."""
        return bind(self.plan, [None] * len(self.plan.inputs), [None] * len(self.plan.outputs))

    def add_facts(
        self, reply: ExecuteResponse | session_pb2.Prepared | session_pb2.Completed
    ) -> None:
        if self.facts:
            reply.facts.CopyFrom(self.facts)
        if self.step_facts:
            reply.step_facts.extend(self.step_facts)


class PlanCache:
    """Keyed on the serialised request, because as Python values 0.0 and -0.0 are one key."""

    def __init__(self, executor: Executor, graph_steps: int) -> None:
        self._executor = executor
        self._graph_steps = graph_steps
        self._recent = cachetools.LRUCache[bytes, CachedPlan](_CACHE_BYTES, lambda c: c.nbytes)

    async def admit(self, command: WithRequest, tenant: Tenant) -> CachedPlan:
        """The tenant pays for admission. The caller charges for as long as it keeps the plan."""
        if (steps := len(command.graph.steps)) > self._graph_steps:
            raise ResourceExhausted(
                f"graph_steps: a graph may have {self._graph_steps} steps, got {steps}"
            )
        message = command.graph if command.HasField("graph") else command.request
        key = message.DESCRIPTOR.name.encode() + message.SerializeToString()
        if cached := self._recent.get(key):
            return cached
        if len(key) <= _LARGE_REQUEST_BYTES:
            cached = _admit(message)
        else:
            cached = await run_in_slices(partial(_admit, message), tenant.share)
        self._executor.require_support(cached.plan)
        if cached.nbytes <= _CACHE_BYTES:
            self._recent[key] = cached
        return cached


def operation_in(command: WithRequest) -> str:
    """What to log a request under. It is one of the proto's names, and never a client's text."""
    if command.HasField("graph"):
        return GRAPH
    return command.request.operation.WhichOneof("kind") or "unknown"


def _admit(message: job_pb2.Request | graph_pb2.Graph) -> CachedPlan:
    if isinstance(message, graph_pb2.Graph):
        plan = admit_graph_request(decode(GraphRequest, message))
        facts, step_facts = None, [_encode_facts(step) or Facts() for step in plan.steps]
        if sum(each.ByteSize() for each in step_facts) > _MAX_STEP_FACTS_BYTES:
            step_facts = []
    else:
        plan = admit(decode(Request, message))
        facts, step_facts = _encode_facts(plan.steps[0]), []
    inputs = max(len(plan.inputs), sum(len(step.inputs) for step in plan.steps))
    steps = sum(len(step.descriptor) + _STEP_OVERHEAD for step in plan.steps)
    nbytes = message.ByteSize() + steps + _INPUT_OVERHEAD * inputs
    return CachedPlan(plan, facts, step_facts, nbytes)


def _encode_facts(step: Step) -> Facts | None:
    return encode(step.facts, Facts()) if step.facts else None
