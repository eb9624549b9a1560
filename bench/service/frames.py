"""1080p letterboxes: against a plain gRPC server, over TCP, and in a queue."""

import time

import numpy as np
from google.protobuf.wrappers_pb2 import BytesValue

import evrun
from bench.jobs import LETTERBOX, DeviceJob, HostJob
from bench.measure import Row, Work
from bench.service import plain_server
from bench.service.plain_server import echo, round_trip
from bench.service.rig import Rig

_QUEUED_JOBS, _QUEUED_OUTPUTS = 200, 8


async def against_a_plain_server(rig: Rig) -> Row:
    host = HostJob.named(LETTERBOX)
    job, frame = await DeviceJob.prepare(rig.client, host), b"".join(map(bytes, host.arrays))
    async with plain_server.open_channel(rig.plain.unix) as channel:
        stream = plain_server.open_stream(channel, plain_server.LETTERBOX_STREAM)
        unary = plain_server.unary(channel, plain_server.LETTERBOX_UNARY)

        async def call_unary() -> bytes:
            reply: BytesValue = await unary(BytesValue(value=frame))
            return reply.value

        for result in (await call_unary(), await round_trip(stream, frame)):
            host.require_close("the plain server", np.frombuffer(result, np.int8), 2)
        peers: dict[str, Work] = {"unary": call_unary, "stream": lambda: round_trip(stream, frame)}
        return await rig.row(job.run, peers, 4, 8)


async def over_tcp(rig: Rig) -> Row:
    job = HostJob.named(LETTERBOX)
    frame = b"".join(map(bytes, job.arrays))
    async with (
        evrun.connect(rig.daemon.tcp, shared_memory=False) as client,
        echo(rig.plain.tcp, job.outputs[0].nbytes) as call,
    ):
        job.require_exact(await job.run(client))
        floor: dict[str, Work] = {"echo": lambda: round_trip(call, frame)}
        return await rig.row(lambda: job.run(client), floor, 1.4, 1.1, at_most=True)


async def queued(rig: Rig) -> Row:
    """How well the device is kept fed. Jobs that shared one output would wait for each other."""
    host = HostJob.named(LETTERBOX)
    first = await DeviceJob.prepare(rig.client, host)
    ring = [await first.with_new_outputs(rig.client) for _ in range(_QUEUED_OUTPUTS)]
    rounds, end = list[tuple[float, float]](), time.monotonic() + rig.seconds
    while len(rounds) < 5 or time.monotonic() < end:
        start = time.perf_counter()
        jobs = [await ring[index % len(ring)].submit() for index in range(_QUEUED_JOBS)]
        results = [await job for job in jobs]
        rounds.append((time.perf_counter() - start, sum(one.timing.kernel for one in results)))
    for ready in ring:
        host.require_exact([await output.read() for output in ready.outputs])
    wall, kernels = sorted(rounds, key=lambda times: times[0] / times[1])[len(rounds) // 2]
    times = {"ours": wall / _QUEUED_JOBS, "their kernel times": kernels / _QUEUED_JOBS}
    return Row.against_fastest(times, required=None, goal=1.05, at_most=True)
