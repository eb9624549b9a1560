"""Small jobs whose results tell which pixels they saw."""

import numpy as np

from evrun import TensorSpec, ops

IMAGE, COUNTS = TensorSpec((32, 32, 1), "uint8"), TensorSpec((256,), "int32")
PAGE = 4096


def flat(level):
    return np.full(IMAGE.shape, level, np.uint8)


def level_counted(counts):
    counts = np.asarray(counts)
    assert counts.max() == counts.sum() == 1024
    return counts.argmax()


class HistogramJobs:
    uses_a_model = False

    def __init__(self, client, plan, op=None):
        self.client, self.op, self.plan = client, op, plan

    @classmethod
    async def prepare(cls, client):
        op = ops.Infer(model=await client.model("counts")) if cls.uses_a_model else ops.Histogram()
        jobs = cls(client, await client.prepare(op, [IMAGE]), op)
        await (await jobs.plan.submit([flat(0)]))  # from here on, the firmware can be found
        return jobs

    async def ports(self, level):
        """A device image of one gray level, and somewhere to count it."""
        image, counts = await self.client.empty(IMAGE), await self.client.empty(COUNTS)
        await image.write(flat(level))
        return image, counts

    async def submit(self, image, counts, **options):
        return await self.plan.submit([image], [counts], **options)

    async def heard(self):
        """Returns once the daemon has handled every earlier command."""
        await (await self.client.alloc(0)).free()
