"""How the time grows with the work."""

import asyncio
import contextlib

import evrun
from bench.jobs import TINY, DeviceJob, HostJob
from bench.measure import Row, Timer, Work, awaited_medians, medians
from bench.service.rig import Rig
from evkernels.catalogue import Case

_A_TENTH = "a tenth of it"


async def _tenfold(rig: Rig, large: Work, small: Work) -> Row:
    sides = {"ours": large, _A_TENTH: small}
    return _tenfold_row(await awaited_medians(sides, rig.seconds, is_long=True))


def _tenfold_row(times: dict[str, float]) -> Row:
    return Row.against_fastest(times, required=12, goal=10, at_most=True)


async def ten_times_the_batch(name: str, tenth: int, rig: Rig) -> Row:
    job = HostJob.named(name)
    large, small = [
        await DeviceJob.prepare(rig.client, job.batched(count)) for count in (10 * tenth, tenth)
    ]
    return await _tenfold(rig, large.run, small.run)


async def ten_times_the_corners(case: Case, rig: Rig) -> Row:
    """In kernel time, since a round trip would hide the smaller job."""
    large, small = [await DeviceJob.prepare(rig.client, HostJob.of(case, n)) for n in (0, 1)]
    timers: dict[str, Timer] = {"ours": large.kernel_seconds, _A_TENTH: small.kernel_seconds}
    return _tenfold_row(await medians(timers, rig.seconds))


async def ten_times_the_jobs(rig: Rig) -> Row:
    job = await DeviceJob.prepare(rig.client, HostJob.named(TINY))
    return await _tenfold(rig, lambda: job.pipeline(3000), lambda: job.pipeline(300))


async def ten_times_the_sessions(rig: Rig) -> Row:
    async with contextlib.AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(evrun.connect(rig.daemon.unix)) for _ in range(60)
        ]
        jobs = [await DeviceJob.prepare(client, HostJob.named(TINY)) for client in clients]

        def together(count: int) -> Work:
            return lambda: asyncio.gather(*(job.pipeline(20) for job in jobs[:count]))

        return await _tenfold(rig, together(60), together(6))


async def a_thousand_chunks(rig: Rig) -> Row:
    job = HostJob.named("value_histogram/ValueHistogram, 10M float32, 256 bins")
    many, one = [await _in_chunks(rig.client, job, count) for count in (1000, 1)]
    return await rig.row(many, {"one chunk": one}, 2, 1.2, at_most=True)


async def _in_chunks(client: evrun.Client, job: HostJob, count: int) -> Work:
    """The job, with its column as `count` chunks of one buffer. It has run once, correctly."""
    (values,), (output,) = job.inputs, job.outputs
    buffer, counts = await client.alloc(values.spec.nbytes), await client.empty(output)
    await buffer.tensor(values.spec).write(values)
    spec = evrun.TensorSpec((values.spec.shape[0] // count,), values.spec.dtype)
    chunks = [buffer.tensor(spec, offset=index * spec.nbytes) for index in range(count)]
    plan = await client.prepare(job.op, [chunks], [counts])

    async def run() -> object:
        return await (await plan.submit([chunks], [counts]))

    await run()
    job.require_exact([await counts.read()])
    return run
