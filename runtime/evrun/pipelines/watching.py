"""Watches cameras: one Watch call for each, which is made again if it is lost."""

import asyncio
import contextlib
import dataclasses
import os
import secrets
from collections.abc import AsyncIterator, Iterable
from typing import Any, Self

from evrun.backoff import Backoff
from evrun.client.client import Client
from evrun.client.connection.session import Duplex
from evrun.errors import (
    ClientClosed,
    Error,
    FieldError,
    InvalidRequest,
    ResourceExhausted,
    Unavailable,
)
from evrun.media.video.dropping import DropPolicy, checked_fps
from evrun.media.video.forwarder import SourceForwarder
from evrun.media.video.merging import Lane, Merged, checked_in_flight
from evrun.media.video.pipeline import close_all, distinctly_named, require_files
from evrun.media.video.source import Source
from evrun.media.video.source_thread import positive_seconds
from evrun.media.video.stats import SourceCounters, State, log
from evrun.pipelines.messages import pipeline_field
from evrun.pipelines.observation import Observation, observation_in
from evrun.pipelines.pipeline import Pipeline
from evrun.pipelines.publishing import LONGEST_BACKOFF_SECONDS, Uplink, is_passing
from evrun.v1 import pipeline_service_pb2 as pb
from evrun.wire.identity import escaped
from evrun.wire.names import checked_name

CameraLike = str | Source | os.PathLike[str]

_WATCH = "/evrun.v1.PipelineService/Watch"
_MOST_LOSSES_IN_PLACE = 4  # of a recording's call, with no new frame between them
_LABEL = "private source"  # what the daemon calls one, as its own name may be a location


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


class _CameraLane(Lane[Observation, None]):
    """One of the daemon's cameras."""

    def __init__(
        self,
        client: Client,
        start: pb.FollowRequest,
        name: str,
        policy: DropPolicy,
        counters: SourceCounters,
    ) -> None:
        super().__init__(name, policy, counters)
        self.has_opened = asyncio.Event()  # or has failed to
        self.refusal: BaseException | None = None  # of its first call
        self._client, self._start = client, start
        self._error: BaseException | None = None
        self._taken = 0  # responses of this call that the daemon has yet to be told of
        self._from_earlier_calls = 0  # results that are still waiting
        self._has_taken = asyncio.Event()
        self._next_id = self._id_offset = 0
        self._is_open = False
        self._task = asyncio.create_task(self._keep_watching())
        self._task.add_done_callback(self._on_done)

    @property
    def has_ended(self) -> bool:
        return self._task.done() and not self.results

    @property
    def error(self) -> BaseException | None:
        return self._error

    async def first_failure(self) -> BaseException | None:
        return None  # the operator vouches for the name, so it is worth waiting for

    def cancel(self) -> list[asyncio.Task[Any]]:
        self._task.cancel()
        self.results.drop_all()
        self._drop_expired()  # to stop its timer
        return [self._task]

    def _on_room(self) -> None:
        if self._from_earlier_calls:
            self._from_earlier_calls -= 1
        else:
            self._taken += 1
        self._has_taken.set()

    def _on_done(self, task: asyncio.Task[None]) -> None:
        if error := None if task.cancelled() else task.exception():
            self._error = error
            self.counters.state, self.counters.error = State.FAILED, str(error)
            if isinstance(error, ClientClosed):
                self.fatal = error
            if not self.has_opened.is_set():
                self.refusal = error
        elif task.cancelled() and self.counters.state is not State.FAILED:
            self.counters.state = State.ENDED
        self.has_opened.set()
        self.changed.set()

    async def _keep_watching(self) -> None:
        backoff = Backoff(LONGEST_BACKOFF_SECONDS)
        while True:
            self._is_open, reached = False, self._next_id
            try:
                await self._watch_once()
                return
            except Error as error:
                # After a restart, a camera is unknown until its publisher has come back too.
                may_pass = isinstance(error, Unavailable) or not self._is_open
                may_pass |= self.policy.is_live and self._next_id > 0 and is_passing(error)
                if isinstance(error, ClientClosed) or not (may_pass and self.has_opened.is_set()):
                    raise
                self._note_loss(error, self._next_id > reached)
            if self._next_id > reached:
                backoff.reset()
            await asyncio.sleep(backoff.seconds())
            while self.results:  # or a slow caller's would pile up, call after call
                self._has_taken.clear()
                await self._has_taken.wait()

    def _note_loss(self, error: Error, had_frames: bool) -> None:
        earlier, reason = self.counters.daemon_error, escaped(str(error))
        if isinstance(error, InvalidRequest) and earlier != reason:  # waiting may not mend this
            self.counters.daemon_error = None
        self._note_daemon(reason)
        self.results.is_after_gap |= self._next_id > 0

    async def _watch_once(self) -> None:
        async with self._opened(self.name) as call:
            await self._receive(call)

    @contextlib.asynccontextmanager
    async def _opened(self, camera: str) -> AsyncIterator[Duplex]:
        request = pb.WatchRequest(start=self._start)
        request.start.camera = camera
        request.start.first_id = 0 if self.policy.is_live else self._next_id
        with (await self._client._reconnector.session()).transport.calls.open(_WATCH) as call:
            await call.write(request.SerializeToString())
            first = await call.first()
            self._is_open, self._taken, self._from_earlier_calls = True, 0, len(self.results)
            self.counters.reconnects += self.counters.daemon_error is not None
            self._note_daemon(None)
            self._on_response(pb.WatchResponse.FromString(first))
            self.has_opened.set()
            crediting = asyncio.create_task(self._give_credit(call))
            try:
                yield call
            finally:
                crediting.cancel()

    async def _give_credit(self, call: Duplex) -> None:
        while await self._has_taken.wait():
            self._has_taken.clear()
            if taken := self._taken:
                self._taken = 0
                await call.write(pb.WatchRequest(taken=taken).SerializeToString())

    async def _receive(self, call: Duplex) -> None:
        while (data := await call.read()) is not None:
            self._on_response(pb.WatchResponse.FromString(data))

    def _on_response(self, response: pb.WatchResponse) -> None:
        counters = self.counters
        counters.count("sent", response.dropped + response.failed)
        counters.count("dropped", response.dropped)
        counters.count("failed", response.failed)
        for warning in response.warnings:
            log.warning("%s", escaped(warning).replace(repr(_LABEL), repr(self.name)))
        self._note_state(response)
        if not response.HasField("observation"):
            self._on_room()
            return
        seen = observation_in(response.observation, self.name)
        self._id_offset = max(self._id_offset, self._next_id - seen.id)  # it was counted afresh
        if self._id_offset:
            seen = dataclasses.replace(seen, id=seen.id + self._id_offset)
        self._next_id = seen.id + 1
        counters.count("sent")
        self.results.put(seen, None, self.policy.result_deadline(seen.age))
        self._drop_expired()

    def _note_state(self, response: pb.WatchResponse) -> None:
        counters, error = self.counters, escaped(response.error) or None
        if response.state == State.RETRYING and error != counters.error:
            log.warning("%s; retrying", error)
        elif response.state == State.RUNNING and counters.state is State.RETRYING:
            log.info("%r is sending frames", self.name)
        if response.state in (State.CONNECTING, State.RUNNING, State.RETRYING):
            counters.state, counters.error = State(response.state), error
        counters.reconnects += response.reconnects


