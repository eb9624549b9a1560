"""Times a job from submission to completion, one at a time."""

import time
from statistics import median

from evrun.qualify.report import Latency
from evrun.qualify.rig import RunJob


async def measure(run_job: RunJob, warmups: int, samples: int) -> Latency:
    for _ in range(warmups):
        await run_job()
    elapsed, timings = [], []
    cpu_before = time.process_time()
    for _ in range(samples):
        submitted = time.perf_counter()
        result = await run_job()
        elapsed.append(time.perf_counter() - submitted)
        timings.append(result.timing)
    cpu_seconds = time.process_time() - cpu_before
    queue, kernel = tuple(t.queue for t in timings), tuple(t.kernel for t in timings)
    return Latency(
        median_seconds=median(elapsed),
        median_queue_seconds=median(queue),
        median_kernel_seconds=median(kernel),
        client_cpu_seconds_per_job=cpu_seconds / samples,
        samples_seconds=tuple(elapsed),
        queue_seconds=queue,
        kernel_seconds=kernel,
    )
