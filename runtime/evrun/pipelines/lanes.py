"""Receives one camera's results over a Watch call, which is made again if it is lost."""

import asyncio
import contextlib
import dataclasses
import os
from collections import deque
from collections.abc import AsyncIterator, Iterator
from typing import Any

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
from evrun.media.video.dropping import DropPolicy
from evrun.media.video.forwarder import SourceForwarder
from evrun.media.video.merging import Lane
from evrun.media.video.source import Source
from evrun.media.video.stats import SourceCounters, State, log
from evrun.pipelines.detections import Detections
from evrun.pipelines.observation import Observation, observation_in
from evrun.pipelines.publishing import LONGEST_BACKOFF_SECONDS, Uplink, is_passing
from evrun.v1 import pipeline_service_pb2 as pb
from evrun.wire.identity import escaped

_WATCH = "/evrun.v1.PipelineService/Watch"
_MOST_LOSSES_IN_PLACE = 4  # of a recording's call, with no new frame between them
_LABEL = "private source"  # what the daemon calls one, as its own name may be a location


class CameraLane(Lane[Observation, None]):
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
        self._has_taken = asyncio.Event()
        self._next_id = self._id_offset = 0
        self._last_track_id = start.track_ids_after
        self._is_open = False
        self._is_done = False  # later than its task is, when `_on_done` has noted any error
        self._task = asyncio.create_task(self._keep_watching())
        self._task.add_done_callback(self._on_done)

    @property
    def has_ended(self) -> bool:
        return self._is_done and not self.results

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
        self._taken += 1
        self._has_taken.set()

    def _on_done(self, task: asyncio.Task[None]) -> None:
        self._is_done = True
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
        request.start.track_ids_after = self._last_track_id
        with (await self._client._reconnector.stream()).calls.open(_WATCH) as call:
            await call.write(request.SerializeToString())
            first = await call.first()
            self._is_open, self._taken = True, 0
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
        for result in seen.results.values():
            if isinstance(result, Detections) and result.track_ids is not None:
                self._last_track_id = int(result.track_ids.max(initial=self._last_track_id))
        age_at_start = seen.age - response.observation.work_seconds
        self.results.put(seen, None, self.policy.result_deadline(age_at_start))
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


class Recordings:
    """Those of one watch. If the daemon has no room for them all, they take turns."""

    def __init__(self) -> None:
        self._running = 0
        self._waiting = deque[asyncio.Event]()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            if self._waiting:
                self._waiting.popleft().set()

    @property
    def are_others_running(self) -> bool:
        return self._running > 1

    async def until_another_ends(self) -> None:
        self._waiting.append(ended := asyncio.Event())
        self._running -= 1
        try:
            await ended.wait()
        finally:
            self._running += 1


class SourceLane(CameraLane):
    """A source that this client reads, and sends for this watch alone."""

    def __init__(
        self,
        client: Client,
        start: pb.FollowRequest,
        source: Source,
        timeout: float,
        recordings: Recordings,
    ) -> None:
        self.forwarder = forwarder = SourceForwarder(source, timeout)
        policy = DropPolicy(forwarder.policy.is_live, start.max_age_seconds)
        self._timeout, self._losses, self._recordings = timeout, 0, recordings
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
            if not self._rewind():
                raise Unavailable(f"{self.name!r} cannot be read again: {error}") from None

    def _rewind(self) -> bool:
        """To its start, since only that gives the same frames and ids for every file."""
        if is_file := os.path.isfile(self.forwarder.source.location):
            self.forwarder.stop()
            self.forwarder = SourceForwarder(self.forwarder.source, self._timeout)
            self._uplink = Uplink(self.forwarder, self._private)
        return is_file

    async def _send_when_there_is_room(self) -> None:
        with self._recordings.running():
            while True:
                try:
                    return await self._send_and_receive()
                except ResourceExhausted:
                    is_unsent = not self._is_open
                    if self.results or not self._recordings.are_others_running:
                        raise
                    self.has_opened.set()
                    await self._recordings.until_another_ends()
                    if not (is_unsent or self._rewind()):
                        raise
                    self._is_open = False

    async def _watch_once(self) -> None:
        try:
            await (
                self._send_and_receive() if self.policy.is_live else self._send_when_there_is_room()
            )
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
        if self.forwarder.has_sent_end:
            await self.forwarder.take()  # which ends only once its error is known
        self._error = self.forwarder.error
        if self._error:
            self.counters.state, self.counters.error = State.FAILED, str(self._error)
