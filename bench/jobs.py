"""The jobs that the service rows run."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import evrun
from bench.photos import FULL_HD
from bench.preproc import letterbox_case
from evkernels.contract import Operation
from evrun import MlaTiled, TensorSpec, ops
from tests.support.images import counts_of, noise
from tests.support.tensors import random_values
from tests.support.transforms import Transform


@dataclass(frozen=True)
class HostJob:
    op: Operation
    inputs: list[NDArray[Any]]
    output: TensorSpec
    expected: bytes

    @classmethod
    def histogram(cls, shape: tuple[int, ...] = (32, 32, 1)) -> Self:
        images = noise(shape)
        counts = counts_of(images)
        return cls(ops.Histogram(), [images], TensorSpec(counts.shape, np.int32), counts.tobytes())

    @classmethod
    def letterbox(cls) -> Self:
        case = letterbox_case(FULL_HD, 640)
        return cls(case.op, case.planes, case.output, case.expected())

    @classmethod
    def quant_tess(cls, images: int) -> Self:
        tiles = MlaTiled((32, 32, 3), "compact")
        one = Transform(
            "QuantTess", random_values((640, 640, 3), "float16"), "int8", output_layout=tiles
        )
        batch = np.repeat(one.values[None], images, axis=0)
        return cls(one.op, [batch], TensorSpec(batch.shape, "int8", tiles), one.expected() * images)

    async def run(self, client: evrun.Client) -> evrun.Result:
        return await client.run(self.op, *self.inputs, outputs=[self.output])

    def check(self, tensor: evrun.Tensor) -> None:
        if tensor.tobytes() != self.expected:
            raise AssertionError(f"{self.op} differs from its model")


@dataclass(frozen=True)
class DeviceJob:
    plan: evrun.Plan
    inputs: list[evrun.DeviceTensor]
    output: evrun.DeviceTensor

    @classmethod
    async def prepare(cls, client: evrun.Client, job: HostJob) -> Self:
        """It has run once, and given the right bytes."""
        inputs = [await client.empty(TensorSpec(array.shape, array.dtype)) for array in job.inputs]
        for tensor, array in zip(inputs, job.inputs, strict=True):
            await tensor.write(array)
        output = await client.empty(job.output)
        ready = cls(await client.prepare(job.op, inputs, [output]), inputs, output)
        await ready.run()
        job.check(await output.read())
        return ready

    async def submit(self) -> evrun.Job:
        return await self.plan.submit(self.inputs, [self.output])

    async def run(self) -> evrun.Result:
        return await (await self.submit())

    async def pipeline(self, count: int) -> None:
        for job in [await self.submit() for _ in range(count)]:
            await job
