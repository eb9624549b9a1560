"""Watches cameras, whose results take turns."""

import contextlib
import functools
import os
import secrets
from collections.abc import AsyncIterator, Iterable
from typing import Any, Self

from evrun.client.client import Client
from evrun.errors import InvalidRequest
from evrun.media.video.dropping import DropPolicy, checked_fps
from evrun.media.video.merging import Merged, checked_in_flight
from evrun.media.video.pipeline import close_all, distinctly_named, require_files
from evrun.media.video.source import Source
from evrun.media.video.source_thread import positive_seconds
from evrun.media.video.stats import SourceCounters
from evrun.pipelines.lanes import CameraLane, Recordings, SourceLane
from evrun.pipelines.messages import pipeline_field
from evrun.pipelines.observation import Observation
from evrun.pipelines.pipeline import Pipeline
from evrun.v1 import pipeline_service_pb2 as pb
from evrun.wire.names import checked_name

CameraLike = str | Source | os.PathLike[str]


class Observations(Merged[Observation, None]):
    """An async iterator of [`Observation`][evrun.Observation]s, from `Client.watch`.

    They keep their order within a camera, and the cameras take turns. A camera's final error is
    raised only once every other camera has ended. `Unavailable` is raised at once if the client is
    closed, or if it has only sources of your own, none can be reached at first, and `wait` is
    false.
    """

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Observation:
        return (await self._next())[0]


@contextlib.asynccontextmanager
async def watch(
    client: Client,
    pipeline: Pipeline | str,
    cameras: Iterable[CameraLike] | CameraLike,
    fps: float | None,
    max_age: float | None,
    in_flight: int,
    timeout: float,
    wait: bool,
) -> AsyncIterator[Observations]:
    max_age = None if max_age is None else positive_seconds(max_age, "max_age")
    timeout, named = positive_seconds(timeout, "timeout"), _named(cameras)
    request = functools.partial(
        pb.FollowRequest,
        **pipeline_field(pipeline),
        fps=checked_fps(fps),
        max_age_seconds=max_age,
        in_flight=checked_in_flight(in_flight),
        group=secrets.randbits(64),
        track_id_step=len(named),
    )
    starts = [request(track_ids_after=after) for after in range(1 - len(named), 1)]
    recordings = Recordings()
    lanes = [
        SourceLane(client, start, camera, timeout, recordings)
        if isinstance(camera, Source)
        else CameraLane(client, start, camera, DropPolicy(True, max_age), SourceCounters(True))
        for camera, start in zip(named, starts, strict=True)
    ]
    own = [lane for lane in lanes if isinstance(lane, SourceLane)]
    results = Observations(lanes, wait)
    try:
        await require_files([lane.forwarder for lane in own], timeout)
        for lane in lanes:
            await lane.has_opened.wait()
            if lane.refusal:
                raise lane.refusal
        yield results
    finally:
        await close_all([lane.forwarder for lane in own], results._cancel())


def _named(cameras: Iterable[CameraLike] | CameraLike) -> list[str | Source]:
    """In the order given. The daemon's cameras keep their names, so a source's may get ` #2`."""
    is_one = isinstance(cameras, str | bytes) or not isinstance(cameras, Iterable)
    if not (given := list[Any]([cameras] if is_one else cameras)):  # type: ignore[arg-type]
        raise InvalidRequest("cameras", "must name at least one camera, got none")
    names = [camera for camera in given if isinstance(camera, str)]
    for place, name in enumerate(names):
        try:
            checked_name(name, "cameras")
        except InvalidRequest as error:
            advice = "to send a source of your own, wrap it in media.Source"
            raise InvalidRequest("cameras", f"{error.reason}; {advice}") from None
        if name in names[:place]:
            raise InvalidRequest("cameras", f"must all differ, got {name!r} twice")
    others = [camera for camera in given if not isinstance(camera, str)]
    sources = iter(distinctly_named(others, None, names) if others else ())
    return [camera if isinstance(camera, str) else next(sources) for camera in given]
