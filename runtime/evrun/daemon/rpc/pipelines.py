"""The calls of evrun.v1.PipelineService. Pictures, packets and results pass through unparsed."""

import asyncio
import contextlib
import copy
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.memory.budget import Charge, CommandCharge, Use
from evrun.daemon.pipelines.camera import PublishedCamera
from evrun.daemon.pipelines.registry import Registry
from evrun.daemon.pipelines.watcher import Watcher
from evrun.daemon.rpc.call import Call, MessageLimit, Report
from evrun.daemon.rpc.execute.calls import ExecuteCalls
from evrun.daemon.rpc.grpc_server import Method
from evrun.daemon.rpc.health import PIPELINE_SERVICE
from evrun.daemon.turns import Work
from evrun.errors import DeadlineExceeded, Error, InvalidRequest, Unavailable, Unsupported
from evrun.v1 import pipeline_service_pb2 as pb
from evrun.wire.convert import require_known_fields
from evrun.wire.errors import wire_text
from evrun.wire.identity import identity_in
from evrun.wire.pipeline_link import Body
from evrun.wire.records import read_head
from evrun.wire.status import Limits

_DESCRIPTION = MessageLimit("message size", 16 << 10)  # of a pipeline, a start or a header
_NOT_RAW = "; send H.264, H.265 or MJPEG, and give a photograph to apply"
_PIECE_BYTES = 256 << 10
_READ_AHEAD_BYTES = 64 << 10
_CALL_BYTES = 32 << 10
_START_SECONDS = 10
_LONGEST_HEAD = 20
_MOST_FIELDS = 3
_LARGE_PARTS = (pb.PublishRequest.PACKET_FIELD_NUMBER, pb.PublishRequest.FRAME_FIELD_NUMBER)


class _Span(NamedTuple):
    start: int
    size: int


class PipelineCalls:
    def __init__(self, registry: Registry, execute_calls: ExecuteCalls, limits: Limits) -> None:
        self._registry, self._execute_calls, self._limits = registry, execute_calls, limits

    def methods(self, report: Report) -> dict[str, Method]:
        picture = MessageLimit("execute_message_bytes", self._limits.execute_message_bytes)
        packet = MessageLimit("packet_bytes", self._limits.packet_bytes, _NOT_RAW)
        apply = partial(self._execute_calls.serve, work=self._apply)
        methods = {
            "Apply": Method(apply, picture, is_work=True),
            "ListCameras": Method(partial(self._list_cameras, report)),
            "ListPipelines": Method(partial(self._list_pipelines, report)),
            "Watch": Method(partial(self._watch, has_credits=True), _DESCRIPTION, is_work=True),
            "Follow": Method(partial(self._watch, has_credits=False), _DESCRIPTION, is_work=True),
            "Publish": Method(self._publish, packet, is_work=True),
        }
        return {f"/{PIPELINE_SERVICE}/{name}": method for name, method in methods.items()}

    async def _list_cameras(self, report: Report, call: Call) -> None:
        await call.only_request()
        cameras: Any = [camera.figures() for camera in self._registry.listed()]
        await report(call, pb.ListCamerasResponse(cameras=cameras).SerializeToString())

    async def _list_pipelines(self, report: Report, call: Call) -> None:
        await call.only_request()
        response = pb.ListPipelinesResponse()
        for name, serialized in self._registry.pipelines.items():
            response.pipelines.add(name=name).pipeline.ParseFromString(serialized)
        await report(call, response.SerializeToString())

    async def _apply(self, call: Call, tenant: Tenant) -> None:
        if not await call.next_message():
            raise InvalidRequest("request", "is required")
        self._registry.processes.guests[tenant.id] = tenant
        with CommandCharge(tenant.account) as charge:
            await charge.add_when_room(call.size + _CALL_BYTES)
            charge.start()
            request = await _rest_of_message(call, charge)
            call.stream.stop_reading()
            pipeline = self._pipeline_of(request)
            async with self._registry.pictures.response(tenant, pipeline, request) as response:
                await call.respond(sum(map(len, response)), response)

    def _pipeline_of(self, request: list[bytes]) -> bytes:
        spans, kind = _fields(request, pb.ApplyRequest), pb.ApplyRequest
        if not spans.keys() & {kind.IMAGE_FIELD_NUMBER, kind.FRAME_FIELD_NUMBER}:
            raise InvalidRequest("image", "is required, unless there is a frame")
        if span := spans.get(kind.PIPELINE_FIELD_NUMBER):
            _DESCRIPTION._replace(name="pipeline").require(span.size)
            return _bytes_in(request, span)
        if span := spans.get(kind.PIPELINE_NAME_FIELD_NUMBER):
            _DESCRIPTION._replace(name="pipeline_name").require(span.size)
            return self._registry.pipeline(_bytes_in(request, span).decode(errors="replace"))
        raise InvalidRequest("pipeline", "is required, unless there is a pipeline_name")

    async def _watch(self, call: Call, has_credits: bool) -> None:
        with self._registry.place("watchers"):
            first = await _first_message(call)
            if not has_credits:
                start = pb.FollowRequest.FromString(first)
                call.stream.stop_reading()
            elif (request := pb.WatchRequest.FromString(first)).HasField("start"):
                start = request.start
            else:
                raise InvalidRequest("start", "must be the first request")
            require_known_fields(start)
            with (
                self._tenant(call, start.group) as tenant,
                self._registry.watcher(start, tenant) as watcher,
            ):
                works: list[Work] = [
                    partial(watcher.run, partial(_send, call, watcher, has_credits))
                ]
                if has_credits:
                    works.append(partial(_read_credits, call, watcher))
                await tenant.share.until_one_ends(works)

    async def _publish(self, call: Call) -> None:
        with self._registry.place("publishers"):
            limit, call.limit = call.limit, _DESCRIPTION
            request = pb.PublishRequest.FromString(await _first_message(call))
            if not request.HasField("start"):
                raise InvalidRequest("start", "must be the first request")
            require_known_fields(start := request.start)
            call.limit, call.stream.read_ahead = limit, _READ_AHEAD_BYTES
            with (
                self._tenant(call, start.group) as tenant,
                self._registry.published(start, tenant, call.peer.origin) as (name, camera),
            ):
                await call.send(pb.PublishResponse(camera=name).SerializeToString())
                await tenant.share.until_one_ends(
                    [partial(_read_parts, call, camera, tenant), camera.has_ended.wait]
                )
                if camera.cause:
                    raise copy.copy(camera.cause)  # whose traceback the camera does not hold

    @contextlib.contextmanager
    def _tenant(self, call: Call, group: int) -> Iterator[Tenant]:
        who, peer = identity_in(call.metadata), call.peer
        with self._registry.tenant(who, peer.label, peer.origin, group) as tenant:
            call.share = tenant.share
            try:
                yield tenant
            except Error as error:
                if not isinstance(error, Unavailable):  # that is an end, and not a refusal
                    tenant.count_refusal(wire_text(str(error)))
                raise


