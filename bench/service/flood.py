"""A light client beside one that keeps the queue full."""

import asyncio
import statistics
import sys

import numpy as np

from bench.jobs import TINY, DeviceJob, HostJob
from bench.measure import Row, time_each
from bench.service.rig import Rig

_LIGHT_JOBS = 500


async def light_client(rig: Rig) -> Row:
    job = await DeviceJob.prepare(rig.client, HostJob.named(TINY))

    async def p99() -> float:
        return float(np.percentile(await time_each(job.run, _LIGHT_JOBS), 99))

    pipe = asyncio.subprocess.PIPE
    command = (sys.executable, "-m", "bench.service.flooder", rig.daemon.unix)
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
        ours=statistics.median(beside),
        peer="p99 alone + two 1080p kernels",
        theirs=statistics.median(allowed),
        required=2,
        goal=1,
        at_most=True,
    )
