"""A million jobs, while all the loads come and go, and other clients join and are killed.

The pipelines' part follows, from `pipeline_soak`.
Exits with 1 if anything grows, a completion is wrong, lost or repeated, or a target is missed.
"""

import asyncio
import contextlib
import random
import sys
import time
from collections import Counter, deque
from enum import StrEnum
from functools import partial
from typing import Annotated, Any, NamedTuple

import grpc
import numpy as np
import psutil
import typer

import evrun
from bench.cameras import rtsp
from bench.leaks import grown
from bench.loads.generator import run_together
from bench.loads.kinds import LOADS
from bench.loads.light import HEALTH, PREPARED, UNPREPARED, LightReport, run_light
from bench.loads.memory import DaemonMemory
from bench.loads.processes import in_a_process
from bench.loads.tally import NO_LIMIT, Tally, limit_in
from bench.loads.trial import daemon_faults, daemon_for_loads, light_faults
from bench.pipeline_soak.rounds import soak_pipelines
from bench.servers import Server
from evkernels.admission import Request
from evrun import ops
from evrun.daemon.memory.block import DESCRIPTORS_PER_BLOCK
from evrun.v1 import job_pb2
from evrun.v1 import session_pb2 as pb
from evrun.v1.runtime_pb2_grpc import RuntimeServiceStub
from evrun.wire.convert import encode

_ROUNDS = 10
_WARM_UP_ROUNDS = 2
_IN_FLIGHT = 128
_IMAGE = evrun.TensorSpec((32, 32, 1), "uint8")
_LEVELS = [np.full(_IMAGE.shape, level, np.uint8) for level in range(251)]
_STALL_SECONDS = 60
_LEAVING_SECONDS = 1  # the light client goes on while the daemon clears up after the loads
_SECONDS_BETWEEN_VICTIMS = 4  # starting Python is dear, and would starve the jobs

_VICTIM = """
import random, sys, time, numpy as np, evrun

def work(client):
    spec = evrun.TensorSpec((random.choice([64, 256, 720]), 640, 1), "uint8")
    tensor = client.empty(spec)
    with tensor.map() as array:
        assert not array.any(), "a new buffer held someone's pixels"
        array[...] = 255
    plan = client.prepare(evrun.ops.Histogram(), [spec])
    jobs = [plan.submit([random.choice([tensor, np.ones(spec.shape, np.uint8)])]) for _ in range(8)]
    jobs[5].cancel()
    jobs[3].result()
    large = client.empty(evrun.TensorSpec((20 << 20,), "uint8"))
    large.write(large.read())

client = None
while True:
    try:
        if not client:
            client = evrun.sync.connect(sys.argv[1], shared_memory=sys.argv[2] == "shared")
            print(flush=True)
        work(client)
    except evrun.ResourceExhausted:
        time.sleep(0.05)
"""


class Part(StrEnum):
    JOBS = "jobs"
    PIPELINES = "pipelines"


class Footprint(NamedTuple):
    daemon_bytes: int
    firmware_bytes: int
    client_bytes: int
    descriptors: int  # the daemon's and its firmware's, without those of pooled blocks


def _require_level(counts: Any, number: int) -> None:
    if not counts[number % len(_LEVELS)] == counts.sum() == _IMAGE.nbytes:
        raise AssertionError(f"job {number} has a wrong result")


async def _through_the_sdk(plan: evrun.Plan, count: int) -> None:
    numbers, flying = deque(range(count)), deque[tuple[int, evrun.Job]]()
    while numbers or flying:
        try:
            if numbers and len(flying) < _IN_FLIGHT:
                number = numbers.popleft()
                image = _LEVELS[number % len(_LEVELS)]
                flying.append((number, await plan.submit([image], timeout=_STALL_SECONDS)))
            else:
                number, job = flying.popleft()
                _require_level(np.asarray((await job)[0]), number)
        except evrun.ResourceExhausted as error:
            await _wait_for_room(str(error))
            numbers.append(number)


