"""Reads one source on a thread of its own, and reconnects to it if it is live."""

import asyncio
import contextlib
import functools
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from evkernels.values import coercer
from evrun.backoff import Backoff
from evrun.errors import (
    DeadlineExceeded,
    Error,
    InvalidRequest,
    Unauthenticated,
    Unavailable,
    Unsupported,
)
from evrun.media.frame import Frame
from evrun.media.video.mailbox import Mailbox
from evrun.media.video.network.remote import Remote, Replayed
from evrun.media.video.source import Source, is_live, is_url
from evrun.media.video.stats import State, Tally, log

if TYPE_CHECKING:
    from evrun.media.video.decoding.reader import Reader

_LONGEST_BACKOFF_SECONDS = 5
_STEADY_SECONDS = 10  # a connection that lasts this long earns a quick retry
_CLOSE_SECONDS = 0.25
_LONGEST_SECONDS = 86_400
_TOO_FAST = "sends more than can be decoded, so frames are skipped; lower its size or its rate"


class Feed:
    """Its owner reports a failed first attempt, since it may want to raise that instead."""

    def __init__(self, source: Source, timeout: float, max_age: float | None = None) -> None:
        self._loop = asyncio.get_running_loop()
        self.source = source
        self.tally = Tally(is_live(source))
        self.frames = Mailbox(self.tally, is_live(source))
        self.error: BaseException | None = None  # what ended it, once `frames` has ended
        self.max_age = max_age if is_live(source) else None
        self._timeout = timeout
        self._remote = Remote(source, timeout) if is_url(str(source.location)) else None
        self._reader: Reader | None = None
        self._first_attempt: asyncio.Future[BaseException | None] = self._loop.create_future()
        self._finished: asyncio.Future[BaseException | None] = self._loop.create_future()
        self._stopping = threading.Event()
        self._has_opened = False
        self._is_after_gap = False
        self._said: set[str] = set()
        # A daemon thread, because nothing can interrupt a name lookup or a hung disk.
        name = f"evrun {source.name}"
        threading.Thread(target=self._run, name=name, daemon=True).start()

    async def first_failure(self) -> BaseException | None:
        """Waits for the first attempt. A camera that accepts and then stalls has not failed."""
        return await asyncio.shield(self._first_attempt)

    async def close(self) -> None:
        self._stopping.set()
        self.frames.close()
        if reader := self._reader:
            reader.interrupt()
        await asyncio.wait([self._finished], timeout=_CLOSE_SECONDS)
        if self._remote:
            self._remote.login.close()
        if self.tally.state is not State.FAILED:
            self.tally.state = State.ENDED

    def _run(self) -> None:
        try:
            self._new_reader = _readers_of(self.source, self._timeout, self.max_age, self._remote)
            if is_live(self.source):
                self._read_for_ever()
            else:
                self._read()
        except BaseException as error:
            self.error = error
            self.tally.state, self.tally.error = State.FAILED, describe(error)
        finally:
            self._resolve(self._first_attempt, self.error)
            self.frames.end()
            self._resolve(self._finished, None)

    def _read_for_ever(self) -> None:
        backoff = Backoff(_LONGEST_BACKOFF_SECONDS)
        while True:
            started = time.monotonic()
            try:
                return self._read()
            except Error as error:
                if self._is_final(error):
                    raise
                if self.tally.state is State.RUNNING and (
                    time.monotonic() - started > _STEADY_SECONDS
                ):
                    backoff.reset()
                self._report(error)
            if not self._pause(backoff.seconds()):
                return None

    def _is_final(self, error: Error) -> bool:
        """Retrying a mistake cannot help. But a camera that comes late may refuse as it starts."""
        if isinstance(error, Unauthenticated):
            return self.tally.state is State.CONNECTING
        is_passing = self._has_opened or isinstance(error, Unavailable | DeadlineExceeded)
        return isinstance(error, Replayed) or not is_passing

    def _pause(self, seconds: float) -> bool:
        """Also for as long as the password must rest. False if the feed is closed meanwhile."""
        while not self._stopping.wait(seconds):
            if not (seconds := min(self._seconds_held(), 1)):  # another source may end it early
                return True
        return False

    def _seconds_held(self) -> float:
        return self._remote.login.seconds_held if self._remote else 0

    def _report(self, error: Error) -> None:
        if self._stopping.is_set():
            return
        is_owners = self.tally.state is State.CONNECTING and isinstance(error, Unavailable)
        if self._remote:
            self._remote.login.is_first_attempt = False
        if (held := self._seconds_held()) and isinstance(error, Unauthenticated):
            log.warning("%s; retrying in %.0f s, so as not to lock the account", error, held)
        elif not is_owners and describe(error) != self.tally.error:
            log.warning("%s; retrying", describe(error))
        self.tally.state, self.tally.error = State.RETRYING, describe(error)
        self._is_after_gap = self._has_opened
        self._resolve(self._first_attempt, error if is_owners else None)

    def _read(self) -> None:
        """One connection, or the whole of a file."""
        with contextlib.closing(self._new_reader()) as reader:
            self._reader = reader
            try:
                if not self._stopping.is_set():
                    self._pass_on(reader)
            finally:
                self._reader = None

    def _pass_on(self, reader: "Reader") -> None:
        for picture in reader.pictures():
            if self._stopping.is_set():
                return
            if self.tally.state is not State.RUNNING:
                self._begin(reader)
            if isinstance(picture, str):
                self.frames.put_lost(picture)
                self._is_after_gap |= picture == "failed"
                if picture == "dropped":
                    self._say_once(_TOO_FAST)
                continue
            if picture.assumption:
                self._say_once(picture.assumption)
            self.frames.put(
                functools.partial(
                    Frame,
                    source=self.source.name,
                    pts=picture.pts,
                    planes=picture.planes,
                    format=picture.format,
                    color_matrix=picture.color_matrix,
                    pixel_aspect=picture.pixel_aspect,
                    is_damaged=picture.is_damaged,
                    discontinuity=self._is_after_gap,
                    arrived=picture.arrived,
                )
            )
            self._is_after_gap = False

    def _say_once(self, remark: str) -> None:
        if remark not in self._said:
            self._said.add(remark)
            log.warning("%r %s", self.source.name, remark)

    def _begin(self, reader: "Reader") -> None:
        if self.tally.state is State.RETRYING:
            self.tally.reconnects += self._has_opened
            log.info("%r is sending frames", self.source.name)
        self.tally.state, self.tally.error = State.RUNNING, None
        self.tally.total_frames = reader.total_frames
        self._has_opened = True
        self._resolve(self._first_attempt, None)

    def _resolve(
        self, future: asyncio.Future[BaseException | None], outcome: BaseException | None
    ) -> None:
        def resolve() -> None:
            if not future.done():
                future.set_result(outcome)

        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(resolve)


def describe(error: BaseException) -> str:
    """Without the field's name: the reason already names the source."""
    return error.reason if isinstance(error, InvalidRequest) else str(error)


def positive_seconds(value: object, field: str) -> float:
    seconds: float = coercer(float)(value, field)
    if not 0 < seconds <= _LONGEST_SECONDS:
        raise InvalidRequest(
            field, f"must be above 0 and at most {_LONGEST_SECONDS} seconds, got {value}"
        )
    return seconds


def _readers_of(
    source: Source, timeout: float, max_age: float | None, remote: Remote | None
) -> Callable[[], "Reader"]:
    """Imports PyAV here, off the event loop, since loading FFmpeg takes a while."""
    try:
        from evrun.media.video.decoding.http_camera import History
        from evrun.media.video.decoding.live import LiveReader
        from evrun.media.video.decoding.recording import RecordingReader
    except ModuleNotFoundError as error:
        if error.name != "av":
            raise
        raise Unsupported(
            "",
            "cameras and videos need PyAV: install evrun's 'camera' extra, or run 'pip install av'",
        ) from None
    if is_live(source):
        return functools.partial(LiveReader, source, timeout, max_age, remote, History())
    return functools.partial(RecordingReader, source)