async def _first_message(call: Call) -> bytes:
    """A call that never says what it wants must not keep its place."""
    try:
        async with asyncio.timeout(_START_SECONDS):
            message = await call.small_message()
    except TimeoutError:
        raise DeadlineExceeded(f"the first request did not come in {_START_SECONDS} s") from None
    if message is None:
        raise InvalidRequest("request", "is required")
    return message


async def _send(call: Call, watcher: Watcher, has_credits: bool, response: Body) -> None:
    await call.share.turn()
    await call.respond(sum(map(len, response)), response)
    call.stream.carrier.flush()
    if not has_credits:
        watcher.note_taken(1)


async def _read_credits(call: Call, watcher: Watcher) -> None:
    while (message := await call.small_message()) is not None:
        watcher.note_taken(pb.WatchRequest.FromString(message).taken)
        await call.share.turn()
    await asyncio.Future()  # what it has credit for still comes


async def _read_parts(call: Call, camera: PublishedCamera, tenant: Tenant) -> None:
    # It keeps room for its largest message, so that a full budget does not end a steady stream.
    with Charge(tenant.account, Use.COMMANDS) as charge:
        while await call.next_message():
            request = await _rest_of_message(call, charge)
            if len(spans := _fields(request, pb.PublishRequest)) != 1:
                raise InvalidRequest("kind", "each request must have exactly one")
            ((number, span),) = spans.items()
            if number not in _LARGE_PARTS:
                _DESCRIPTION.require(span.size)
            await camera.put(number, request)
            await call.share.turn()
    if camera.is_recording:
        await asyncio.Future()  # its watcher has frames yet to come


async def _rest_of_message(call: Call, charge: Charge) -> list[bytes]:
    pieces, size, is_whole = list[bytes](), 0, False
    while not is_whole:
        piece = b"".join(await call.read(_PIECE_BYTES))
        pieces.append(piece)
        size, is_whole = size + len(piece), len(piece) < _PIECE_BYTES
        charge.add(max(size - charge.nbytes, 0))
        await call.share.turn()
    return pieces


def _fields(pieces: list[bytes], kind: Any) -> dict[int, _Span]:
    """Where each field of the message is. It must have few, so a long list is never parsed."""
    spans, position, end = dict[int, _Span](), 0, sum(map(len, pieces))
    while position < end:
        number, head, size = read_head(_bytes_in(pieces, _Span(position, _LONGEST_HEAD)), 0)
        if number not in kind.DESCRIPTOR.fields_by_number:
            reason = f"has a field numbered {number}, which only a newer evrun knows"
            raise Unsupported("", f"{kind.DESCRIPTOR.name} {reason}")
        if number in spans or len(spans) == _MOST_FIELDS or position + head + size > end:
            raise DecodeError
        spans[number], position = _Span(position + head, size), position + head + size
    return spans


def _bytes_in(pieces: list[bytes], span: _Span) -> bytes:
    """For a span that is no longer than a piece."""
    index, start = divmod(span.start, _PIECE_BYTES)
    first = pieces[index][start : start + span.size] if index < len(pieces) else b""
    return first + b"".join(piece[: span.size - len(first)] for piece in pieces[index + 1 :][:1])