async def _wait_for_room(refusal: str) -> None:
    """The loads may fill the budget, and a job on arrays is then refused."""
    if limit_in(refusal) != "memory_bytes":
        raise AssertionError(f"a job failed: {refusal}")
    await asyncio.sleep(0.01)


async def _on_the_bare_stream(call: Any, count: int) -> None:
    """The SDK would hide a repeated completion."""
    request = encode(Request(ops.Histogram(), (_IMAGE,)), job_pb2.Request())
    submit = pb.Submit(request=request, inputs=[pb.Binding()], outputs=[pb.Binding()])
    unanswered: set[int] = set()
    numbers = deque(range(1, count + 1))
    while numbers or unanswered:
        message = pb.SessionRequest()
        while numbers and len(unanswered) < _IN_FLIGHT:
            unanswered.add(number := numbers.popleft())
            pixels = _LEVELS[number % len(_LEVELS)].tobytes()
            message.commands.add(id=number, submit=submit, payload=pixels, payload_size=len(pixels))
        if message.commands:
            await call.write(message)
        for reply in (await asyncio.wait_for(call.read(), _STALL_SECONDS)).replies:
            if reply.id not in unanswered:
                raise AssertionError(f"job {reply.id} was answered twice")
            unanswered.remove(reply.id)
            if reply.HasField("completed"):
                _require_level(np.frombuffer(reply.payload, np.int32), reply.id)
            else:
                await _wait_for_room(reply.error.message)
                numbers.append(reply.id)
    await call.done_writing()
    if await call.read() is not grpc.aio.EOF:
        raise AssertionError("a reply came after the last one")


async def _kill_clients(daemon: Server, until: asyncio.Future[Any], choices: random.Random) -> int:
    killed = 0
    while not until.done():
        place = choices.choice([(daemon.unix, "shared"), (daemon.tcp, "inline")])
        pipe = asyncio.subprocess.PIPE
        victim = await asyncio.create_subprocess_exec(
            sys.executable, "-c", _VICTIM, *place, stdout=pipe
        )
        try:
            assert victim.stdout
            await victim.stdout.readline()
            await asyncio.sleep(choices.uniform(0, 0.5))
            if victim.returncode is not None:
                raise AssertionError("a client failed by itself")
        finally:
            with contextlib.suppress(ProcessLookupError):
                victim.kill()
            await victim.communicate()
        killed += 1
        await asyncio.wait([until], timeout=_SECONDS_BETWEEN_VICTIMS)
    return killed


async def _footprint(client: evrun.Client, daemon: psutil.Process) -> Footprint:
    async with asyncio.timeout(_STALL_SECONDS):
        while len((status := await client.status()).sessions) > 1 or status.allocated_bytes:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    await asyncio.sleep(1.5)  # gRPC closes dead connections, and the daemon trims its heap
    status = await client.status()

    def private_bytes(process: psutil.Process) -> int:
        """Device memory is shared, and has a budget of its own."""
        memory = process.memory_info()
        return int(memory.rss - memory.shared)

    firmware = daemon.children()
    blocks = sum(pool.idle_blocks for pool in status.pools) + status.sessions[0].buffers
    return Footprint(
        private_bytes(daemon),
        sum(map(private_bytes, firmware)),
        private_bytes(psutil.Process()),
        sum(p.num_fds() for p in (daemon, *firmware)) - DESCRIPTORS_PER_BLOCK * blocks,
    )


async def _beside_the_loads(
    daemon: Server, seconds: float, work: Counter[str]
) -> tuple[LightReport, list[str]]:
    """Adds each load's answers to `work`. Returns what the light client saw, and any faults."""
    with in_a_process(partial(run_light, daemon, "ev74")) as light_report:
        await asyncio.to_thread(light_report)
        with in_a_process(partial(run_together, daemon)) as tallies_so_far:
            await asyncio.sleep(seconds)
            tallies: dict[str, Tally] = await asyncio.to_thread(tallies_so_far)
        await asyncio.sleep(_LEAVING_SECONDS)
        light: LightReport = await asyncio.to_thread(light_report)
    faults = light_faults(light, {limit for load in LOADS.values() for limit in load.fills})
    for name, tally in tallies.items():
        work[name] += (tally.work + tally.refusals).total() - tally["sessions"]
        faults += (f"{name}: {tally.examples[bad]}" for bad in (NO_LIMIT, "INTERNAL") if tally[bad])
    return light, faults


