"""A million jobs, while other clients join and are killed. Exits with 1 if anything grows, or if a
completion is wrong, lost or repeated."""

import asyncio
import contextlib
import random
import sys
import time
from collections import deque
from typing import Annotated, Any, NamedTuple

import grpc
import numpy as np
import psutil
import typer

import evrun
from bench.servers import Server, running_daemon
from evkernels.admission import Request
from evrun import ops
from evrun.daemon.memory.block import DESCRIPTORS_PER_BLOCK
from evrun.v1 import job_pb2
from evrun.v1 import session_pb2 as pb
from evrun.v1.runtime_pb2_grpc import RuntimeServiceStub
from evrun.wire.convert import encode

_ROUNDS = 10
_WARM_UP_ROUNDS = 2
_ALLOWED_GROWTH_BYTES = 4 << 20
_IN_FLIGHT = 128
_IMAGE = evrun.TensorSpec((32, 32, 1), "uint8")
_LEVELS = [np.full(_IMAGE.shape, level, np.uint8) for level in range(251)]
_STALL_SECONDS = 60
_SECONDS_BETWEEN_VICTIMS = 4  # starting Python is dear, and would starve the jobs

_VICTIM = """
import random, sys, numpy as np, evrun
client = evrun.sync.connect(sys.argv[1], shared_memory=sys.argv[2] == "shared")
print(flush=True)
while True:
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
"""


class Footprint(NamedTuple):
    daemon_bytes: int
    firmware_bytes: int
    client_bytes: int
    descriptors: int  # the daemon's and its firmware's, without those of pooled blocks


def _require_level(counts: Any, number: int) -> None:
    if not counts[number % len(_LEVELS)] == counts.sum() == _IMAGE.nbytes:
        raise AssertionError(f"job {number} has a wrong result")


async def _through_the_sdk(client: evrun.Client, count: int) -> None:
    plan = await client.prepare(ops.Histogram(), [_IMAGE])
    flying: deque[evrun.Job] = deque()
    for number in range(count + _IN_FLIGHT):
        if number < count:
            flying.append(
                await plan.submit([_LEVELS[number % len(_LEVELS)]], timeout=_STALL_SECONDS)
            )
        if number >= _IN_FLIGHT:
            _require_level(np.asarray((await flying.popleft())[0]), number - _IN_FLIGHT)


async def _on_the_bare_stream(stub: Any, count: int) -> None:
    """The SDK would hide a repeated completion."""
    call = stub.Session()
    await call.read()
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
            if reply.id not in unanswered or not reply.HasField("completed"):
                raise AssertionError(f"job {reply.id} was answered twice, or failed: {reply.error}")
            unanswered.remove(reply.id)
            _require_level(np.frombuffer(reply.payload, np.int32), reply.id)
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


async def _soak(daemon: Server, jobs: int) -> list[Footprint]:
    footprints, killed, choices, start = [], 0, random.Random(1), time.monotonic()
    each = jobs // _ROUNDS // 2
    print("      jobs  killed  seconds  daemon MiB  firmware MiB  client MiB  descriptors")
    async with evrun.connect(daemon.unix) as client, grpc.aio.insecure_channel(daemon.unix) as bare:
        stub = RuntimeServiceStub(bare)  # type: ignore[no-untyped-call]
        for done in range(1, _ROUNDS + 1):
            load = asyncio.gather(_through_the_sdk(client, each), _on_the_bare_stream(stub, each))
            killed += await _kill_clients(daemon, load, choices)
            await load
            now = await _footprint(client, psutil.Process(daemon.pid))
            footprints.append(now)
            print(
                f"{2 * each * done:10} {killed:7} {time.monotonic() - start:8.0f}"
                f" {now.daemon_bytes / 2**20:11.1f} {now.firmware_bytes / 2**20:13.1f}"
                f" {now.client_bytes / 2**20:11.1f} {now.descriptors:12}",
                flush=True,
            )
        if any(device.restarts for device in (await client.status()).devices):
            raise AssertionError("the firmware was restarted")
    return footprints[_WARM_UP_ROUNDS:]


def main(jobs: Annotated[int, typer.Option(min=1000, max=10**8)] = 1_000_000) -> None:
    with running_daemon(workers=1) as daemon:
        footprints = asyncio.run(_soak(daemon, jobs))
    half = len(footprints) // 2
    grown = []
    for name, values in zip(Footprint._fields, zip(*footprints, strict=True), strict=True):
        # Single readings jump, but a leak lifts them all.
        if min(values[half:]) > max(values[:half]) + (
            _ALLOWED_GROWTH_BYTES if "bytes" in name else 0
        ):
            grown.append(name)
    print(
        f"GROWN: {', '.join(grown)}" if grown else "Flat, and every completion came once, correct."
    )
    raise typer.Exit(bool(grown))


if __name__ == "__main__":
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.command()(main)
    app()
