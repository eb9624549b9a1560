"""What a caller waits for, against a bare gRPC echo, a plain gRPC server and OpenCV."""

import asyncio
import contextlib
import statistics
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np
from google.protobuf.wrappers_pb2 import BytesValue

import evrun
from bench.jobs import LETTERBOX, DeviceJob, HostJob
from bench.measure import Row, Timer, Work, awaited_medians, medians, time_each
from bench.servers import Server, running, running_daemon
from bench.service import plain_server
from evkernels.catalogue import TIMED, Case, cases_of

_TINY = "histogram/tiny"
# The sizes of a tiny job's command and reply, on device tensors and through staging.
_TINY_MESSAGES, _TINY_RUN_MESSAGES = (50, 37), (66, 37)
_PIPELINED_JOBS = 1000
_LIGHT_JOBS = 500
_A_TENTH = "a tenth of it"


@dataclass(frozen=True)
class Bench:
    client: evrun.Client
    daemon: Server
    plain: Server
    seconds: float

    async def row(
        self,
        ours: Work,
        peers: dict[str, Work],
        required: float,
        goal: float,
        at_most: bool = False,
        jobs: int = 1,
    ) -> Row:
        """`jobs` is how many each call of a side does."""
        times = await awaited_medians({"ours": ours, **peers}, self.seconds, is_long=jobs > 1)
        each = {name: seconds / jobs for name, seconds in times.items()}
        return Row.against_fastest(each, required, goal, at_most)


@contextlib.asynccontextmanager
async def _echo(address: str, reply_bytes: int) -> AsyncIterator[Any]:
    async with plain_server.open_channel(address) as channel:
        call = plain_server.open_stream(channel, plain_server.ECHO, reply_bytes)
        yield call
        await call.done_writing()
        await call.code()


async def _round_trip(call: Any, data: bytes) -> bytes:
    await call.write(BytesValue(value=data))
    reply: BytesValue = await call.read()
    return reply.value


async def _one_at_a_time(bench: Bench, ours: Work, messages: tuple[int, int]) -> Row:
    async with _echo(bench.plain.unix, messages[1]) as call:
        floor = {"echo": lambda: _round_trip(call, bytes(messages[0]))}
        return await bench.row(ours, dict(floor), 2, 1.2, at_most=True)


async def tiny_job(bench: Bench) -> Row:
    job = await DeviceJob.prepare(bench.client, HostJob.named(_TINY))
    return await _one_at_a_time(bench, job.run, _TINY_MESSAGES)


async def tiny_run(bench: Bench) -> Row:
    job = HostJob.named(_TINY)
    job.require_exact(await job.run(bench.client))
    return await _one_at_a_time(bench, lambda: job.run(bench.client), _TINY_RUN_MESSAGES)


async def graph_of_tiny_steps(bench: Bench) -> Row:
    """The calls have plans and device tensors too, so they move no bytes either."""
    client, cast, graph = bench.client, evrun.ops.Cast(), evrun.Graph()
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
    return await bench.row(run_graph, {"four awaited calls": run_calls}, 0.5, 0.33, at_most=True)


async def tiny_jobs_pipelined(bench: Bench) -> Row:
    job = await DeviceJob.prepare(bench.client, HostJob.named(_TINY))
    async with _echo(bench.plain.unix, _TINY_MESSAGES[1]) as call:

        async def write() -> None:
            for _ in range(_PIPELINED_JOBS):
                await call.write(BytesValue(value=bytes(_TINY_MESSAGES[0])))

        async def read() -> None:
            for _ in range(_PIPELINED_JOBS):
                await call.read()

        floor: dict[str, Work] = {"echo": lambda: asyncio.gather(write(), read())}
        return await bench.row(
            lambda: job.pipeline(_PIPELINED_JOBS), floor, 1, 3, jobs=_PIPELINED_JOBS
        )


async def frame_against_a_plain_server(bench: Bench) -> Row:
    host = HostJob.named(LETTERBOX)
    job, frame = await DeviceJob.prepare(bench.client, host), b"".join(map(bytes, host.arrays))
    async with plain_server.open_channel(bench.plain.unix) as channel:
        stream = plain_server.open_stream(channel, plain_server.LETTERBOX_STREAM)
        unary = plain_server.unary(channel, plain_server.LETTERBOX_UNARY)

        async def call_unary() -> bytes:
            reply: BytesValue = await unary(BytesValue(value=frame))
            return reply.value

        for result in (await call_unary(), await _round_trip(stream, frame)):
            host.require_close("the plain server", np.frombuffer(result, np.int8), 2)
        peers: dict[str, Work] = {"unary": call_unary, "stream": lambda: _round_trip(stream, frame)}
        return await bench.row(job.run, peers, 4, 8)


async def frame_over_tcp(bench: Bench) -> Row:
    job = HostJob.named(LETTERBOX)
    frame = b"".join(map(bytes, job.arrays))
    async with (
        evrun.connect(bench.daemon.tcp, shared_memory=False) as client,
        _echo(bench.plain.tcp, job.outputs[0].nbytes) as call,
    ):
        job.require_exact(await job.run(client))
        floor: dict[str, Work] = {"echo": lambda: _round_trip(call, frame)}
        return await bench.row(lambda: job.run(client), floor, 1.5, 1.1, at_most=True)


