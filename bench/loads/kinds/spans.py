"""Loads whose work shares buffers, so that it must be ordered, and marked when it fails."""

from bench.loads import requests
from bench.loads.load import MANY, Actor, Load
from bench.loads.requests import COUNTS_BYTES, MIB, TINY_SIDE
from bench.loads.session import LIMITS, batch, part, parts, read, submit, write
from evkernels.ports import MAX_CHUNKS, MAX_INPUTS
from evrun import Strided, TensorSpec
from evrun.v1 import session_pb2 as pb
from evrun.wire.convert import encode

_BEHIND_A_LONG_JOB = LIMITS.session_jobs - 2
_MAPS_IN_A_BUFFER = 64


async def _ring_outputs(actor: Actor) -> None:
    """Every output of every graph lies in one buffer. The session then leaves them all queued."""
    session = await actor.session()
    busy, first = await requests.busy_buffer(session)
    plan = await session.plan(requests.histograms(requests.gray(TINY_SIDE, TINY_SIDE)))
    size, image = LIMITS.graph_steps * COUNTS_BYTES, part(busy, 0, TINY_SIDE**2)
    places = parts(await session.buffer(_BEHIND_A_LONG_JOB * size), size)
    jobs = [submit(plan, [image], parts(place, COUNTS_BYTES)) for place in places]
    await session.queue(batch(first + jobs), "queued commands")


async def _readers_then_writers(actor: Actor) -> None:
    """Each write conflicts with every read."""
    session = await actor.session()
    busy, first = await requests.busy_buffer(session)
    half = _BEHIND_A_LONG_JOB // 2
    reads = [read(part(busy, at, 4096 - 2 * at)) for at in range(half)]
    writes = [write(view) for view in parts(part(busy, 1024, 8 * half), 8)]
    await session.queue(batch(first + reads + writes), "queued commands")


async def _chunks_between_writes(actor: Actor) -> None:
    """The writes fall in the gaps between each job's chunks."""
    session = await actor.session()
    busy, first = await requests.busy_buffer(session)
    plan = await session.plan(requests.chunked_sum())
    job = submit(plan, parts(busy, 4, 64)[: 2 * MAX_CHUNKS], [await session.buffer(4)])
    writes = [write(view) for view in parts(part(busy, 8, MIB // 2), 4, 4096)]
    await session.queue(batch(first + [job] * 16 + writes), "queued commands")


async def _invalid_spans(actor: Actor) -> None:
    session = await actor.session()
    buffer = await session.buffer(MIB)
    outputs = parts(buffer, 8, 64)[:MAX_INPUTS]
    inputs = [part(view, 2, 2) for view in outputs]  # each cuts an output in two
    mark = pb.Invalidate(outputs=outputs, inputs=inputs, reason="x" * 1000)
    await session.repeat(batch([pb.Command(invalidate=mark)]), "marks")


async def _marks_behind_a_long_job(actor: Actor) -> None:
    """A mark is answered at once, so it holds no credit while it waits."""
    session = await actor.session()
    busy, first = await requests.busy_buffer(session)
    await session.queue(batch(first), "")
    spans = parts(part(busy, 0, 16 << 10), 8, 64)
    mark = pb.Command(invalidate=pb.Invalidate(outputs=spans, reason="given up"))
    await session.repeat(batch([mark] * 16), "marks")


async def _strided_writes(actor: Actor) -> None:
    """Each overwrites a million scattered bytes, some of which are invalid."""
    session = await actor.session()
    buffer, spec = (
        await session.buffer(4 * MIB),
        TensorSpec((1024, 1024), "uint8", Strided((4096, 3))),
    )
    mark = pb.Invalidate(outputs=parts(buffer, 64, 16 << 10), reason="given up")
    scattered = pb.Command(write=pb.Write(view=part(buffer, 0, spec.nbytes)), payload_size=MIB)
    encode(spec, scattered.write.strided)
    await session.repeat(batch([pb.Command(invalidate=mark), scattered] * 4), "commands")


async def _maps(actor: Actor) -> None:
    """It opens more than it may, and then ends them."""
    session, maps = await actor.session(), list[pb.Command]()
    for _ in range(LIMITS.session_buffers // _MAPS_IN_A_BUFFER + 1):
        views = parts(await session.buffer(64 * (_MAPS_IN_A_BUFFER + 1)), 64)
        maps += (pb.Command(map=pb.Map(view=view)) for view in views)
    step = LIMITS.session_jobs
    opening = [batch(maps[at : at + step], first_id=at + 1) for at in range(0, len(maps), step)]
    ending = batch(pb.Command(unmap=pb.Unmap(command=at + 1)) for at in range(len(maps)))
    while True:
        for some in opening:
            await session.run(some, "maps")
        await session.run(ending, "")


LOADS = (
    Load("Graph outputs in one ring buffer", _ring_outputs, 1, {"queued commands": 256}),
    Load("Graph outputs in ring buffers", _ring_outputs, 4, {"queued commands": 1024}),
    Load(
        "Writes that wait for every read",
        _readers_then_writers,
        MANY,
        {"queued commands": 8000},
    ),
    Load(
        "Writes between 8192 chunks",
        _chunks_between_writes,
        2,
        {"queued commands": 250},
        fills=("memory_bytes",),
    ),
    Load("Marks of 8256 invalid spans", _invalid_spans, 8, {"marks": 8}),
    Load("Marks behind long jobs", _marks_behind_a_long_job, MANY, {"marks": 100}),
    Load("Strided writes over invalid spans", _strided_writes, MANY, {"commands": 100}),
    Load("1024 open maps each", _maps, 16, {"maps": 8000, "session_buffers": 1}),
)
