"""The requests that loads share."""

import bisect
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.loads.session import LIMITS, Session, batch, part, prepare, submit, write
from evkernels.admission import Request, admit
from evkernels.contract import Operation
from evkernels.graph import GraphInput, GraphOutput, GraphRequest, GraphStep
from evkernels.ports import MAX_CHUNKS
from evrun import Rect, TensorSpec, ops
from evrun.v1 import graph_pb2, job_pb2
from evrun.v1 import session_pb2 as pb
from evrun.wire.convert import encode

MIB = 1 << 20
TINY_SIDE = 32
COUNTS_BYTES = 1024
_MOST_ROIS = 4096


def request(op: Operation, *inputs: TensorSpec, **more: Any) -> job_pb2.Request:
    return encode(Request(op, inputs, **more), job_pb2.Request())


def gray(height: int, width: int) -> TensorSpec:
    return TensorSpec((height, width, 1), "uint8")


def histogram(height: int = TINY_SIDE, width: int = TINY_SIDE) -> job_pb2.Request:
    return request(ops.Histogram(), gray(height, width))


def graph(source: TensorSpec, steps: list[GraphStep], outputs: list[str]) -> graph_pb2.Graph:
    """Its one input is "x"."""
    named = tuple(GraphOutput(f"o{at}", value) for at, value in enumerate(outputs))
    whole = GraphRequest((GraphInput("x", source),), tuple(steps), named)
    return encode(whole, graph_pb2.Graph())


def histograms(image: TensorSpec) -> graph_pb2.Graph:
    """The most steps, each with an output."""
    steps = range(LIMITS.graph_steps)
    return graph(
        image, [GraphStep(ops.Histogram(), ("x",)) for _ in steps], [f"{n}.counts" for n in steps]
    )


@functools.cache
def _chunked_sum() -> job_pb2.Request:
    ports = ("values",) * MAX_CHUNKS + ("mask",) * MAX_CHUNKS
    chunks = [TensorSpec((1,), "uint32")] * len(ports)
    return request(ops.Reduce(kind="sum"), *chunks, input_ports=ports)


def chunked_sum(first_rows: int = 1) -> job_pb2.Request:
    """The most chunks of values and of a mask. All but the first have one row."""
    message = job_pb2.Request()
    message.CopyFrom(_chunked_sum())
    message.inputs[0].shape[0] = message.inputs[MAX_CHUNKS].shape[0] = first_rows
    return message


@functools.cache
def _crops() -> job_pb2.Request:
    rois = [ops.Roi(0, 0, 0, 20, 20)] * _MOST_ROIS  # zeros are not sent, so the most ROIs fit
    op = ops.Preproc(destination=Rect(0, 0, 8, 8), source_rois=rois)
    crops = TensorSpec((50, 8, 8, 3), "uint8")
    return request(op, TensorSpec((480, 640, 3), "uint8"), outputs=(crops,))


def crops(variant: int = 0) -> job_pb2.Request:
    """The most ROIs. Its facts are large."""
    message = job_pb2.Request()
    message.CopyFrom(_crops())
    message.inputs[0].shape[1] += variant % 3000
    return message


def crops_graph(variant: int) -> graph_pb2.Graph:
    """The most steps, each with the most ROIs."""
    one, message = crops(variant), graph_pb2.Graph()
    message.inputs.add(name="x", spec=one.inputs[0])
    for _ in range(LIMITS.graph_steps):
        message.steps.add(operation=one.operation, inputs=["x"], outputs=one.outputs)
    message.outputs.add(name="crops", value="0.image")
    return message


class LongJob(NamedTuple):
    request: job_pb2.Request
    inputs: list[bytes]
    output_bytes: list[int]
    too_long: job_pb2.Request  # the next size up


def _tracking(points: int) -> tuple[Operation, list[NDArray[Any]]]:
    """Against a flat image, no point ever settles."""
    rng, shape = np.random.default_rng(0), (4096, 7, 1)
    return ops.Tracker(window_half=15, max_iterations=1000, pyramid_levels=0), [
        rng.integers(0, 256, shape, np.uint8),
        np.full(shape, 128, np.uint8),
        rng.integers(0, (7, 4096), (points, 2), np.int32),
        np.array([points], np.int32),
    ]


def _suppression(boxes: int) -> tuple[Operation, list[NDArray[Any]]]:
    """Small boxes that are all kept, so each is compared with all the others."""
    rng, size = np.random.default_rng(0), (1280, 1280)
    heads = np.full((1, 5, boxes), 4, np.float32)
    heads[0, :2], heads[0, 4] = rng.uniform(0, 1280, (2, boxes)), rng.uniform(0.3, 0.8, boxes)
    return ops.BoxDecode(
        profile="yolo_export_v1",
        num_classes=1,
        model_input_size=size,
        original_image_size=size,
        max_detections=boxes,
    ), [heads]


_LONG_JOBS: dict[str, Callable[[int], tuple[Operation, list[NDArray[Any]]]]] = {
    "ev74": _tracking,
    "a65": _suppression,
}


@functools.cache
def longest_job(target: str) -> LongJob:
    """The largest of its kind that the watchdog's limit admits."""

    def of_size(size: int) -> Request:
        op, arrays = _LONG_JOBS[target](size)
        return Request(op, tuple(TensorSpec(array.shape, array.dtype.name) for array in arrays))

    def worst_seconds(size: int) -> float:
        return admit(of_size(size)).steps[0].worst_seconds

    size = bisect.bisect(range(1 << 15), LIMITS.watchdog_seconds, 100, key=worst_seconds) - 1
    return LongJob(
        encode(of_size(size), job_pb2.Request()),
        [array.tobytes() for array in _LONG_JOBS[target](size)[1]],
        [need.size for need in admit(of_size(size)).outputs],
        encode(of_size(size + 1), job_pb2.Request()),
    )


async def long_submit(session: Session, target: str) -> pb.Command:
    """Prepares the longest job, and has a longer one refused. Its outputs share a 1 MiB buffer."""
    job = longest_job(target)
    await session.run(batch([prepare(job.too_long)]), "")
    inputs = [await session.buffer_of(data) for data in job.inputs]
    results, outputs, offset = await session.buffer(MIB), [], 0
    for size in job.output_bytes:
        outputs.append(part(results, offset, size))
        offset += size + -size % 64
    return submit(await session.plan(job.request), inputs, outputs)


async def busy_buffer(session: Session) -> tuple[pb.View, list[pb.Command]]:
    """A buffer of 1 MiB, and two commands that make any later use of it wait for a long job."""
    job = await long_submit(session, "ev74")
    whole = pb.View(buffer=job.submit.outputs[0].view.buffer, size=MIB)
    return whole, [job, write(whole)]
