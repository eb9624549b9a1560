"""Turns the requests in messages into plans, in their tenants' turns, and remembers recent ones."""

import copy
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

from evkernels.admission import Request, admit
from evkernels.graph import GraphAdmission, GraphInput, GraphOutput, GraphStep
from evkernels.plan import GRAPH, Plan, Step, Target
from evrun.daemon import plan_sizes
from evrun.daemon.executor.binding import BoundPlan, bind, error_in
from evrun.daemon.executor.executor import Executor
from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.fair_cache import FairCache
from evrun.daemon.memory.budget import Charge, Use
from evrun.daemon.models.library import Models
from evrun.daemon.slices import THREAD_BYTES, run_in_slices
from evrun.daemon.turns import Share
from evrun.errors import Error, ResourceExhausted
from evrun.v1 import graph_pb2, job_pb2, session_pb2
from evrun.v1.operations_pb2 import Facts
from evrun.v1.runtime_pb2 import ExecuteRequest
from evrun.wire.convert import count_entries, decode, encode, require_known_fields

T = TypeVar("T")

WithRequest = ExecuteRequest | session_pb2.Prepare | session_pb2.Submit

_CACHE_BYTES = 15 << 19  # with its own table, 8 MiB
_MAX_STEP_FACTS_BYTES = 1 << 20  # with more, a reply might not fit in one message

# An entry is a message or a string in a list, such as a spec or an ROI. The work and the memory of
# admitting an operation follow from its entries, and from its size.
_QUICK_ENTRIES, _QUICK_SIZE = 16, 3072  # these take about a millisecond at worst
_SERIALISING_SECONDS_PER_ENTRY = 40e-9
_VALUES_PER_ENTRY = 8  # numbering a graph's values is this much less work
_HASHED_AT_ONCE = 256 << 10


@dataclass(frozen=True, slots=True)
class CachedPlan:
    """A plan whose steps' facts have been taken out, and serialised for replies."""

    plan: Plan
    facts: bytes
    step_facts: Sequence[bytes]
    inline_binding: BoundPlan | None
    nbytes: int  # the most heap that keeping all this takes
    reply_bytes: int  # the most heap that `add_facts` adds to a reply

    @property
    def bound_inline(self) -> BoundPlan:
        """Its binding when every port is inline. Only an Execute call's plan has one."""
        assert self.inline_binding
        return self.inline_binding

    def add_facts(self, reply: session_pb2.Prepared | session_pb2.Completed) -> None:
        if self.facts:
            reply.facts.MergeFromString(self.facts)
        for facts in self.step_facts:
            reply.step_facts.add().MergeFromString(facts)


class PlanCache:
    """Keyed on a hash of the serialised request, since as Python values 0.0 and -0.0 are equal."""

    def __init__(self, executor: Executor, graph_steps: int, models: Models | None = None) -> None:
        self._executor, self._models = executor, models or Models()
        self._graph_steps = graph_steps
        self._recent = FairCache[CachedPlan](_CACHE_BYTES)
        self._is_for_soft = False

    def for_soft_device(self) -> Self:
        """Its plans have a65 in place of ev74. It shares this cache's room."""
        other = copy.copy(self)
        other._is_for_soft = True
        return other

    async def admit(self, command: WithRequest, tenant: Tenant) -> CachedPlan:
        """The tenant pays for admission. The caller charges for as long as it keeps the plan."""
        is_graph, is_inline = command.HasField("graph"), isinstance(command, ExecuteRequest)
        message, share = command.graph if is_graph else command.request, tenant.share
        if (steps := len(command.graph.steps)) > self._graph_steps:
            raise ResourceExhausted(
                f"graph_steps: a graph may have {self._graph_steps} steps, got {steps}"
            )
        entries = count_entries(message)  # first, since a hostile list is slow even to serialise
        if steps:
            entries += await _count_entries_of_steps(command.graph, share)
        await share.turn(entries * _SERIALISING_SECONDS_PER_ENTRY)
        data = message.SerializeToString()
        key = bytes([is_graph, is_inline, self._is_for_soft]) + await _digest(data, share)
        if cached := self._recent.get(key):
            return cached
        if is_graph:
            cached = await _admit_graph(command.graph, data, is_inline, tenant)
        else:
            compute = partial(_admit_operation, command.request, is_inline)
            cached = await _run(compute, entries, len(data), tenant)
        if self._is_for_soft:
            assert not is_inline
            steps_on_soft = tuple(map(_on_soft, cached.plan.steps))
            cached = replace(cached, plan=replace(cached.plan, steps=steps_on_soft))
        self._executor.require_support(cached.plan)
        for step in cached.plan.steps:
            try:
                if step.model:
                    await self._models.require(step.model)
            except Error as error:
                raise error_in(step, error) from None
        self._recent.add(key, cached, cached.nbytes, tenant)
        return cached


