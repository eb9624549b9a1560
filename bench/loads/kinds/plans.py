"""Loads that admit, bind and keep plans."""

import itertools
from collections.abc import Callable
from functools import partial

from bench.loads import requests
from bench.loads.kinds.buffers import fill_with_buffers
from bench.loads.load import MANY, Actor, Load
from bench.loads.requests import histogram
from bench.loads.session import LIMITS, batch, free, part, parts, prepare, submit
from evkernels.graph import GraphStep
from evkernels.ports import MAX_CHUNKS, MAX_INPUTS
from evrun import TensorSpec, ops
from evrun.v1.graph_pb2 import Graph
from evrun.v1.job_pb2 import Request

_variants = itertools.count(1)  # no request repeats, so none is in the daemon's cache


async def _small_plans(actor: Actor) -> None:
    session, command = await actor.session(), prepare(histogram(actor.index + 1, 1))
    for start in range(1, LIMITS.session_plans + 2, LIMITS.session_jobs):
        commands = []
        for width in range(start, start + LIMITS.session_jobs):
            command.prepare.request.inputs[0].shape[1] = width
            commands.append(prepare(command.prepare.request))
        await session.run(batch(commands), "plans")
    await session.hold()


async def _huge_plans_then_buffers(actor: Actor) -> None:
    """Plans are slow to make, so they get only what four buffers leave of the budget.

    It keeps every eighth plan, so that what the others leave of the heap is in pieces.
    """
    session, handles = await actor.session(), []
    await session.buffer(224 * requests.MIB)
    await actor.crowd.wait()
    while kept := await session.run(
        batch([prepare(requests.chunked_sum(next(_variants)))]), "plans"
    ):
        handles.append(kept[0].prepared.handle)
    await actor.crowd.wait()
    await session.ask([free(handle) for at, handle in enumerate(handles) if at % 8])
    await actor.crowd.wait()
    await fill_with_buffers(session)
    actor.tally.work["sessions refilled"] += 1
    await session.hold()


async def _admissions(make: Callable[[int], Request | Graph], actor: Actor) -> None:
    session = await actor.session()
    while True:
        command = batch([prepare(make(next(_variants)))])
        actor.tally.work["requests"] += 1
        for reply in await session.run(command, "plans"):
            await session.ask([free(reply.prepared.handle)])


def _chunks_graph(variant: int) -> Graph:
    """The most steps, which share the most inputs."""
    count = MAX_INPUTS // LIMITS.graph_steps
    step = GraphStep(ops.Reduce(kind="sum"), ("x",) * count, input_ports=("values",) * count)
    column = TensorSpec((variant,), "uint32")
    return requests.graph(column, [step] * LIMITS.graph_steps, ["0.output"])


async def _new_bindings(actor: Actor) -> None:
    session = await actor.session()
    plan, column = await session.plan(requests.chunked_sum()), await session.buffer(requests.MIB)
    job = submit(plan, parts(column, 4, 8)[: 2 * MAX_CHUNKS], [await session.buffer(4)])
    for offset in itertools.cycle(range(0, column.size, 4)):
        job.submit.inputs[0].view.CopyFrom(part(column, offset, 4))
        await session.run(batch([job]), "jobs")


_FILLS = ("memory_bytes",)

LOADS = (
    Load(
        "1024 small plans each",
        _small_plans,
        8,
        {"plans": 8 * LIMITS.session_plans, "session_plans": 8},
    ),
    Load(
        "The budget in plans of 8192 chunks, then in buffers",
        _huge_plans_then_buffers,
        4,
        {"plans": 20, "memory_bytes": 8, "sessions refilled": 4},
        fills=_FILLS,
    ),
    Load(
        "Admitting 8192 chunks",
        partial(_admissions, requests.chunked_sum),
        MANY,
        {"requests": MANY, "memory_bytes": 1},
        fills=_FILLS,
    ),
    Load(
        "Admitting 64 steps of 4096 ROIs",
        partial(_admissions, requests.crops_graph),
        1,
        {"plans": 1},
    ),
    Load(
        "Admitting 64 steps of 4096 ROIs",
        partial(_admissions, requests.crops_graph),
        MANY,
        {"requests": MANY, "memory_bytes": 1},
        fills=_FILLS,
    ),
    Load("Admitting 64 steps of 129 chunks", partial(_admissions, _chunks_graph), 16, {"plans": 1}),
    Load("Bindings of 8192 chunks that never repeat", _new_bindings, 8, {"jobs": 16}),
)
