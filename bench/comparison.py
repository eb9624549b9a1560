"""One row of the kernel table: our job, its peers, and the checks that come before timing."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import evrun
from bench.measure import Row, Timer, medians, wall_clock
from evkernels.contract import Operation

Recipe = Callable[[], Any]  # returns its preallocated output


@dataclass(frozen=True)
class KernelJob:
    op: Operation
    inputs: Sequence[NDArray[Any] | evrun.Tensor]
    output: evrun.TensorSpec
    expected: bytes  # from the tests' models: every output's bytes, in order
    more_outputs: Sequence[evrun.TensorSpec] = ()

    def values(self) -> NDArray[np.float64]:
        """Of the first output."""
        first = evrun.Tensor(self.output, self.expected[: self.output.nbytes])
        return np.asarray(first).astype(np.float64)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    ours: KernelJob
    peers: Mapping[str, Recipe | KernelJob]  # the fastest counts
    # Of a peer's mean error: other libraries round and sample differently. None if the peer is
    # only a yardstick, or if its case has checked it in a way of its own.
    tolerance: float | None = 0
    required: float
    goal: float


async def compare(client: evrun.Client, case: str, comparison: Comparison, seconds: float) -> Row:
    timers = {"ours": await kernel_timer(client, comparison.ours)}
    for name, peer in comparison.peers.items():
        if isinstance(peer, KernelJob):
            timers[name] = await kernel_timer(client, peer)
            continue
        if comparison.tolerance is not None:
            expected = comparison.ours.values()
            error = np.abs(np.asarray(peer()).astype(np.float64).reshape(expected.shape) - expected)
            if not error.mean() <= comparison.tolerance:
                raise AssertionError(f"{case}: {name} is off by {error.mean():.3f} on average")
        timers[name] = wall_clock(peer)
    times = await medians(timers, seconds)
    ours = times.pop("ours")
    fastest = min(times, key=times.__getitem__)
    return Row(
        case=case,
        isa=(await client.status()).devices[0].isa,
        ours_seconds=ours,
        peer=fastest,
        peer_seconds=times[fastest],
        required=comparison.required,
        goal=comparison.goal,
    )


async def _upload(client: evrun.Client, data: NDArray[Any] | evrun.Tensor) -> evrun.DeviceTensor:
    spec = data.spec if isinstance(data, evrun.Tensor) else evrun.TensorSpec(data.shape, data.dtype)
    tensor = await client.empty(spec)
    await tensor.write(data)
    return tensor


async def kernel_timer(client: evrun.Client, job: KernelJob) -> Timer:
    inputs = [await _upload(client, data) for data in job.inputs]
    outputs = [await client.empty(spec) for spec in (job.output, *job.more_outputs)]
    plan = await client.prepare(job.op, inputs, outputs)

    async def timer(count: int) -> list[float]:
        """Queued together: on a shared host, a round trip's pause is enough to lose the cache."""
        jobs = [await plan.submit(inputs, outputs) for _ in range(count)]
        return [(await job).timing.kernel for job in jobs]

    await timer(1)
    if b"".join([(await output.read()).tobytes() for output in outputs]) != job.expected:
        raise AssertionError(f"{job.op} differs from its model")
    return timer
