"""Tiny jobs through `evrun.sync`, against the same through the async client."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from functools import partial

import evrun
from bench.jobs import TINY, DeviceJob, HostJob
from bench.measure import Row, Work, time_calls, time_each
from bench.servers import Server

_BURST = 24


def prepared(daemon: Server, seconds: float) -> Row:
    job = HostJob.named(TINY)

    async def awaited(client: evrun.Client) -> Work:
        return (await DeviceJob.prepare(client, job)).run

    with evrun.sync.connect(daemon.unix) as client:
        inputs, outputs = [client.empty(job.inputs[0].spec)], [client.empty(job.outputs[0])]
        inputs[0].write(job.inputs[0])
        plan = client.prepare(job.op, inputs, outputs)
        plan.submit(inputs, outputs).result()
        job.require_exact([outputs[0].read()])
        return _compare(lambda: plan.submit(inputs, outputs).result(), awaited, daemon, seconds)


def on_arrays(daemon: Server, seconds: float) -> Row:
    job = HostJob.named(TINY)

    async def awaited(client: evrun.Client) -> Work:
        job.require_exact(await job.run(client))
        return partial(client.run, job.op, *job.arrays, outputs=job.outputs)

    with evrun.sync.connect(daemon.unix) as client:
        call = partial(client.run, job.op, *job.arrays, outputs=job.outputs)
        job.require_exact(call())
        return _compare(call, awaited, daemon, seconds)


def _compare(
    call: Callable[[], object],
    awaited: Callable[[evrun.Client], Awaitable[Work]],
    daemon: Server,
    seconds: float,
) -> Row:
    """The blocking calls are on the main thread, with no loop running, as in a plain program."""

    async def connect() -> tuple[evrun.Client, Work]:
        client = await evrun.connect(daemon.unix)
        return client, await awaited(client)

    ours, theirs = list[float](), list[float]()
    with asyncio.Runner() as runner:
        client, work = runner.run(connect())
        try:
            end = time.monotonic() + seconds
            while not ours or time.monotonic() < end:
                ours += time_calls(call, _BURST)
                theirs += runner.run(time_each(work, _BURST))
        finally:
            runner.run(client.close())
    times = {"ours": statistics.median(ours), "our async client": statistics.median(theirs)}
    return Row.against_fastest(times, required=1.1, goal=0.8, at_most=True)
