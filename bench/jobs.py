"""The catalogue's jobs, made ready to time. Each must first give its model's bytes."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

import evrun
from bench import scenes
from evkernels.catalogue import TIMED, Case, cases_of
from evrun import Tensor, TensorSpec
from reference import Array
from reference.jobs import modelled_outputs
from reference.storage import stored_bytes

_JUNK = 0x7F  # in an input's holes and unused lanes

LETTERBOX = "preproc/NV12 1080p to 640x640 INT8"
TINY = "histogram/tiny"


def timed_case(name: str) -> Case:
    (case,) = (case for case in cases_of(TIMED) if case.name == name)
    return case


@dataclass(frozen=True)
class HostJob:
    """A request with its inputs and the model's results, in this process's memory."""

    op: Any
    inputs: Sequence[Tensor]
    expected: Sequence[Tensor]

    @classmethod
    @functools.lru_cache(maxsize=4)  # a case's rows follow one another, and a model takes seconds
    def of(cls, case: Case, index: int = -1) -> Self:
        job = case.jobs[index]
        if case.scene:
            arrays = zip(getattr(scenes, case.scene)(job), job.inputs, strict=True)
            data = [stored_bytes(values, spec.layout, _JUNK, _JUNK) for values, spec in arrays]
        else:
            data = job.input_bytes()
        results = map(Tensor, job.output_specs, modelled_outputs(case.folder, job, data))
        return cls(job.op, list(map(Tensor, job.inputs, data)), list(results))

    @classmethod
    def named(cls, name: str) -> Self:
        return cls.of(timed_case(name))

    @functools.cached_property
    def arrays(self) -> list[Array]:
        """The inputs' values, contiguous whatever our layouts are. The peers get these."""
        return [np.array(tensor, order="C") for tensor in self.inputs]

    @functools.cached_property
    def outputs(self) -> list[TensorSpec]:
        return [tensor.spec for tensor in self.expected]

    @property
    def expected_arrays(self) -> list[Array]:
        return [np.asarray(tensor) for tensor in self.expected]

    def batched(self, count: int) -> Self:
        """The same job, with `count` copies of each tensor along a new first axis."""

        def repeat(tensor: Tensor) -> Tensor:
            spec = TensorSpec((count, *tensor.spec.shape), tensor.spec.dtype, tensor.spec.layout)
            return Tensor(spec, tensor.tobytes() * count)

        return type(self)(self.op, [*map(repeat, self.inputs)], [*map(repeat, self.expected)])

    async def run(self, client: evrun.Client) -> evrun.Result:
        return await client.run(self.op, *self.arrays, outputs=self.outputs)

    def require_exact(self, results: Sequence[Tensor]) -> None:
        if [one.tobytes() for one in results] != [one.tobytes() for one in self.expected]:
            raise AssertionError(f"{self.op} differs from its model")

    def require_close(self, peer: str, values: Any, tolerance: float) -> None:
        """Compares a peer's result with the first output, by their mean difference."""
        expected = self.expected_arrays[0].astype(np.float64)
        error = np.abs(np.asarray(values, np.float64).reshape(expected.shape) - expected).mean()
        if not error <= tolerance:
            raise AssertionError(f"{self.op}: {peer} is off by {error:.3f} on average")


@dataclass(frozen=True)
class DeviceJob:
    """A prepared plan with its tensors on the device."""

    plan: evrun.Plan
    inputs: list[evrun.DeviceTensor]
    outputs: list[evrun.DeviceTensor]

    @classmethod
    async def prepare(cls, client: evrun.Client, job: HostJob) -> Self:
        """It has run once, and given the right bytes."""
        inputs = [await client.empty(tensor.spec) for tensor in job.inputs]
        for on_device, tensor in zip(inputs, job.inputs, strict=True):
            await on_device.write(tensor)
        outputs = [await client.empty(spec) for spec in job.outputs]
        ready = cls(await client.prepare(job.op, inputs, outputs), inputs, outputs)
        await ready.run()
        job.require_exact([await output.read() for output in outputs])
        return ready

    async def with_new_outputs(self, client: evrun.Client) -> Self:
        return replace(self, outputs=[await client.empty(one.spec) for one in self.outputs])

    async def submit(self) -> evrun.Job:
        return await self.plan.submit(self.inputs, self.outputs)

    async def run(self) -> evrun.Result:
        return await (await self.submit())

    async def pipeline(self, count: int) -> None:
        for job in [await self.submit() for _ in range(count)]:
            await job

    async def kernel_seconds(self, count: int) -> list[float]:
        """Queued together: on a shared host, a round trip's pause is enough to lose the cache."""
        jobs = [await self.submit() for _ in range(count)]
        return [(await job).timing.kernel for job in jobs]
