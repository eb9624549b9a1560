"""Loads that take the devices' time."""

from functools import partial

from bench.loads import requests
from bench.loads.load import MANY, Actor, Load
from bench.loads.requests import COUNTS_BYTES, MIB, TINY_SIDE, gray, histogram
from bench.loads.session import LIMITS, Session, batch, part, parts, submit, submit_inline, write
from bench.loads.tally import Tally
from evkernels.graph import GraphStep
from evrun import TensorSpec, ops
from evrun.v1 import session_pb2 as pb

_MOST_BACKGROUND_SHARE = 0.2  # of the kernels' time, on a device that others saturate
_LEAST_BACKGROUND_SHARE = 0.4  # of the wall clock, on a device that is otherwise nearly idle


async def _histograms(session: Session, side: int, count: int) -> list[pb.Command]:
    """Each has its own output, so that none waits for another."""
    plan, image = await session.plan(histogram(side, side)), await session.buffer(side * side)
    outputs = parts(await session.buffer(count * COUNTS_BYTES), COUNTS_BYTES)
    return [submit(plan, [image], [output]) for output in outputs]


async def _tiny_jobs(actor: Actor, count: int = LIMITS.session_jobs) -> None:
    session = await actor.session()
    await session.repeat(batch(await _histograms(session, TINY_SIDE, count)), "jobs")


async def _burst(actor: Actor) -> None:
    session = await actor.session()
    await session.run(batch([submit_inline(histogram(480, 640), 480 * 640)] * 50), "jobs")


async def _abandoned_jobs(actor: Actor) -> None:
    session = await actor.session()
    jobs = await _histograms(session, 1024, LIMITS.session_jobs)
    for job in jobs[1::2]:
        job.submit.timeout_seconds = 0
    cancels = [pb.Command(cancel=pb.Cancel(command=n)) for n in range(len(jobs) - 1, 0, -2)]
    await session.repeat(batch(jobs + cancels), "commands")


async def _tiny_graphs(actor: Actor) -> None:
    session = await actor.session()
    plan = await session.plan(requests.histograms(gray(TINY_SIDE, TINY_SIDE)))
    image, size = await session.buffer(TINY_SIDE**2), LIMITS.graph_steps * COUNTS_BYTES
    places = parts(await session.buffer(4 * size), size)
    jobs = [submit(plan, [image], parts(place, COUNTS_BYTES)) for place in places]
    await session.repeat(batch(jobs), "graphs")


async def _large_intermediates(actor: Actor) -> None:
    """Each job has 63 values of 1 or 2 MiB between its steps."""
    session, shape = await actor.session(), (MIB // 2,)
    specs = TensorSpec(shape, "bfloat16"), TensorSpec(shape, "float32")
    values = ["x", *(f"{step}.output" for step in range(LIMITS.graph_steps))]
    steps = [GraphStep(ops.Cast(), (x,), (specs[n % 2],)) for n, x in enumerate(values[:-1])]
    plan = await session.plan(requests.graph(specs[1], steps, values[-1:]))
    source, result = parts(await session.buffer(4 * MIB), 2 * MIB)
    await session.repeat(batch([submit(plan, [source], [result])] * 8), "graphs")


async def _longest_jobs(target: str, actor: Actor) -> None:
    session = await actor.session()
    job = await requests.long_submit(session, target)
    await session.queue(batch([job] * LIMITS.session_jobs), "queued jobs")
    await session.hold()


async def _writes_behind_a_long_job(actor: Actor) -> None:
    session = await actor.session()
    buffer, first = await requests.busy_buffer(session)
    writes = [write(part(buffer, 0, 96 << 10))] * (LIMITS.session_jobs - len(first))
    await session.queue(batch(first + writes), "queued commands")
    await session.hold()


async def _prioritised_jobs(actor: Actor) -> None:
    """The first client is in the background."""
    session = await actor.session(priority="normal" if actor.index else "background")
    unit = "kernel ms" if actor.index else "background kernel ms"
    jobs = await _histograms(session, 4096, LIMITS.session_jobs)
    await actor.crowd.wait()
    await session.send(batch(jobs).messages)
    seconds = 0.0
    while True:
        replies = await session.next_replies()
        seconds += sum(reply.completed.report.kernel_seconds for reply in replies)
        milliseconds, seconds = divmod(seconds, 1e-3)
        actor.tally.work[unit] += int(milliseconds)
        await session.send(batch(jobs[reply.id - 1] for reply in replies).messages)


def _uses_the_idle_time(tally: Tally, seconds: float) -> str | None:
    share = tally["background kernel ms"] / 1e3 / seconds
    return f"it got {share:.0%} of an idle device" if share < _LEAST_BACKGROUND_SHARE else None


def _gives_way(tally: Tally, seconds: float) -> str | None:
    ours, theirs = tally["background kernel ms"], tally["kernel ms"]
    share = ours / max(1, ours + theirs)
    return f"it got {share:.0%} of a busy device" if share > _MOST_BACKGROUND_SHARE else None


LOADS = (
    Load("Tiny jobs", _tiny_jobs, 1, {"jobs": 2000}),
    Load("Tiny jobs", _tiny_jobs, MANY, {"jobs": 2000}),
    Load(
        "Tiny jobs past their credits",
        partial(_tiny_jobs, count=8 * LIMITS.session_jobs),
        8,
        {"jobs": 2000},
    ),
    Load("New sessions with 50 VGA frames", _burst, MANY, {"jobs": 500}),
    Load(
        "Jobs that are cancelled or time out",
        _abandoned_jobs,
        MANY,
        {"CANCELLED": 100, "DEADLINE_EXCEEDED": 100},
    ),
    Load("Graphs of 64 tiny steps", _tiny_graphs, MANY, {"graphs": 100}),
    Load(
        "Graphs with 94 MiB of intermediates",
        _large_intermediates,
        MANY,
        {"graphs": 10, "memory_bytes": 1},
        errors=("ABORTED",),
        fills=("memory_bytes",),
    ),
    *(
        Load(
            f"The longest {target} job",
            partial(_longest_jobs, target),
            clients,
            {"queued jobs": clients * (LIMITS.session_jobs - 1), "watchdog_seconds": clients},
            target=target,
        )
        for target in ("ev74", "a65")
        for clients in (1, MANY)
    ),
    Load(
        "Writes queued behind long jobs",
        _writes_behind_a_long_job,
        MANY,
        {"queued commands": 256},
        least_peak_mib=900,
        fills=("memory_bytes",),
    ),
    Load(
        "Background jobs on an idle device",
        _prioritised_jobs,
        1,
        {"background kernel ms": 500},
        judge=_uses_the_idle_time,
    ),
    Load(
        "Background jobs on a saturated device",
        _prioritised_jobs,
        2,
        {"background kernel ms": 20, "kernel ms": 1000},
        clients_among_others=2,
        judge=_gives_way,
    ),
)
