"""What a caller waits for, against a bare gRPC echo, a plain gRPC server and OpenCV."""

import asyncio
import contextlib
import functools
import statistics
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from google.protobuf.wrappers_pb2 import BytesValue

import evrun
from bench import plain_server
from bench.comparison import kernel_timer
from bench.daemon import Server, running, running_daemon
from bench.features import SELECTIONS, noise_job
from bench.jobs import DeviceJob, HostJob
from bench.measure import Row, awaited_medians, medians
from bench.photos import FULL_HD
from bench.preproc import letterbox_case, opencv_letterbox
from bench.value_histogram import chunked_job

Work = Callable[[], Awaitable[object]]

# The sizes of a tiny job's command and reply, on device tensors and through staging.
_TINY_MESSAGES, _TINY_RUN_MESSAGES = (50, 37), (66, 37)
_PIPELINED_JOBS = 1000
_LIGHT_JOBS = 500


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
        own = times.pop("ours")
        peer = min(times, key=times.__getitem__)
        return Row(
            ours_seconds=own / jobs,
            peer=peer,
            peer_seconds=times[peer] / jobs,
            required=required,
            goal=goal,
            at_most=at_most,
        )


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
    job = await DeviceJob.prepare(bench.client, HostJob.histogram())
    return await _one_at_a_time(bench, job.run, _TINY_MESSAGES)


async def tiny_run(bench: Bench) -> Row:
    job = HostJob.histogram()
    job.check((await job.run(bench.client))[0])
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
    job = await DeviceJob.prepare(bench.client, HostJob.histogram())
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
    host = HostJob.letterbox()
    job, frame = await DeviceJob.prepare(bench.client, host), b"".join(map(bytes, host.inputs))
    async with plain_server.open_channel(bench.plain.unix) as channel:
        stream = plain_server.open_stream(channel, plain_server.LETTERBOX_STREAM)
        unary = plain_server.unary(channel, plain_server.LETTERBOX_UNARY)

        async def call_unary() -> bytes:
            reply: BytesValue = await unary(BytesValue(value=frame))
            return reply.value

        for result in (await call_unary(), await _round_trip(stream, frame)):
            _require_close(np.frombuffer(result, np.int8), host)
        peers: dict[str, Work] = {"unary": call_unary, "stream": lambda: _round_trip(stream, frame)}
        return await bench.row(job.run, peers, 4, 8)


async def frame_against_opencv(bench: Bench) -> Row:
    host = HostJob.letterbox()
    job = await DeviceJob.prepare(bench.client, host)
    peers: dict[str, Work] = {}
    for name, recipe in opencv_letterbox(letterbox_case(FULL_HD, 640), planes_first=False).items():
        _require_close(recipe(), host)

        async def call(recipe: Callable[[], object] = recipe) -> None:
            recipe()

        peers[name] = call
    return await bench.row(job.run, peers, 1, 2)


async def frame_over_tcp(bench: Bench) -> Row:
    job = HostJob.letterbox()
    frame = b"".join(map(bytes, job.inputs))
    async with (
        evrun.connect(bench.daemon.tcp, shared_memory=False) as client,
        _echo(bench.plain.tcp, job.output.nbytes) as call,
    ):
        job.check((await job.run(client))[0])
        floor: dict[str, Work] = {"echo": lambda: _round_trip(call, frame)}
        return await bench.row(lambda: job.run(client), floor, 1.5, 1.1, at_most=True)


async def light_client_beside_a_flood(bench: Bench) -> Row:
    job = await DeviceJob.prepare(bench.client, HostJob.histogram())

    async def p99() -> float:
        times = []
        for _ in range(_LIGHT_JOBS):
            start = time.perf_counter()
            await job.run()
            times.append(time.perf_counter() - start)
        return float(np.percentile(times, 99))

    pipe = asyncio.subprocess.PIPE
    command = (sys.executable, "-m", "bench.flooder", bench.daemon.unix)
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
    sides = {"large": large, "small": small}
    return _tenfold_row(await awaited_medians(sides, bench.seconds, is_long=True))


