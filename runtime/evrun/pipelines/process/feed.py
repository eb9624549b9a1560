"""Decodes one camera, and offers each frame to all who watch it."""

import asyncio
import logging
from collections import deque
from typing import Any, Protocol

from evrun.errors import Error, InvalidRequest, ResourceExhausted
from evrun.media.frame import Frame
from evrun.media.geometry import Size
from evrun.media.video.reader import SourceReader
from evrun.media.video.receiver import MOST_QUEUED_BYTES, LiveReader, RecordingReader
from evrun.media.video.source import Source, is_live
from evrun.media.video.source_thread import describe
from evrun.media.video.url import without_hosts
from evrun.pipelines.process.daemon import Daemon
from evrun.pipelines.process.observing import Computed, RecentMean, as_error
from evrun.wire.pipeline_link import PART_WEIGHT, RECORDING_WINDOW

_STALL_SECONDS = 5
# The frames that a decoder refers to or holds back, and those that wait or are in a pipeline.
_LIVE_FRAMES, _RECORDING_FRAMES = 12, 32
_WARNINGS_KEPT = 8


class Listener(Protocol):
    async def offer(self, frame: Frame, computed: Computed) -> None:
        """Only a recording's listener waits."""

    def count_lost(self, dropped: int, failed: int) -> None: ...

    def tell(self, warning: str | None = None) -> None:
        """The camera's state may have changed."""

    def finish(self, error: Error | None) -> None: ...


class Feed:
    def __init__(
        self,
        daemon: Daemon,
        order: int,
        name: str,
        is_recording: bool,
        source: dict[str, Any] | None,
    ) -> None:
        """With a `source`, it is the operator's camera. Otherwise a publisher sends it."""
        self.is_recording = is_recording
        # The frames that slow models have, by their tasks, and when each was started.
        self.slow_work: dict[object, tuple[Frame, Computed, float]] = {}
        self._early_warnings = deque[str](maxlen=_WARNINGS_KEPT)  # before its first listener
        self._daemon, self._order = daemon, order
        self._listeners: list[Listener] = []
        self._is_configured = source is not None
        self._has_ended = False
        self._error: Error | None = None
        self._size, self._held = (0, 0), 0
        self._next_id = self._failed = self._taken_bytes = 0
        self._decoding, self._decoded_seconds = RecentMean(), 0.0
        self._loop = asyncio.get_running_loop()
        self.reader: SourceReader
        if source is not None:
            try:
                camera = Source(name=name, **source)
            except InvalidRequest as error:  # a file that it names has changed
                self.note(logging.ERROR, str(error))
                reason = f"{name!r} cannot be opened; see the daemon's log"
                raise InvalidRequest("cameras", reason) from None
            self.reader = SourceReader(camera, _STALL_SECONDS, loops=not is_live(camera))
        elif is_recording:
            self.reader = RecordingReader(name, daemon.most_pixels, self._on_header, self._on_taken)
        else:
            self.reader = LiveReader(name, daemon.most_pixels, self._on_header)
        self._has_listener = asyncio.Event()
        self._tasks = [asyncio.create_task(work) for work in (self._run(), self._tell_states())]

    @property
    def error_text(self) -> str:
        return self._without_places(self.reader.counters.error or "")

    def add(self, listener: Listener) -> None:
        if self._has_ended:
            listener.finish(self._error)
        else:
            self._listeners.append(listener)
            self._has_listener.set()
            while self._early_warnings:
                listener.tell(self._early_warnings.popleft())

    def remove(self, listener: Listener) -> None:
        if listener in self._listeners:
            self._listeners.remove(listener)

    def put(self, request: bytes) -> None:
        assert isinstance(self.reader, LiveReader | RecordingReader)
        if not self._has_ended:
            self.reader.put(request)

    def note(self, level: int, text: str) -> None:
        """The operator's cameras are for the daemon's log, and the others for their watchers."""
        if self._is_configured:
            self._daemon.link.send("log", self._order, is_warning=level > logging.INFO, text=text)
        elif level > logging.INFO:
            if not self._has_listener.is_set():
                self._early_warnings.append(text)
            for listener in self._listeners:
                listener.tell(text)

    def close(self, error: Error) -> None:
        for task in self._tasks:
            task.cancel()
        self._end(error)

    def figures(self) -> dict[str, Any]:
        stats = self.reader.counters.snapshot()
        return {
            "state": stats.state,
            "error": self.error_text,
            "width": self._size[0],
            "height": self._size[1],
            "fps": stats.fps,
            "age_seconds": stats.age or 0,
            "done": stats.done,
            "dropped": stats.dropped,
            "failed": stats.failed,
            "reconnects": stats.reconnects,
            "decode_seconds": self._decoding.take(),
        }

    async def _run(self) -> None:
        reader = self.reader
        try:
            await self._has_listener.wait()
            while frame := await reader.frames.take():
                await self._spread(frame)
            self._count_lost_before(reader.counters.count("sent", 0))
            failure = reader.error
        except Exception as raised:
            failure = raised
        error = as_error(failure) if failure else None
        if error and self._is_configured:
            self.note(logging.ERROR, str(error))
            if not isinstance(error, ResourceExhausted):
                error = InvalidRequest("cameras", self._without_places(describe(error)))
        self._end(error)
        if error and not self.is_recording:  # a recording's watcher has yet to take its last frames
            self._daemon.end(self._order, error)

    async def _spread(self, frame: Frame) -> None:
        counters = self.reader.counters
        if frame.size != self._size:
            self._size = frame.size
            self._held = self._need(sum(plane.nbytes for plane in frame.planes))
            await self._daemon.hold(self._order, self._held)
        counters.count_done(frame)
        self._decoding.add(counters.decode_seconds - self._decoded_seconds)
        self._decoded_seconds = counters.decode_seconds
        self._count_lost_before(frame.id)
        self._next_id += 1
        computed = Computed()
        for listener in list(self._listeners):
            await listener.offer(frame, computed)

    def _count_lost_before(self, frame_id: int) -> None:
        if lost := frame_id - self._next_id:
            failed = min(lost, self.reader.counters.count("failed", 0) - self._failed)
            self._next_id, self._failed = frame_id, self._failed + failed
            for listener in self._listeners:
                listener.count_lost(lost - failed, failed)

    async def _tell_states(self) -> None:
        while await self.reader.state_changed.wait():
            self.reader.state_changed.clear()
            for listener in self._listeners:
                listener.tell()

    def _end(self, error: Error | None) -> None:
        self.reader.stop()
        if not self._has_ended:
            self._has_ended, self._error = True, error
            while self._listeners:
                self._listeners.pop().finish(error)

    def _need(self, frame_bytes: int) -> int:
        frames = _RECORDING_FRAMES if self.is_recording else _LIVE_FRAMES
        return frames * frame_bytes + MOST_QUEUED_BYTES

    def _on_header(self, size: Size) -> None:
        if (need := self._need(size[0] * size[1] * 3 // 2)) > self._held:
            self._size, self._held = (0, 0), need  # so that the next frame corrects it
            self._daemon.hold_from_thread(self._order, need)

    def _on_taken(self, nbytes: int) -> None:
        self._taken_bytes += nbytes + PART_WEIGHT
        if self._taken_bytes >= RECORDING_WINDOW // 4:
            self._loop.call_soon_threadsafe(self._give_room, self._taken_bytes)
            self._taken_bytes = 0

    def _give_room(self, nbytes: int) -> None:
        self._daemon.link.send("room", self._order, nbytes=nbytes)

    def _without_places(self, text: str) -> str:
        return without_hosts(text, self.reader.source.location) if self._is_configured else text