async def light_client_beside_a_flood(bench: Bench) -> Row:
    job = await DeviceJob.prepare(bench.client, HostJob.named(_TINY))

    async def p99() -> float:
        return float(np.percentile(await time_each(job.run, _LIGHT_JOBS), 99))

    pipe = asyncio.subprocess.PIPE
    command = (sys.executable, "-m", "bench.service.flooder", bench.daemon.unix)
    flooder = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)

    async def toggle() -> bytes:
        assert flooder.stdin
        assert flooder.stdout
        flooder.stdin.write(b"\n")
        return await flooder.stdout.readline()

    beside, allowed = [], []
    for _ in range(5):
        await toggle()
        beside.append(await p99())
        heavy_seconds = float(await toggle())
        allowed.append(await p99() + 2 * heavy_seconds)
    await flooder.communicate(b"")
    return Row(
        ours_seconds=statistics.median(beside),
        peer="p99 alone + two 1080p kernels",
        peer_seconds=statistics.median(allowed),
        required=2,
        goal=1,
        at_most=True,
    )


async def _tenfold(bench: Bench, large: Work, small: Work) -> Row:
    sides = {"ours": large, _A_TENTH: small}
    return _tenfold_row(await awaited_medians(sides, bench.seconds, is_long=True))


def _tenfold_row(times: dict[str, float]) -> Row:
    return Row.against_fastest(times, required=12, goal=10, at_most=True)


async def ten_times_the_batch(name: str, tenth: int, bench: Bench) -> Row:
    job = HostJob.named(name)
    large, small = [
        await DeviceJob.prepare(bench.client, job.batched(count)) for count in (10 * tenth, tenth)
    ]
    return await _tenfold(bench, large.run, small.run)


async def ten_times_the_corners(case: Case, bench: Bench) -> Row:
    """In kernel time, since a round trip would hide the smaller job."""
    large, small = [await DeviceJob.prepare(bench.client, HostJob.of(case, n)) for n in (0, 1)]
    timers: dict[str, Timer] = {"ours": large.kernel_seconds, _A_TENTH: small.kernel_seconds}
    return _tenfold_row(await medians(timers, bench.seconds))


async def ten_times_the_jobs(bench: Bench) -> Row:
    job = await DeviceJob.prepare(bench.client, HostJob.named(_TINY))
    return await _tenfold(bench, lambda: job.pipeline(3000), lambda: job.pipeline(300))


async def ten_times_the_sessions(bench: Bench) -> Row:
    async with contextlib.AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(evrun.connect(bench.daemon.unix)) for _ in range(60)
        ]
        jobs = [await DeviceJob.prepare(client, HostJob.named(_TINY)) for client in clients]

        def together(count: int) -> Work:
            return lambda: asyncio.gather(*(job.pipeline(20) for job in jobs[:count]))

        return await _tenfold(bench, together(60), together(6))


async def a_thousand_chunks(bench: Bench) -> Row:
    job = HostJob.named("value_histogram/ValueHistogram, 10M float32, 256 bins")
    many, one = [await _in_chunks(bench.client, job, count) for count in (1000, 1)]
    return await bench.row(many, {"one chunk": one}, 2, 1.2, at_most=True)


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


_ROWS: dict[str, Callable[[Bench], Awaitable[Row]]] = {
    "Tiny job, one at a time": tiny_job,
    "Tiny job, one at a time, run() on arrays": tiny_run,
    "Tiny jobs, pipelined": tiny_jobs_pipelined,
    "A graph of four tiny steps": graph_of_tiny_steps,
    "1080p frame, against a gRPC server with OpenCV": frame_against_a_plain_server,
    "1080p frame over TCP, bytes inline": frame_over_tcp,
    "A light client's p99 beside a flood": light_client_beside_a_flood,
    "Ten times the batch": partial(ten_times_the_batch, "histogram/workloads/640x480", 10),
    # Both are too large for a cache, so that neither has one to its advantage.
    "Ten times the elements": partial(ten_times_the_batch, "quant_tess/growth", 8),
    **{
        case.name.replace("fast/growth/", "Ten times the corners, "): partial(
            ten_times_the_corners, case
        )
        for case in cases_of(TIMED)
        if case.name.startswith("fast/growth/")
    },
    "Ten times the jobs": ten_times_the_jobs,
    "Ten times the sessions": ten_times_the_sessions,
    "ValueHistogram of 10M rows in 1000 chunks": a_thousand_chunks,
}


async def measure_service(only: str, threads: int, seconds: float) -> list[Row]:
    chosen = {name: measure for name, measure in _ROWS.items() if only.lower() in name.lower()}
    if not chosen:
        return []
    cv2.setNumThreads(threads)
    rows = []
    with (
        running_daemon(threads) as daemon,
        running("bench.service.plain_server", str(threads)) as plain,
    ):
        for name, measure in chosen.items():
            async with evrun.connect(daemon.unix) as client:
                row = await measure(Bench(client, daemon, plain, seconds))
                rows.append(row.named(name, (await client.status()).devices[0].isa))
    return rows
