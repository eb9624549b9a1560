"""Decodes one source, and hands its frames to the event loop."""

import threading
from collections.abc import Iterable
from typing import TYPE_CHECKING

from evrun.media.frame import Frame
from evrun.media.video.dropping import DropPolicy, FrameQueue
from evrun.media.video.source import Source
from evrun.media.video.source_thread import LoopEvent, SourceThread
from evrun.media.video.stats import Loss, SourceCounters, frames_in

if TYPE_CHECKING:
    from evrun.media.video.decoding.live.stream import LiveStream
    from evrun.media.video.decoding.pictures import Picture

_FILE_FRAMES = 4  # how far a file is decoded ahead
TOO_FAST = "sends more than can be decoded, so frames are skipped; lower its size or its rate"


class SourceReader(SourceThread):
    """Fills `frames` from a source. It knows nothing of what is then done with them.

    Its `error` is set before `frames` ends.
    """

    def __init__(
        self, source: Source, timeout: float, max_age: float | None = None, loops: bool = False
    ) -> None:
        super().__init__(source, timeout, max_age, loops)
        self.frames = FrameHandoff(source.name, self.policy, self.counters)
        self.thread.start()

    def stop(self) -> None:
        super().stop()
        self.frames.close()

    def _read_recording(self) -> None:
        from evrun.media.video.decoding.recordings.playback import open_recording

        with open_recording(self.source) as (total_frames, pictures):
            self.counters.total_frames = total_frames
            self._pass_on(pictures)

    def _read_connection(self, stream: "LiveStream") -> None:
        self._pass_on(stream.pictures())

    def _note_gap(self, reason: str) -> None:
        self.frames.note_gap()

    def _note_end(self) -> None:
        self.frames.end()

    def _pass_on(self, pictures: Iterable["Picture | Loss"]) -> None:
        for picture in pictures:
            if self._stopping.is_set():
                return
            self._note_running()
            if not isinstance(picture, str):
                self._warn_once(picture.warning)
            elif picture == "dropped":
                self._warn_once(TOO_FAST)
            self.frames.put(picture)


class FrameHandoff:
    """Numbers a source's frames, and hands them from its thread to the event loop."""

    def __init__(self, name: str, policy: DropPolicy, counters: SourceCounters) -> None:
        self._name = name
        self._policy = policy
        self._counters = counters
        self._has_room = threading.Condition()  # its lock guards all that follows
        self._queue = FrameQueue[Frame, None](counters, self._has_room.notify)
        self._changed = LoopEvent()
        self._is_awaited = self._has_ended = False

    def put(self, picture: "Picture | Loss") -> None:
        """A file's thread waits here for room. Once this is closed, nothing is counted."""
        with self._has_room:
            is_lost, queue = isinstance(picture, str), self._queue
            while len(queue) >= _FILE_FRAMES and not is_lost:
                self._has_room.wait()
            if self._has_ended:
                return
            if isinstance(picture, str):
                self._counters.count("sent", frames_in(picture))
                self._counters.count(picture, frames_in(picture))
                queue.is_after_gap |= picture == "failed"
                return
            self._counters.decode_seconds += picture.decode_seconds
            frame = picture.as_frame(self._counters.count("sent"), self._name)
            queue.put(frame, None, self._policy.frame_deadline(frame))
            if self._policy.drops_oldest_frame(len(queue)):
                queue.drop_oldest()
            self._wake()

    def note_gap(self) -> None:
        with self._has_room:
            self._queue.is_after_gap = True

    def end(self) -> None:
        with self._has_room:
            self._has_ended = True
            self._wake()

    def close(self) -> None:
        with self._has_room:
            self._queue.drop_all()
            self.end()

    async def take(self) -> Frame | None:
        """Waits for a frame. Returns None at the end."""
        while True:
            with self._has_room:
                if taken := self._queue.take():
                    return taken[0]
                if self._has_ended:
                    return None
                self._is_awaited = True
                self._changed.clear()
            await self._changed.wait()

    def _wake(self) -> None:
        if self._is_awaited:  # waking the loop costs a system call
            self._is_awaited = False
            self._changed.set_from_thread()