async def _soak(
    daemon: Server, memory: DaemonMemory, jobs: int, load_seconds: float
) -> tuple[list[Footprint], list[str]]:
    footprints, killed, choices, start = [], 0, random.Random(1), time.monotonic()
    each, work, faults = jobs // _ROUNDS // 2, Counter[str](), list[str]()
    print(
        "      jobs  killed  seconds  daemon MiB  firmware MiB  client MiB  descriptors"
        "  peak MiB  p99 ms: prepared  other  health ms"
    )
    async with evrun.connect(daemon.unix) as client, grpc.aio.insecure_channel(daemon.unix) as bare:
        stub = RuntimeServiceStub(bare)  # type: ignore[no-untyped-call]
        plan = await client.prepare(ops.Histogram(), [_IMAGE])
        for done in range(1, _ROUNDS + 1):
            call = stub.Session()
            await call.read()  # before the loads can take every session
            running = asyncio.gather(
                _beside_the_loads(daemon, load_seconds, work),
                _through_the_sdk(plan, each),
                _on_the_bare_stream(call, each),
            )
            killed += await _kill_clients(daemon, running, choices)
            (light, missed), *_ = await running
            faults += (f"round {done}: {fault}" for fault in missed)
            now = await _footprint(client, psutil.Process(daemon.pid))
            footprints.append(now)
            print(
                f"{2 * each * done:10} {killed:7} {time.monotonic() - start:8.0f}"
                f" {now.daemon_bytes / 2**20:11.1f} {now.firmware_bytes / 2**20:13.1f}"
                f" {now.client_bytes / 2**20:11.1f} {now.descriptors:12}"
                f" {memory.peak_bytes / 2**20:9.0f} {light.p99([PREPARED]) * 1e3:17.0f}"
                f" {light.p99(UNPREPARED) * 1e3:6.0f} {light.worst([HEALTH]) * 1e3:10.0f}",
                flush=True,
            )
        if any(device.restarts for device in (await client.status()).devices):
            raise AssertionError("the firmware was restarted")
    faults += (f"{name}: it never got in" for name in LOADS if not work[name])
    return footprints[_WARM_UP_ROUNDS:], faults


def _soak_jobs(jobs: int, load_seconds: float) -> list[str]:
    with daemon_for_loads() as daemon, (memory := DaemonMemory(daemon.pid)).watching():
        footprints, faults = asyncio.run(_soak(daemon, memory, jobs, load_seconds))
    faults += (f"{name} has grown" for name in grown([each._asdict() for each in footprints]))
    return faults + daemon_faults(daemon, memory)


def main(
    jobs: Annotated[int, typer.Option(min=1000, max=10**8)] = 1_000_000,
    load_seconds: Annotated[
        float, typer.Option(min=1, max=3600, help="How long the loads run in each round.")
    ] = 20,
    pipeline_rounds: Annotated[
        int, typer.Option(min=2, max=1000, help="In each of the three acts of the pipelines' part.")
    ] = 4,
    only: Annotated[Part | None, typer.Option(help="Run only this part.")] = None,
) -> None:
    if only is not Part.JOBS and not rtsp.MEDIAMTX:
        raise typer.BadParameter(f"{rtsp.MISSING}. Only --only jobs can do without it")
    faults = [] if only is Part.PIPELINES else _soak_jobs(jobs, load_seconds)
    try:
        faults += [] if only is Part.JOBS else soak_pipelines(pipeline_rounds)
    finally:
        for fault in faults:
            print(f"MISSED: {fault}")
    if not faults:
        print("Flat and within every target, and every result came once, correct.")
    raise typer.Exit(bool(faults))


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app()
