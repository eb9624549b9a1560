"""Runs one watcher's pipeline on one camera's frames.

Each response takes a credit, and a frame is started only once it has one. So a watcher that does
not read costs nothing, and the frame that it gets next is a new one.
"""

import asyncio
import dataclasses
import math
import time
from collections import deque
from typing import Any

from evrun.errors import DeviceFault, Error, FieldError, Unavailable
from evrun.media.frame import Frame
from evrun.media.video.dropping import DropPolicy, FrameQueue, RateLimit, checked_fps
from evrun.media.video.source_thread import positive_seconds
from evrun.media.video.stats import SourceCounters
from evrun.pipelines.process.daemon import Daemon, pipeline_and_request
from evrun.pipelines.process.feed import Feed
from evrun.pipelines.process.model_stages import Moment, TrackIds
from evrun.pipelines.process.observing import Computed, Observer, as_error
from evrun.pipelines.process.results import Parts, observation_of
from evrun.v1.pipeline_service_pb2 import FollowRequest, WatchResponse
from evrun.wire.errors import wire_text
from evrun.wire.pipeline_link import Message

_SECONDS_BETWEEN_WARNINGS = 10
_MOST_RUNNING = 3  # frames; any further credit is for results on their way
_SLOW_SECONDS = 0.2
_FRAMES_THAT_THE_FEED_COUNTS = 4  # the newest; a tap that has older ones pays for its own
_MOST_FAULTS, _FAULT_SECONDS = 3, 600  # more often, its frames are likely to be the cause
_MOST_WARNINGS = 8  # in one response


