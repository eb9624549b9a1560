"""Asks the daemon for what the page shows. It opens no session, so a full daemon answers too."""

import asyncio
import dataclasses
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from evrun.client.connection.grpc_credentials import Credentials
from evrun.client.connection.grpc_transport import GrpcTransport, Route
from evrun.errors import Error, Unavailable
from evrun.pipelines.messages import decode_pipeline, encode_pipeline
from evrun.pipelines.observation import observation_in
from evrun.pipelines.pipeline import Pipeline
from evrun.v1 import pipeline_service_pb2 as pb
from evrun.web.pictures import PHOTOGRAPH, View, drawn_stages, message_of, picture_message
from evrun.wire.errors import blames_budget
from evrun.wire.identity import Identity
from evrun.wire.names import unknown_name

_SERVICE = "/evrun.v1.PipelineService/"
_STATUS_SECONDS = 1
_MOST_ROWS = 100  # of clients, and of watchers


class Daemon:
    def __init__(self, address: str, most_photograph_bytes: int) -> None:
        credentials = Credentials(Identity("live page", "background"))
        self._transport = GrpcTransport("the daemon", credentials, Route(address))
        self._calls = self._transport.calls
        self._most_photograph_bytes = most_photograph_bytes

    async def statuses(self) -> AsyncGenerator[bytes, None]:
        while True:
            status, pipelines = await self._transport.status(), await self._named_pipelines()
            clients = sorted(status.clients, key=lambda client: -client.device_share)[:_MOST_ROWS]
            shown = dataclasses.replace(
                status,
                clients=tuple(sorted(clients, key=lambda client: (client.name, client.id))),
                # A private camera's error is its client's text, and may say where that camera is.
                cameras=tuple(
                    dataclasses.replace(camera, error="") if camera.kind == "private" else camera
                    for camera in status.cameras
                ),
                watchers=status.watchers[:_MOST_ROWS],
                sessions=(),
                pools=(),
            )
            counts = {
                name: len(getattr(status, name)) for name in ("clients", "watchers", "sessions")
            }
            yield message_of(
                dataclasses.asdict(shown)
                | {
                    "counts": counts,
                    "pipelines": [_summary(*named) for named in pipelines.items()],
                    "most_photograph_bytes": self._most_photograph_bytes,
                }
            )
            await asyncio.sleep(_STATUS_SECONDS)

    async def watch(self, view: View, is_retry: bool) -> AsyncGenerator[bytes, None]:
        """The daemon starts on a frame only when the next message is asked for."""
        await self._require_camera(view.camera, is_retry)
        pipeline = view.pipeline_with(await self._named(view.pipeline))
        start = pb.FollowRequest(
            pipeline=encode_pipeline(pipeline), camera=view.camera, fps=view.fps, in_flight=1
        )
        with self._calls.open(_SERVICE + "Watch") as call:
            await call.write(pb.WatchRequest(start=start).SerializeToString())
            while (data := await call.read()) is not None:
                response = pb.WatchResponse.FromString(data)
                if response.HasField("observation"):
                    yield picture_message(pipeline, observation_in(response.observation, ""))
                elif response.failed and response.warnings:
                    yield message_of({"problem": response.warnings[-1]})
                await call.write(pb.WatchRequest(taken=1).SerializeToString())

    async def apply(self, pipeline_name: str, read: Callable[[], Awaitable[bytes]]) -> bytes:
        """It reads the photograph itself, so that only the request keeps a copy."""
        pipeline = PHOTOGRAPH.pipeline_with(await self._named(pipeline_name))
        encoded = encode_pipeline(pipeline)
        request = pb.ApplyRequest(pipeline=encoded, image=await read()).SerializeToString()
        response = pb.ApplyResponse.FromString(await self._calls.ask(_SERVICE + "Apply", request))
        return picture_message(pipeline, observation_in(response.observation, ""))

    async def _require_camera(self, name: str, is_retry: bool) -> None:
        """Only the user tries a failed camera again, as wrong passwords can lock its account."""
        listed = await self._calls.ask(_SERVICE + "ListCameras", b"")
        cameras = {each.name: each for each in pb.ListCamerasResponse.FromString(listed).cameras}
        if not (camera := cameras.get(name)):
            raise Unavailable(f"the daemon has no camera {name!r} now")
        if camera.state == "failed" and not (is_retry or blames_budget(camera.error)):
            raise Error(camera.error)

    async def _named(self, name: str) -> Pipeline | None:
        if not name:
            return None
        if name not in (pipelines := await self._named_pipelines()):
            raise unknown_name("pipeline", name, "pipeline", list(pipelines))
        return decode_pipeline(pipelines[name])

    async def _named_pipelines(self) -> dict[str, bytes]:
        reply = await self._calls.ask(_SERVICE + "ListPipelines", b"")
        listed = pb.ListPipelinesResponse.FromString(reply).pipelines
        return {each.name: each.pipeline.SerializeToString() for each in listed}


def _summary(name: str, serialized: bytes) -> dict[str, Any]:
    """A page opens its view again when the revision changes."""
    is_drawn = bool(drawn_stages(decode_pipeline(serialized)))
    return {"name": name, "revision": zlib.crc32(serialized), "is_drawn": is_drawn}
