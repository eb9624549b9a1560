"""The cost of a call itself, against a bare gRPC echo."""

import asyncio
from functools import partial

import numpy as np
from google.protobuf.wrappers_pb2 import BytesValue

import evrun
from bench.jobs import TINY, DeviceJob, HostJob
from bench.measure import Row, Work
from bench.service.plain_server import echo, round_trip
from bench.service.rig import Rig

# The sizes of a tiny job's command and reply, on device tensors and through staging.
_MESSAGES, _RUN_MESSAGES = (50, 37), (66, 37)
_PIPELINED_JOBS = 1000


async def _one_at_a_time(
    rig: Rig, ours: Work, messages: tuple[int, int], required: float, goal: float
) -> Row:
    async with echo(rig.plain.unix, messages[1]) as call:
        floor: dict[str, Work] = {"echo": lambda: round_trip(call, bytes(messages[0]))}
        return await rig.row(ours, floor, required, goal, at_most=True)


async def prepared(rig: Rig) -> Row:
    job = await DeviceJob.prepare(rig.client, HostJob.named(TINY))
    return await _one_at_a_time(rig, job.run, _MESSAGES, required=0.8, goal=0.3)


async def on_arrays(rig: Rig) -> Row:
    job = HostJob.named(TINY)
    job.require_exact(await job.run(rig.client))
    return await _one_at_a_time(rig, partial(job.run, rig.client), _RUN_MESSAGES, 1, 0.3)


async def over_grpc(rig: Rig) -> Row:
    async with evrun.connect(rig.daemon.unix, shared_memory=False) as client:
        job = await DeviceJob.prepare(client, HostJob.named(TINY))
        return await _one_at_a_time(rig, job.run, _MESSAGES, required=2, goal=1.2)


async def graph_of_four(rig: Rig) -> Row:
    """The calls have plans and device tensors too, so they move no bytes either."""
    client, cast, graph = rig.client, evrun.ops.Cast(), evrun.Graph()
    values = np.arange(256, dtype=np.float32)
    chain = [graph.input("x", evrun.TensorSpec(values.shape, "float32"))]
    for _ in range(4):
        chain += graph.add(cast, chain[-1])
    graph.output(y=chain[-1])
    tensors = [await client.empty(value.spec) for value in chain]
    await tensors[0].write(values)
    whole = await client.prepare(graph)
    plans = [await client.prepare(cast, [tensor]) for tensor in tensors[:-1]]

    async def run_graph() -> None:
        await (await whole.submit(tensors[:1], tensors[-1:]))

    async def run_calls() -> None:
        for index, plan in enumerate(plans):
            await (await plan.submit([tensors[index]], [tensors[index + 1]]))

    await run_graph()
    if (await tensors[-1].read()).tobytes() != values.tobytes():
        raise AssertionError("the graph changed its values")
    return await rig.row(run_graph, {"four awaited calls": run_calls}, 0.5, 0.33, at_most=True)


async def pipelined(rig: Rig) -> Row:
    job = await DeviceJob.prepare(rig.client, HostJob.named(TINY))
    async with echo(rig.plain.unix, _MESSAGES[1]) as call:

        async def write() -> None:
            for _ in range(_PIPELINED_JOBS):
                await call.write(BytesValue(value=bytes(_MESSAGES[0])))

        async def read() -> None:
            for _ in range(_PIPELINED_JOBS):
                await call.read()

        floor: dict[str, Work] = {"echo": lambda: asyncio.gather(write(), read())}
        return await rig.row(
            lambda: job.pipeline(_PIPELINED_JOBS), floor, 2.5, 6, jobs=_PIPELINED_JOBS
        )
