"""Execute calls whose answers tell which request they belong to."""

import asyncio
import contextlib
import itertools

import grpc
import numpy as np
from google.protobuf import json_format

from evrun.v1.runtime_pb2 import ExecuteRequest
from tests.deploy.fleet import AUTHORIZATION
from tests.support.waiting import eventually

_PAUSE_SECONDS = 0.002  # bounds the load; nothing depends on it


def gray(height, width):
    return {"shape": [height, width, 1], "dtype": "D_TYPE_UINT8"}


def request_for(operation, image, **more):
    request = {"operation": operation, "inputs": [gray(*image.shape)], **more}
    message = json_format.ParseDict({"request": request}, ExecuteRequest())
    message.inputs.append(image.tobytes())
    return message


def noise(seed, side):
    return np.random.default_rng(seed).integers(0, 256, (side, side), np.uint8)


def copy_request(image):
    height, width = image.shape
    formats = {"input_format": "INPUT_FORMAT_GRAY", "output_format": "OUTPUT_FORMAT_GRAY"}
    copy = {"destination": {"width": width, "height": height}, **formats}
    return request_for({"preproc": copy}, image, outputs=[gray(height, width)])


async def count_noise(stub, seed):
    """False if the call failed with UNAVAILABLE. Any other failure, or a wrong byte, raises."""
    image = noise(seed, 64)
    try:
        response = await stub.Execute(request_for({"histogram": {}}, image), metadata=AUTHORIZATION)
    except grpc.aio.AioRpcError as error:
        if error.code() is grpc.StatusCode.UNAVAILABLE:
            return False
        raise
    counts = np.bincount(image.ravel(), minlength=256)
    assert response.outputs[0].data == counts.astype("<i4").tobytes()
    return True


class Load:
    callers = 3  # fewer than a daemon serves at a time, so none waits unaccepted

    def __init__(self, stub):
        self.outcomes = []
        self._stub = stub
        self._seeds = itertools.count()
        self._is_over = False
        self._calls = set()

    @contextlib.asynccontextmanager
    async def running(self):
        async with asyncio.TaskGroup() as callers:
            for _ in range(self.callers):
                callers.create_task(self._call())
            yield self
            self._is_over = True

    def in_flight(self):
        return list(self._calls)

    async def succeeds_in_a_row(self, count):
        start = len(self.outcomes)
        await eventually(
            lambda: self.outcomes[start:][-count:] == [True] * count, f"{count} successes in a row"
        )

    async def _call(self):
        while not self._is_over:
            self._calls.add(call := asyncio.create_task(count_noise(self._stub, next(self._seeds))))
            self.outcomes.append(await call)
            self._calls.remove(call)
            await asyncio.sleep(_PAUSE_SECONDS)