def _tenfold_row(times: dict[str, float]) -> Row:
    return Row(
        ours_seconds=times["large"],
        peer="a tenth of it",
        peer_seconds=times["small"],
        required=12,
        goal=10,
        at_most=True,
    )


async def ten_times_the_batch(bench: Bench) -> Row:
    batches = [HostJob.histogram((count, 480, 640, 1)) for count in (100, 10)]
    large, small = [await DeviceJob.prepare(bench.client, batch) for batch in batches]
    return await _tenfold(bench, large.run, small.run)


async def ten_times_the_elements(bench: Bench) -> Row:
    """Both are too large for a cache, so that neither has one to its advantage."""
    large, small = [await DeviceJob.prepare(bench.client, HostJob.quant_tess(n)) for n in (80, 8)]
    return await _tenfold(bench, large.run, small.run)


async def ten_times_the_corners(selection: str, bench: Bench) -> Row:
    """In kernel time, since a round trip would hide the smaller job."""
    jobs = {
        "large": noise_job(10, *SELECTIONS[selection]),
        "small": noise_job(1, *SELECTIONS[selection]),
    }
    timers = {name: await kernel_timer(bench.client, job) for name, job in jobs.items()}
    return _tenfold_row(await medians(timers, bench.seconds))


async def ten_times_the_jobs(bench: Bench) -> Row:
    job = await DeviceJob.prepare(bench.client, HostJob.histogram())
    return await _tenfold(bench, lambda: job.pipeline(3000), lambda: job.pipeline(300))


async def ten_times_the_sessions(bench: Bench) -> Row:
    async with contextlib.AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(evrun.connect(bench.daemon.unix)) for _ in range(60)
        ]
        jobs = [await DeviceJob.prepare(client, HostJob.histogram()) for client in clients]

        def together(count: int) -> Work:
            return lambda: asyncio.gather(*(job.pipeline(20) for job in jobs[:count]))

        return await _tenfold(bench, together(60), together(6))


async def a_thousand_chunks(bench: Bench) -> Row:
    many, one = [await chunked_job(bench.client, chunks) for chunks in (1000, 1)]
    return await bench.row(many, {"one chunk": one}, 2, 1.2, at_most=True)


def _require_close(values: Any, job: HostJob) -> None:
    error = np.abs(values.ravel().astype(int) - np.frombuffer(job.expected, np.int8)).mean()
    if not error < 2:
        raise AssertionError(f"a peer is off by {error:.2f} on average")


CASES: dict[str, Callable[[Bench], Awaitable[Row]]] = {
    "Tiny job, one at a time": tiny_job,
    "Tiny job, one at a time, run() on arrays": tiny_run,
    "Tiny jobs, pipelined": tiny_jobs_pipelined,
    "A graph of four tiny steps": graph_of_tiny_steps,
    "1080p frame, against a gRPC server with OpenCV": frame_against_a_plain_server,
    "1080p frame, against OpenCV in the caller": frame_against_opencv,
    "1080p frame over TCP, bytes inline": frame_over_tcp,
    "A light client's p99 beside a flood": light_client_beside_a_flood,
    "Ten times the batch": ten_times_the_batch,
    "Ten times the elements": ten_times_the_elements,
    **{
        f"Ten times the corners, {name}": functools.partial(ten_times_the_corners, name)
        for name in SELECTIONS
    },
    "Ten times the jobs": ten_times_the_jobs,
    "Ten times the sessions": ten_times_the_sessions,
    "ValueHistogram of 10M rows in 1000 chunks": a_thousand_chunks,
}


async def measure_service(only: str, threads: int, seconds: float) -> list[Row]:
    cases = {name: case for name, case in CASES.items() if only.lower() in name.lower()}
    if not cases:
        return []
    cv2.setNumThreads(threads)
    rows = []
    with running_daemon(threads) as daemon, running("bench.plain_server", str(threads)) as plain:
        for name, case in cases.items():
            async with evrun.connect(daemon.unix) as client:
                row = await case(Bench(client, daemon, plain, seconds))
                rows.append(row.named(name, (await client.status()).devices[0].isa))
    return rows