def operation_in(command: WithRequest) -> str:
    """What to log a request under. It is one of the proto's names, and never a client's text."""
    if command.HasField("graph"):
        return GRAPH
    return command.request.operation.WhichOneof("kind") or "unknown"


def _on_soft(step: Step) -> Step:
    return replace(step, target=Target.A65) if step.target is Target.EV74 else step


async def _count_entries_of_steps(graph: graph_pb2.Graph, share: Share) -> int:
    entries = 0
    for index, step in enumerate(graph.steps):
        if share.must_wait:
            await share.next_turn()
        entries += count_entries(step, f"steps[{index}]")
    return entries


async def _digest(data: bytes, share: Share) -> bytes:
    digest = hashlib.sha256()
    for start in range(0, len(data), _HASHED_AT_ONCE):
        if start:
            await share.turn()
        digest.update(data[start : start + _HASHED_AT_ONCE])
    return digest.digest()


async def _run(compute: Callable[[], T], entries: int, size: int, tenant: Tenant) -> T:
    """Quick work runs on the loop. It needs no charge, as only one such piece runs at a time."""
    if entries <= _QUICK_ENTRIES and size <= _QUICK_SIZE:
        await tenant.share.turn()
        return compute()
    with Charge(tenant.account, Use.COMMANDS) as charge:
        await charge.add_when_room(THREAD_BYTES + plan_sizes.admission_bytes(entries, size))
        return await run_in_slices(compute, tenant.share)


def _admit_operation(message: job_pb2.Request, is_inline: bool) -> CachedPlan:
    plan = admit(decode(Request, message))
    step, facts = _take_facts(plan.steps[0])
    return _complete(replace(plan, steps=(step,)) if facts else plan, facts, (), is_inline)


async def _admit_graph(
    message: graph_pb2.Graph, serialised: bytes, is_inline: bool, tenant: Tenant
) -> CachedPlan:
    """Decodes one part at a time, so that only what the plan keeps of each adds up."""
    admission, step_facts = GraphAdmission(), list[bytes]()
    with Charge(tenant.account, Use.COMMANDS) as charge:
        await charge.add_when_room(len(serialised))
        for index, entry in enumerate(message.inputs):
            await tenant.share.turn()
            admission.add_input(given := decode(GraphInput, entry, f"inputs[{index}]"))
            await charge.add_when_room(plan_sizes.values_bytes([given.spec]))
        for step in message.steps:
            add_step = partial(_add_step, admission, step)
            step_facts.append(await _run(add_step, count_entries(step), step.ByteSize(), tenant))
            await charge.add_when_room(plan_sizes.last_step_bytes(admission, step_facts[-1]))
        values = len(admission.specs) + sum([len(step.reads) for step in admission.steps])
        await charge.add_when_room(plan_sizes.finishing_bytes(admission, values))
        finish = partial(_finish_graph, admission, message, serialised, step_facts, is_inline)
        entries = (values + len(message.outputs)) // _VALUES_PER_ENTRY + len(step_facts)
        return await _run(finish, entries, len(serialised), tenant)


def _add_step(admission: GraphAdmission, message: graph_pb2.Step) -> bytes:
    """Returns the step's facts."""
    admission.add_step(decode(GraphStep, message, f"steps[{len(admission.steps)}]"))
    added = admission.steps[-1]
    step, facts = _take_facts(added.step)
    admission.steps[-1] = added._replace(step=step)
    return facts


def _finish_graph(
    admission: GraphAdmission,
    message: graph_pb2.Graph,
    serialised: bytes,
    step_facts: list[bytes],
    is_inline: bool,
) -> CachedPlan:
    require_known_fields(message, serialised=serialised)
    admission.add_outputs(
        decode(GraphOutput, entry, f"outputs[{index}]")
        for index, entry in enumerate(message.outputs)
    )
    admission.require_outputs()
    fit = sum(map(len, step_facts)) <= _MAX_STEP_FACTS_BYTES
    return _complete(admission.plan(), b"", tuple(step_facts) if fit else (), is_inline)


def _take_facts(step: Step) -> tuple[Step, bytes]:
    """As objects, facts take ten times the memory."""
    if not step.facts:
        return step, b""
    return replace(step, facts=None), encode(step.facts, Facts()).SerializeToString()


def _complete(plan: Plan, facts: bytes, step_facts: Sequence[bytes], is_inline: bool) -> CachedPlan:
    all_facts, bound = step_facts or [facts], None
    nbytes = plan_sizes.plan_bytes(plan, all_facts)
    if is_inline:
        bound = bind(plan, [None] * len(plan.inputs), [None] * len(plan.outputs))
        nbytes += plan_sizes.inline_binding_bytes(bound)
    return CachedPlan(plan, facts, step_facts, bound, nbytes, plan_sizes.reply_bytes(all_facts))
