"""A client that keeps the queue full of 1080p jobs, from one line on stdin until the next."""

import asyncio
import sys
from collections import deque

import evrun
from bench.jobs import LETTERBOX, DeviceJob, HostJob

_IN_FLIGHT = 200


async def _flood(address: str) -> None:
    async with evrun.connect(address) as client:
        first = await DeviceJob.prepare(client, HostJob.named(LETTERBOX))
        # Jobs that shared an output would reach the queue one at a time.
        jobs = deque([await first.with_new_outputs(client) for _ in range(_IN_FLIGHT)])
        for job in jobs:
            await job.run()
        while await asyncio.to_thread(sys.stdin.readline):
            enough = asyncio.create_task(asyncio.to_thread(sys.stdin.readline))
            flying = deque([await job.submit() for job in jobs])
            await flying[0]
            print("flooding", flush=True)
            kernel_seconds = []
            while flying:
                kernel_seconds.append((await flying.popleft()).timing.kernel)
                if not enough.done():
                    flying.append(await jobs[0].submit())
                    jobs.rotate(-1)
            print(sorted(kernel_seconds)[len(kernel_seconds) // 2], flush=True)


if __name__ == "__main__":
    asyncio.run(_flood(sys.argv[1]))
