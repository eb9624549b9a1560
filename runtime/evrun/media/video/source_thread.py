"""Reads one source on a thread of its own, and reconnects to it if it is live."""

import abc
import asyncio
import contextlib
import importlib.util
import threading
import time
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
from evrun.media.video.dropping import DropPolicy
from evrun.media.video.network.remote import NotACamera, RemoteCamera
from evrun.media.video.source import Source, is_live, is_url
from evrun.media.video.stats import SourceCounters, State, log

if TYPE_CHECKING:
    from evrun.media.video.decoding.live.stream import LiveStream

_LONGEST_BACKOFF_SECONDS = 5
_STEADY_SECONDS = 10  # after a connection that lasts this long, the retries start quickly again
_CLOSE_SECONDS = 0.25
_LONGEST_SECONDS = 86_400
_NO_PYAV = "cameras and videos need PyAV: pip install 'evrun[camera]'"


class SourceThread(abc.ABC):
    """A subclass says what becomes of the video, and starts `thread` once it is ready for that.

    Public methods are for the event loop, and the rest run on the thread. It logs every failed
    attempt but the first, which its owner may want to raise instead.
    """

    def __init__(
        self, source: Source, timeout: float, max_age: float | None = None, loops: bool = False
    ) -> None:
        """With `loops`, a recording plays for ever at its own rate, as a live source."""
        self.source = source
        self.policy = DropPolicy(loops or is_live(source), max_age)
        self.counters = SourceCounters(self.policy.is_live)
        self.error: BaseException | None = None  # what ended it
        self.state_changed = LoopEvent()
        self._timeout = timeout
        self._remote = RemoteCamera(source, timeout) if is_url(str(source.location)) else None
        self._stream: LiveStream | None = None
        self._first_failure: BaseException | None = None
        self._has_tried, self._has_finished = LoopEvent(), LoopEvent()
        self._stopping = threading.Event()
        self._has_opened = False
        self._warnings: set[str] = set()
        # A daemon thread, because nothing can interrupt a name lookup or a hung disk.
        self.thread = threading.Thread(target=self._run, name=f"evrun {source.name}", daemon=True)

    async def first_failure(self) -> BaseException | None:
        """Waits for the first attempt. A camera that accepts and then stalls has not failed."""
        await self._has_tried.wait()
        return self._first_failure

    async def require_start(self, wait: bool) -> None:
        """Raises the first failure. With `wait`, one that may pass is only logged."""
        if failure := await self.first_failure():
            if not (wait and isinstance(failure, Unavailable)):
                raise failure
            log.warning("%s; retrying", describe(failure))

    def stop(self) -> None:
        self._stopping.set()
        if stream := self._stream:
            stream.interrupt()

    async def close(self) -> None:
        self.stop()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):  # wait_for could swallow a cancellation
                await self._has_finished.wait()
        if self._remote:
            self._remote.login.close()
        if self.counters.state is not State.FAILED:
            self.counters.state = State.ENDED

    @abc.abstractmethod
    def _read_recording(self) -> None: ...

    @abc.abstractmethod
    def _read_connection(self, stream: "LiveStream") -> None:
        """Raises why it was lost."""

    @abc.abstractmethod
    def _note_gap(self, reason: str) -> None:
        """A connection that had given video was lost, or could not be made again."""

    @abc.abstractmethod
    def _note_end(self) -> None: ...

    def _run(self) -> None:
        try:
            self._read()
        except BaseException as error:
            self.error = error
            self._set_state(State.FAILED, describe(error), error)
        finally:
            self._has_tried.set_from_thread()
            self._note_end()
            self._has_finished.set_from_thread()

    def _read(self) -> None:
        if not importlib.util.find_spec("av"):
            raise Unsupported("", _NO_PYAV)
        if not self.policy.is_live:
            self._read_recording()
            return
        # Here, off the event loop, since loading FFmpeg takes a while.
        from evrun.media.video.decoding.live.stream import LiveStream

        backoff = Backoff(_LONGEST_BACKOFF_SECONDS)
        while not self._stopping.is_set():
            started = time.monotonic()
            try:
                self._read_stream(LiveStream(self.source, self._timeout, self.policy, self._remote))
            except Error as error:
                if self._is_final(error):
                    raise
                is_long = time.monotonic() - started > _STEADY_SECONDS
                if is_long and self.counters.state is State.RUNNING:
                    backoff.reset()
                self._note_retry(error)
            seconds = backoff.seconds()
            # A refused password must wait longer. Another source may end that wait early.
            while seconds and not self._stopping.wait(seconds):
                seconds = min(self._lockout_seconds, 1)

    def _read_stream(self, stream: "LiveStream") -> None:
        self._stream = stream
        try:
            if not self._stopping.is_set():  # or `close` came too early to interrupt it
                self._read_connection(stream)
        finally:
            self._stream = None
            stream.close()

    def _is_final(self, error: Error) -> bool:
        """A mistake ends a source only at first: a camera that restarts may refuse for a while."""
        if isinstance(error, Unauthenticated):
            return self.counters.state is State.CONNECTING
        is_temporary = self._has_opened or isinstance(error, Unavailable | DeadlineExceeded)
        return isinstance(error, NotACamera) or not is_temporary

    @property
    def _lockout_seconds(self) -> float:
        return self._remote.login.lockout_seconds if self._remote else 0

    def _note_retry(self, error: Error) -> None:
        if self._stopping.is_set():
            return
        owner_reports = self.counters.state is State.CONNECTING and isinstance(error, Unavailable)
        if self._remote:
            self._remote.login.is_first_attempt = False
        if (held := self._lockout_seconds) and isinstance(error, Unauthenticated):
            log.warning("%s; retrying in %.0f s, so as not to lock the account", error, held)
        elif not owner_reports and describe(error) != self.counters.error:
            log.warning("%s; retrying", describe(error))
        if self._has_opened:
            self._note_gap(describe(error))
        self._set_state(State.RETRYING, describe(error), error if owner_reports else None)

    def _note_running(self) -> None:
        if self.counters.state is State.RUNNING:
            return
        if self.counters.state is State.RETRYING:
            self.counters.reconnects += self._has_opened
            log.info("%r is sending frames", self.source.name)
        self._has_opened = True
        self._set_state(State.RUNNING, None, None)

    def _set_state(self, state: State, reason: str | None, failure: BaseException | None) -> None:
        if self.counters.state is State.CONNECTING:
            self._first_failure = failure
        self.counters.state, self.counters.error = state, reason
        self._has_tried.set_from_thread()
        self.state_changed.set_from_thread()

    def _warn_once(self, warning: str | None) -> None:
        if warning and warning not in self._warnings:
            self._warnings.add(warning)
            log.warning("%r %s", self.source.name, warning)


class LoopEvent(asyncio.Event):
    def __init__(self) -> None:
        super().__init__()
        self._call_on_loop = asyncio.get_running_loop().call_soon_threadsafe

    def set_from_thread(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._call_on_loop(self.set)


def describe(error: BaseException) -> str:
    """The error's text without its field, since the reason already names the source."""
    return error.reason if isinstance(error, InvalidRequest) else str(error)


def positive_seconds(value: object, field: str) -> float:
    seconds: float = coercer(float)(value, field)
    if not 0 < seconds <= _LONGEST_SECONDS:
        raise InvalidRequest(
            field, f"must be above 0 and at most {_LONGEST_SECONDS} seconds, got {value}"
        )
    return seconds
