"""A drain lasts as long as `Execute` callers need it to."""

import subprocess
import sys

import grpc
import pytest

from evrun.v1.runtime_pb2 import ExecuteResponse
from tests.deploy.load import copy_request, noise
from tests.support.waiting import eventually

_HASTY_EXIT_SECONDS = 0.4  # on a slow machine, too short a time only misses the fault


def hasty():
    """A daemon that gives its calls no grace once the drain is over."""
    code = """
from evrun import cli
from evrun.daemon import server
server._LAST_REPLY_SECONDS = 0
cli.main()
"""
    return sys.executable, "-c", code


async def require_it_outlasts_its_jobs(daemon):
    daemon.process.terminate()
    await eventually(lambda: daemon.events("draining"))
    with pytest.raises(subprocess.TimeoutExpired):
        daemon.process.wait(_HASTY_EXIT_SECONDS)


async def test_a_slow_caller_gets_its_response(start_daemon):
    daemon = start_daemon("--log-level=debug", command=hasty())
    image = noise(0, 1500)
    async with grpc.aio.insecure_channel(daemon.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        # As a stream, the response waits for us to read it.
        execute = channel.unary_stream("/evrun.v1.RuntimeService/Execute")
        call = execute(copy_request(image).SerializeToString())
        await eventually(lambda: daemon.events("job finished"))
        await require_it_outlasts_its_jobs(daemon)
        assert ExecuteResponse.FromString(await call.read()).outputs[0].data == image.tobytes()
