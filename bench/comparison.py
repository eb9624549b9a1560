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
    expected: bytes  # from the tests' models

    def values(self) -> NDArray[np.float64]:
        return np.asarray(evrun.Tensor(self.output, self.expected)).astype(np.float64)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    ours: KernelJob
    peers: Mapping[str, Recipe | KernelJob]  # the fastest counts
    # Of a peer's mean error: other libraries round and sample differently. None if the peer is
    # only a yardstick, and computes something else.
    tolerance: float | None = 0
    required: float
    goal: float


def compare(client: evrun.sync.Client, case: str, comparison: Comparison, seconds: float) -> Row:
    timers = {"ours": kernel_timer(client, comparison.ours)}
    for name, peer in comparison.peers.items():
        if isinstance(peer, KernelJob):
            timers[name] = kernel_timer(client, peer)
            continue
        if comparison.tolerance is not None:
            expected = comparison.ours.values()
            error = np.abs(np.asarray(peer()).astype(np.float64).reshape(expected.shape) - expected)
            if not error.mean() <= comparison.tolerance:
                raise AssertionError(f"{case}: {name} is off by {error.mean():.3f} on average")
        timers[name] = wall_clock(peer)
    times = medians(timers, seconds)
    ours = times.pop("ours")
    fastest = min(times, key=times.__getitem__)
    return Row(
        case=case,
        isa=client.status().devices[0].isa,
        ours_seconds=ours,
        peer=fastest,
        peer_seconds=times[fastest],
        required=comparison.required,
        goal=comparison.goal,
    )


def _upload(
    client: evrun.sync.Client, data: NDArray[Any] | evrun.Tensor
) -> evrun.sync.DeviceTensor:
    spec = data.spec if isinstance(data, evrun.Tensor) else evrun.TensorSpec(data.shape, data.dtype)
    tensor = client.empty(spec)
    tensor.write(data)
    return tensor


def kernel_timer(client: evrun.sync.Client, job: KernelJob) -> Timer:
    inputs = [_upload(client, data) for data in job.inputs]
    output = client.empty(job.output)
    plan = client.prepare(job.op, inputs, [output])

    def timer() -> float:
        return plan.submit(inputs, [output]).result().timing.kernel

    timer()
    if output.read().tobytes() != job.expected:
        raise AssertionError(f"{job.op} differs from its model")
    return timer