class _SourceLane(_CameraLane):
    """A source that this client reads, and sends for this watch alone."""

    def __init__(
        self, client: Client, start: pb.FollowRequest, source: Source, timeout: float
    ) -> None:
        self.forwarder = forwarder = SourceForwarder(source, timeout)
        policy = DropPolicy(forwarder.policy.is_live, start.max_age_seconds)
        self._timeout, self._losses = timeout, 0
        self._private = pb.PublishStart(
            name=_LABEL,
            is_private=True,
            is_recording=not policy.is_live,
            group=start.group,
        )
        self._uplink = Uplink(forwarder, self._private)
        super().__init__(client, start, source.name, policy, forwarder.counters)

    async def first_failure(self) -> BaseException | None:
        return await self.forwarder.first_failure()

    def _note_state(self, response: pb.WatchResponse) -> None:
        """The forwarder knows it better."""

    def _note_loss(self, error: Error, had_frames: bool) -> None:
        if self.policy.is_live:
            super()._note_loss(error, had_frames)
            return
        self._note_daemon(escaped(str(error)))
        if self._is_open:
            self._losses = 1 if had_frames else self._losses + 1
            if self._losses == _MOST_LOSSES_IN_PLACE:
                where = f"frame {self._next_id} of {self.name!r}"
                raise Unavailable(f"{where} was lost {self._losses} times: {error}") from None
            if not os.path.isfile(self.forwarder.source.location):
                raise Unavailable(f"{self.name!r} cannot be read again: {error}") from None
            # From its start, since only that gives the same frames and ids for every file.
            self.forwarder.stop()
            self.forwarder = SourceForwarder(self.forwarder.source, self._timeout)
            self._uplink = Uplink(self.forwarder, self._private)

    async def _watch_once(self) -> None:
        try:
            await self._send_and_receive()
        except FieldError as error:
            reason = error.reason.replace(repr(_LABEL), repr(self.name))
            raise type(error)(error.field, reason) from None
        except ResourceExhausted as error:
            raise ResourceExhausted(f"{error} (for {self.name!r})") from None
        except Unavailable as error:
            raise type(error)(str(error).replace(repr(_LABEL), repr(self.name))) from None

    async def _send_and_receive(self) -> None:
        async with (
            self._uplink.opened(self._client) as (sending, camera),
            self._opened(camera) as call,
        ):
            receiving = asyncio.create_task(self._receive(call))
            feeding = asyncio.create_task(self._uplink.send(sending))
            try:
                await asyncio.wait([receiving, feeding], return_when=asyncio.FIRST_COMPLETED)
                if not self.forwarder.error or self.forwarder.has_sent_end:
                    await receiving
            finally:
                receiving.cancel()
                feeding.cancel()
                await asyncio.gather(receiving, feeding, return_exceptions=True)
        self._error = self.forwarder.error
        if self._error:
            self.counters.state, self.counters.error = State.FAILED, str(self._error)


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
    start = pb.FollowRequest(
        **pipeline_field(pipeline),
        fps=checked_fps(fps),
        max_age_seconds=max_age,
        in_flight=checked_in_flight(in_flight),
        group=secrets.randbits(64),
    )
    lanes = [
        _SourceLane(client, start, camera, timeout)
        if isinstance(camera, Source)
        else _CameraLane(client, start, camera, DropPolicy(True, max_age), SourceCounters(True))
        for camera in named
    ]
    own = [lane for lane in lanes if isinstance(lane, _SourceLane)]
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
