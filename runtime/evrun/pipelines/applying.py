"""Runs a pipeline on single pictures."""

import asyncio
import contextlib
import dataclasses
import os
from collections import deque
from collections.abc import AsyncGenerator, Iterable, Iterator
from typing import Any

import numpy as np

from evkernels.errors import shown
from evkernels.values import coercer
from evrun.client.blocking import block
from evrun.client.client import Client
from evrun.client.shared_loop import shared_loop
from evrun.errors import InvalidRequest
from evrun.media.frame import Frame
from evrun.media.images.files import is_sendable, read_photo
from evrun.media.preprocessing.image_input import image_input
from evrun.media.video.raw_frames import raw_frame_of
from evrun.pipelines.messages import pipeline_field
from evrun.pipelines.observation import Observation, observation_in
from evrun.pipelines.pipeline import Pipeline
from evrun.v1 import pipeline_service_pb2 as pb
from evrun.v1.stream_pb2 import RawFrame

_APPLY = "/evrun.v1.PipelineService/Apply"
_LARGEST_FILE = 1 << 30  # no daemon takes more
_AHEAD = 32  # of `apply_each`; more than are in flight, so that one slow picture idles no core


async def apply(client: Client, pipeline: Pipeline | str, image: Any, draft: bool) -> Observation:
    which = pipeline_field(pipeline) | {"draft": coercer(bool)(draft, "draft")}
    async with client._pictures:  # so that a thousand calls do not read a thousand files
        if isinstance(image, str | os.PathLike):
            camera, picture = os.fsdecode(image), await asyncio.to_thread(_read, image)
        elif isinstance(image, bytes | bytearray | memoryview):
            camera, picture = "", {"image": bytes(image)}
        else:
            camera, picture = getattr(image, "source", ""), {"frame": _raw(image)}
        request = pb.ApplyRequest(**which, **picture).SerializeToString()
        del picture
        calls = (await client._reconnector.stream()).calls
        try:
            response = pb.ApplyResponse.FromString(await calls.ask(_APPLY, request))
        except InvalidRequest as error:
            if error.field == "image" and isinstance(image, str | os.PathLike):
                raise InvalidRequest("path", f"{camera!r} {error.reason}") from None
            raise
    observation = observation_in(response.observation, camera)
    if isinstance(image, Frame):
        return dataclasses.replace(observation, id=image.id, discontinuity=image.discontinuity)
    return observation


async def apply_each(
    client: Client, pipeline: Pipeline | str, images: Iterable[Any], draft: bool
) -> AsyncGenerator[Observation, None]:
    tasks = deque[asyncio.Task[Observation]]()
    try:
        for image in _each(images):
            tasks.append(await _start(client, pipeline, image, draft))
            if len(tasks) > _AHEAD:
                yield await tasks.popleft()
        while tasks:
            yield await tasks.popleft()
    finally:
        await _cancel(tasks)


def apply_each_blocking(
    client: Client, pipeline: Pipeline | str, images: Iterable[Any], draft: bool
) -> Iterator[Observation]:
    """`images` is read on the caller's thread, where it may block or call evrun."""
    tasks = deque[asyncio.Task[Observation]]()
    try:
        for image in _each(images):
            tasks.append(block(_start(client, pipeline, image, draft)))
            if len(tasks) > _AHEAD:
                yield block(tasks.popleft())
        while tasks:
            yield block(tasks.popleft())
    finally:
        shared_loop().let_go(lambda: None, lambda: _cancel(tasks))


async def _start(
    client: Client, pipeline: Pipeline | str, image: Any, draft: bool
) -> asyncio.Task[Observation]:
    return asyncio.create_task(apply(client, pipeline, image, draft))


async def _cancel(tasks: deque[asyncio.Task[Observation]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _each(images: Iterable[Any]) -> Iterator[Any]:
    if isinstance(images, str | bytes | os.PathLike) or not isinstance(images, Iterable):
        raise InvalidRequest("images", f"must be a list of pictures, got {shown(images)}")
    # A generator may fill one array again and again.
    return (each.copy() if isinstance(each, np.ndarray | bytearray) else each for each in images)


def _read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """A file of another kind is decoded here. So is one that cannot be read, to say why."""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_FILE:
            with open(path, "rb") as file:
                if is_sendable(file.peek(16)[:16]):
                    return {"image": file.read()}
    return {"frame": _raw(read_photo(path).pixels)}


def _raw(image: Any) -> RawFrame:
    source = image_input(image)
    if source.batch or source.is_on_device:
        got = "a device tensor" if source.is_on_device else f"a batch of {list(source.batch)}"
        raise InvalidRequest("image", f"must be one picture in this process, got {got}")
    if not isinstance(image, Frame):
        planes = (np.asarray(source.planes[0]),)
        kind, matrix = source.format, source.color_matrix
        image = Frame(id=0, source="", pts=None, planes=planes, format=kind, color_matrix=matrix)
    return raw_frame_of(image)