class Tap:
    def __init__(self, daemon: Daemon, message: Message, feed: Feed) -> None:
        fields, (pipeline, request) = message.fields, pipeline_and_request(message)
        start = FollowRequest.FromString(request)
        has_age, has_fps = start.HasField("max_age_seconds"), start.HasField("fps")
        max_age = positive_seconds(start.max_age_seconds, "max_age_seconds") if has_age else None
        self._daemon, self._order, self._feed = daemon, message.order, feed
        self._track_ids = TrackIds(fields["last_track_id"], fields["track_id_step"])
        guest = daemon.guest(fields["tenant"], fields["is_background"])
        self._observer = Observer(guest, pipeline, self._track_ids)
        self._is_slow = self._observer.has_models  # until a frame has shown otherwise
        self._doubts_models = False
        self._result_bytes, self._frame_bytes, self._held = self._observer.result_bytes, 0, 0
        self._rate = RateLimit(checked_fps(start.fps) if has_fps else None)
        self._policy = DropPolicy(not feed.is_recording, max_age)
        self._counters = SourceCounters(self._policy.is_live)
        self._has_room, self._changed = asyncio.Event(), asyncio.Event()
        self._frames = FrameQueue[Frame, Computed](self._counters, self._has_room.set)
        self._frames.is_after_gap = fields["is_resumed"]
        self._first_id = start.first_id if feed.is_recording else 0
        self._running = deque[tuple[Frame, asyncio.Task[Parts], float]]()  # and when it started
        self._in_flight, self._credit = fields["in_flight"], fields["credit"]
        self._has_news = True  # the first response says that the pipeline was accepted
        self._warnings = deque[str](maxlen=_MOST_WARNINGS)
        self._told = {"dropped": 0, "failed": 0, "reconnects": feed.reader.counters.reconnects}
        self._last_warned, self._lost_discontinuity = -math.inf, False
        self._faults: list[float] = []  # the times of the recent ones
        self._next_id = 0
        self._started_id = self._gap_id = -1  # of its last frame, and of the camera's last gap
        self._is_finishing = False
        self._error: Error | None = None
        self._task = asyncio.create_task(self._run())

    async def offer(self, frame: Frame, computed: Computed) -> None:
        frames, self._next_id = self._frames, frame.id + 1
        if frame.discontinuity:
            self._gap_id = frame.id
        if not self._rate.admits(seconds := self._time_of(frame)):
            frames.is_after_gap |= frame.discontinuity and frame.id >= self._first_id
            return
        if frame.id < self._first_id:
            self._observer.pass_over(seconds)
            return
        while self._feed.is_recording and frames and not self._task.done():
            self._has_room.clear()
            await self._has_room.wait()
        if self._is_finishing:
            return
        if self._running and self._running[0][0].id < frame.id - _FRAMES_THAT_THE_FEED_COUNTS:
            self._frame_bytes = sum(plane.nbytes for plane in frame.planes)
        frames.put(frame, computed, self._policy.frame_deadline(frame))
        if self._policy.drops_oldest_frame(len(frames)):
            frames.drop_oldest()
        self._changed.set()

    def count_lost(self, dropped: int, failed: int) -> None:
        if self._next_id >= self._first_id:
            self._counters.count("dropped", dropped)
            self._counters.count("failed", failed)

    def tell(self, warning: str | None = None) -> None:
        if warning and self._next_id >= self._first_id:
            self._warnings.append(warning)
        self._has_news = True
        self._changed.set()

    def add_credit(self, count: int) -> None:
        self._credit += count
        self._changed.set()

    def finish(self, error: Error | None) -> None:
        """It ends once the frames that it has started, and one of a recording's, have left."""
        self._feed.remove(self)
        if not self._is_finishing:
            self._is_finishing, self._error = True, error
            if self._policy.is_live:
                self._frames.drop_all()
            self._changed.set()

    def drain(self) -> None:
        """A recording's client asks again for the frame that has not been started."""
        self.finish(error := Unavailable("the daemon is shutting down"))
        if self._frames.take():
            self._error = error  # even if it was the last
            self._changed.set()

    def close(self) -> None:
        self._feed.remove(self)
        self._task.cancel()

    def figures(self) -> dict[str, Any]:
        stats = self._counters.snapshot()
        return {
            "fps": stats.fps,
            "age_seconds": stats.age or 0,
            "done": stats.done,
            "dropped": stats.dropped,
            "failed": stats.failed,
            "stages": self._observer.figures(),
        }

    async def _run(self) -> None:
        try:
            await self._observer.find_models(self._daemon, self._order)
            await self._hold()
            self._feed.add(self)
            while await self._step():
                await self._changed.wait()
            self._daemon.end(self._order, self._error)
        except Exception as error:
            self._daemon.end(self._order, as_error(error))
        finally:
            self._feed.remove(self)
            self._frames.drop_all()
            self._has_room.set()
            while self._running:
                self._running.pop()[1].cancel()

    async def _hold(self) -> None:
        # Each result is here, in the link and in the daemon, one after another.
        need = 2 * self._in_flight * self._result_bytes + _MOST_RUNNING * self._frame_bytes
        if need > self._held:
            self._held = need
            await self._daemon.hold(self._order, need)

    async def _step(self) -> bool:
        """Does all that can be done now. False at the end."""
        self._changed.clear()
        running = self._running
        await self._hold()
        while running and (task := running[0][1]).done():
            if not task.exception() and (size := sum(map(len, task.result()))) > self._result_bytes:
                self._result_bytes = size * 5 // 4  # a preview's size was a guess
                await self._hold()
            self._send_outcome(*running.popleft())
        if self._has_news and self._credit and not running:
            self._credit -= 1
            self._send([])
        if self._doubts_models and not running:
            self._doubts_models = False
            await self._observer.find_models(self._daemon, self._order)
        # A live frame would only grow old while it waited for a slow model.
        most = (
            1 if (self._is_slow and self._policy.is_live) or self._doubts_models else _MOST_RUNNING
        )
        while self._credit and len(running) < most and (taken := self._frames.take()):
            if taken[0].id > self._started_id:
                self._credit -= 1
                self._start(*taken)
            else:  # a shared frame has overtaken it
                self._counters.count("dropped")
        if not self._is_finishing or running or self._frames:
            return True
        self._send([])  # the last counts need no credit
        return False

    def _start(self, frame: Frame, computed: Computed) -> None:
        started, slow_work = time.monotonic(), self._feed.slow_work
        if is_slow := self._is_slow and self._policy.is_live:
            frame, computed, started = self._shared(frame) or (frame, computed, started)
        self._started_id = frame.id
        moment = Moment(self._time_of(frame), frame.discontinuity)
        task = asyncio.create_task(self._observer.observe(lambda _: frame, computed, moment))
        self._running.append((frame, task, started))
        task.add_done_callback(lambda _: self._changed.set())
        if is_slow:
            slow_work[task] = frame, computed, started
            task.add_done_callback(slow_work.pop)

    def _shared(self, own: Frame) -> tuple[Frame, Computed, float] | None:
        """Another watcher's frame, which our model already has. Taking turns would halve both."""
        if own.discontinuity or self._started_id < max(self._gap_id, 0):
            return None  # only its own frames say where the gaps are
        for frame, computed, started in self._feed.slow_work.values():
            is_next = self._started_id < frame.id < self._next_id
            is_in_time = started <= self._policy.frame_deadline(frame)
            if is_next and is_in_time and self._observer.can_share(computed):
                return dataclasses.replace(frame, discontinuity=False), computed, started
        return None

    def _time_of(self, frame: Frame) -> float:
        """A camera's own clock may be wrong, as an MJPEG stream's always is."""
        return frame.arrived if self._policy.is_live or frame.pts is None else frame.pts

    def _send_outcome(self, frame: Frame, task: asyncio.Task[Parts], started: float) -> None:
        is_after_gap = frame.discontinuity or self._lost_discontinuity
        self._lost_discontinuity = False
        seconds = time.monotonic() - started
        self._is_slow = self._observer.has_models and seconds > _SLOW_SECONDS
        if not (failure := task.exception()):
            self._counters.count_done(frame)
            self._send(observation_of(frame, frame.size, is_after_gap, task.result(), seconds))
            return
        self._lost_discontinuity = is_after_gap
        self._counters.count("failed")
        self._doubts_models |= isinstance(failure, FieldError)  # a file may have been replaced
        if time.monotonic() - self._last_warned > _SECONDS_BETWEEN_WARNINGS:
            self._last_warned = time.monotonic()
            self._warnings.append(
                f"frame {frame.id} of {frame.source!r} failed: {as_error(failure)}"
            )
        self._send([])
        if isinstance(failure, DeviceFault):
            now = time.monotonic()
            self._faults = [*(at for at in self._faults if now - at < _FAULT_SECONDS), now]
            if len(self._faults) == _MOST_FAULTS:
                count = f"{_MOST_FAULTS} frames of {frame.source!r}"
                raise DeviceFault(f"a device failed on {count}, and on the last: {failure}")

    def _send(self, observation: Parts) -> None:
        camera, count = self._feed.reader.counters, self._counters.count
        totals: dict[str, Any] = {"dropped": count("dropped", 0), "failed": count("failed", 0)}
        totals["reconnects"] = camera.reconnects
        news = WatchResponse(
            state=camera.state,
            error=wire_text(self._feed.error_text),
            warnings=map(wire_text, self._warnings),
            **{name: total - self._told[name] for name, total in totals.items()},
        )
        self._told, self._has_news = totals, False
        self._warnings.clear()
        body = [news.SerializeToString(), *observation]
        self._daemon.link.send("response", self._order, body, last_track_id=self._track_ids.last)
