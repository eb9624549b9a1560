"""A drain lasts as long as `Execute` callers need it to."""

import asyncio
import subprocess
import sys

import grpc
import pytest

from evrun import Unavailable
from evrun.daemon.rpc import execute as execute_calls
from evrun.daemon.state import DaemonState, Health
from evrun.v1.runtime_pb2 import ExecuteResponse
from evrun.v1.runtime_pb2_grpc import RuntimeServiceStub
from evrun.wire.status import Limits
from tests.deploy.load import copy_request, count_noise, noise
from tests.support.waiting import eventually

_HASTY_EXIT_SECONDS = 0.4  # on a slow machine, too short a time only misses the fault


def hasty(quiet_seconds):
    """A daemon that gives its calls no grace once the drain is over."""
    code = f"""
from evrun import cli
from evrun.daemon.rpc import execute
from evrun.daemon import server
server._LAST_REPLY_SECONDS = 0
execute._QUIET_SECONDS = execute._MOST_LINGERING_SECONDS = {quiet_seconds}
cli.main()
"""
    return sys.executable, "-c", code


async def require_it_outlasts_its_jobs(daemon):
    daemon.process.terminate()
    await eventually(lambda: daemon.events("draining"))
    with pytest.raises(subprocess.TimeoutExpired):
        daemon.process.wait(_HASTY_EXIT_SECONDS)


async def test_a_slow_caller_gets_its_response(start_daemon):
    daemon = start_daemon("--log-level=debug", command=hasty(0))
    image = noise(0, 1500)
    async with grpc.aio.insecure_channel(daemon.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        # As a stream, the response waits for us to read it.
        execute = channel.unary_stream("/evrun.v1.RuntimeService/Execute")
        call = execute(copy_request(image).SerializeToString())
        await eventually(lambda: daemon.events("job finished"))
        await require_it_outlasts_its_jobs(daemon)
        assert ExecuteResponse.FromString(await call.read()).outputs[0].data == image.tobytes()


async def test_calls_that_are_on_their_way_are_refused_by_the_daemon(start_daemon):
    daemon = start_daemon(command=hasty(100))
    async with grpc.aio.insecure_channel(daemon.address) as channel:
        stub = RuntimeServiceStub(channel)
        assert await count_noise(stub, 0)
        await require_it_outlasts_its_jobs(daemon)
        with pytest.raises(grpc.aio.AioRpcError, match="is shutting down"):
            await stub.Execute(copy_request(noise(0, 8)))


async def test_a_caller_that_never_falls_quiet_does_not_hold_the_drain(monkeypatch):
    monkeypatch.setattr(execute_calls, "_QUIET_SECONDS", 1000)
    monkeypatch.setattr(execute_calls, "_MOST_LINGERING_SECONDS", 0.01)
    health = Health()
    health.start_draining()
    calls = execute_calls.ExecuteCalls(DaemonState(Limits(), health, None, None, None), 1)
    with pytest.raises(Unavailable):
        await calls.serve(None)
    await eventually(asyncio.create_task(calls.drained()).done)
