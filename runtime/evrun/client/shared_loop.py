"""The event loop of the blocking SDK, which its own thread shares with the callers' threads.

One lock guards the loop and every object on it. The loop's thread holds it except while it sleeps.
A caller takes it and steps the async SDK's coroutine itself, so the two clients have one set of
rules and the async one needs no lock. Such a coroutine may await futures of the loop, but must not
ask for the running loop or task. Any other runs as a task.

A caller also borrows its session's command channel, and reads the replies itself. The loop's thread
takes the channel back when a task may need it, or when no call has used it for a while.
"""

import asyncio
import concurrent.futures
import contextlib
import functools
import math
import os
import select
import selectors
import sys
import threading
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from evrun.client.connection.channel import ChannelTransport
from evrun.client.connection.session import ClientSession
from evrun.client.held_signals import HeldSignals
from evrun.client.opening import require_not_forked
from evrun.errors import ClientClosed, Error

T = TypeVar("T")
Undo = Callable[[T], Awaitable[object]]
FindSession = Callable[[], ClientSession | None]

_LOAN_SECONDS = 0.1
_NAP_SECONDS = 0.1  # Python misses a signal that comes just as a thread goes to sleep

_start_lock = threading.Lock()
_started: list["SharedLoop"] = []
_parents: list["SharedLoop"] = []


@dataclass(slots=True, eq=False)
class _Sleeper:
    """A caller that waits for a future."""

    future: asyncio.Future[Any]
    channel: ChannelTransport | None
    reader: int | None  # its thread, if it watches the channel for all who sleep on it
    wake: Callable[[], object]


class _Bell:
    """Wakes a thread that is polling a channel."""

    def __init__(self) -> None:
        self.fd = os.eventfd(0)
        self._has_rung = False
        self._polled: tuple[int, select.poll] | None = None

    def poll_with(self, fd: int) -> "select.poll":
        if not self._polled or self._polled[0] != fd:
            self._polled = fd, (poll := select.poll())
            poll.register(fd, select.POLLIN)
            poll.register(self.fd, select.POLLIN)
        return self._polled[1]

    def ring(self) -> None:
        self._has_rung = True
        os.eventfd_write(self.fd, 1)

    def silence(self) -> None:
        if self._has_rung:
            self._has_rung = False
            os.eventfd_read(self.fd)


class _Selector(selectors.DefaultSelector):
    def __init__(self, owner: "SharedLoop") -> None:
        super().__init__()
        self._owner = owner

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        with self._owner.asleep(timeout):
            ready = super().select(timeout)
        current = self.get_map()  # a caller may have changed it since
        return [(key, events) for key, events in ready if current.get(key.fd) is key]


class _EventLoop(asyncio.SelectorEventLoop):
    """Notes whether a caller has given it anything to do sooner than it would wake."""

    wakes_at = -math.inf
    must_wake = False

    def call_soon(self, *args: Any, **kwargs: Any) -> asyncio.Handle:  # type: ignore[override]
        self.must_wake = self.wakes_at > -math.inf
        return super().call_soon(*args, **kwargs)

    def call_at(self, when: float, *args: Any, **kwargs: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        self.must_wake |= when < self.wakes_at
        return super().call_at(when, *args, **kwargs)


class SharedLoop:
    def __init__(self) -> None:
        self.loop = _EventLoop(_Selector(self))
        self.loop.set_debug(False)  # it would refuse the callers' threads
        self._lock: Any = threading.RLock()  # only as it knows its owner; nobody takes it twice
        self._main_thread = threading.main_thread().ident
        # What an interrupted caller may not have let go of. The next call does so first.
        self.owed = deque[tuple[ClientSession, Callable[[], Awaitable[object]]]]()
        self._sleepers: list[_Sleeper] = []
        self._tasks: set[asyncio.Task[Any]] = set()
        self._lent: dict[ChannelTransport, bool] = {}  # whether each was used since the last look
        self._next_look: asyncio.TimerHandle | None = None
        self._spare_bells = [_Bell()] if sys.platform == "linux" else []
        self._thread = threading.Thread(target=self._serve, name="evrun", daemon=True)
        self._thread.start()

    def call(
        self,
        find_session: FindSession,
        start: Callable[[], Awaitable[T]],
        undo: Undo[T] | None,
        only_waits: bool = False,
    ) -> T:
        """Waits for what `start` returns: on this thread, or as a task if no session is found.

        An exception from a signal handler cancels it, and `undo` then takes back any result.
        One that `only_waits` for a reply is spared a read beforehand, which seldom finds any.
        """
        if sys.is_finalizing():  # the loop's thread has stopped, perhaps with the lock
            raise ClientClosed("the program is exiting")
        if self._lock._is_owned():  # as when a finaliser or an array's own code calls
            raise RuntimeError("evrun.sync cannot be called from within one of its own calls")
        signals = HeldSignals()
        try:
            if threading.get_ident() == self._main_thread:
                signals.hold()
            self._lock.acquire()
            try:
                while self.owed:
                    self._settle(*self.owed.popleft(), signals)
                if session := find_session():
                    channel = self._borrow(session, only_waits)
                    result = self._run_here(channel, start().__await__(), signals)
                else:
                    result = self._run_as_task(start(), undo, signals)
            finally:
                self._release()
        except BaseException:
            signals.release()
            raise
        try:
            if signals.pending:
                signals.let_through()
            signals.release()
        except BaseException:
            try:
                if undo:
                    self.call(find_session, functools.partial(undo, result), None)
            finally:
                signals.release()
            raise
        return result

    def let_go(self, find_session: FindSession, start: Callable[[], Awaitable[object]]) -> None:
        """Like `call`, to free or close. A finaliser may ask for that where it could not wait."""
        if sys.is_finalizing():
            return  # the daemon lets go of everything as this process ends
        if self._lock._is_owned() or threading.get_ident() == self._thread.ident:
            self.loop.call_soon_threadsafe(self._start_task, start())
        else:
            self.call(find_session, start, None)

    @contextlib.contextmanager
    def asleep(self, timeout: float | None) -> Generator[None]:
        """The loop's thread lets go of everything for this block."""
        loop = self.loop
        loop.wakes_at = math.inf if timeout is None else loop.time() + timeout
        self._release()
        try:
            yield
        finally:
            self._lock.acquire()
            loop.wakes_at = -math.inf
        for channel in self._lent:  # ahead of the timers, so that no finished job times out
            loop.call_soon(channel.catch_up)

    def close_later(self, generator: AsyncGenerator[Any, Any]) -> None:
        """Finalises one that a caller began, and that the collector has found on any thread."""
        self.loop.call_soon_threadsafe(self._start_task, generator.aclose())

    def _serve(self) -> None:
        self._lock.acquire()
        self.loop.run_forever()

    def _release(self) -> None:
        """Whoever has had the lock may have brought what others are waiting for."""
        try:
            if self._sleepers:
                self._wake_sleepers()
            if (loop := self.loop).must_wake:
                loop.must_wake, loop.wakes_at = False, -math.inf
                loop.call_soon_threadsafe(int)
        finally:
            self._lock.release()

    def _wake_sleepers(self) -> None:
        sleepers = self._sleepers
        if len(sleepers) == 1 and sleepers[0].reader and not sleepers[0].future.done():
            return
        watched = {sleeper.channel for sleeper in sleepers if sleeper.reader}
        for sleeper in list(sleepers):
            if not sleeper.future.done():
                if sleeper.channel in watched or sleeper.channel not in self._lent:
                    continue
                watched.add(sleeper.channel)  # it takes over from a reader that has left
            sleepers.remove(sleeper)
            sleeper.wake()

    def _settle(
        self, session: ClientSession, start: Callable[[], Awaitable[object]], signals: HeldSignals
    ) -> None:
        with contextlib.suppress(Error):  # its caller has gone
            self._run_here(self._borrow(session), start().__await__(), signals)

    def _run_here(
        self, channel: ChannelTransport | None, steps: Generator[Any, None, T], signals: HeldSignals
    ) -> T:
        """Does for the coroutine what a task would."""
        try:
            while True:
                future = steps.send(None)
                future._asyncio_future_blocking = False
                try:
                    self._wait(future, channel, signals)
                except BaseException:
                    future.cancel()
                    with contextlib.suppress(asyncio.CancelledError, Exception):
                        steps.throw(asyncio.CancelledError())
                    steps.close()
                    raise
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        except asyncio.CancelledError:
            raise concurrent.futures.CancelledError from None

    def _run_as_task(self, work: Awaitable[T], undo: Undo[T] | None, signals: HeldSignals) -> T:
        task = self._start_task(work)
        try:
            self._wait(task, None, signals)
        except BaseException:
            self._wait(self._start_task(_withdraw(task, undo)), None, signals)
            raise
        if task.cancelled():
            raise concurrent.futures.CancelledError
        try:
            return task.result()
        finally:
            del task  # its error's traceback leads here

    def _start_task(self, work: Awaitable[T]) -> asyncio.Task[T]:
        async def run() -> T:
            try:
                return await work
            finally:
                self._tasks.discard(asyncio.current_task())

        for channel in list(self._lent):
            self._take_back(channel)
        self._tasks.add(task := self.loop.create_task(run()))
        return task

    def _wait(
        self, future: asyncio.Future[Any], channel: ChannelTransport | None, signals: HeldSignals
    ) -> None:
        while not future.done():
            if channel and self._needs_reader(channel) and (bell := self._take_bell(channel)):
                self._read(future, channel, bell, signals)
            else:
                (gate := threading.Lock()).acquire()
                sleeper = _Sleeper(future, channel, None, gate.release)
                self._sleep(sleeper, functools.partial(gate.acquire, True), _NAP_SECONDS, signals)

    def _needs_reader(self, channel: ChannelTransport) -> bool:
        """A reader on this same thread is held up in the signal handler that made this call."""
        if channel not in self._lent:
            return False
        if not channel.is_open:
            self._take_back(channel)
            return False
        return not self._sleepers or not any(
            other.channel is channel and other.reader not in (None, threading.get_ident())
            for other in self._sleepers
        )

    def _read(
        self,
        future: asyncio.Future[Any],
        channel: ChannelTransport,
        bell: _Bell,
        signals: HeldSignals,
    ) -> None:
        """Sleeps until the channel has something, or another thread rings the bell."""
        poll = bell.poll_with(channel.fd)
        sleeper = _Sleeper(future, channel, threading.get_ident(), bell.ring)
        try:
            self._sleep(sleeper, poll.poll, _NAP_SECONDS * 1000, signals)
        finally:
            if self._spare_bells:
                os.close(bell.fd)
            else:
                bell.silence()
                self._spare_bells.append(bell)
        channel.read()

    def _take_bell(self, channel: ChannelTransport) -> _Bell | None:
        try:
            return self._spare_bells.pop() if self._spare_bells else _Bell()
        except OSError:  # this process has run out of descriptors
            self._take_back(channel)
            return None

    def _sleep(
        self, sleeper: _Sleeper, wait: Callable[[float], Any], timeout: float, signals: HeldSignals
    ) -> None:
        self._sleepers.append(sleeper)
        self._release()
        try:
            signals.let_through(wait, timeout)
        finally:
            self._lock.acquire()
            if sleeper in self._sleepers:
                self._sleepers.remove(sleeper)

    def _borrow(self, session: ClientSession, only_waits: bool = False) -> ChannelTransport | None:
        """Unless the caller `only_waits`, it also delivers the replies that nobody has read."""
        if not isinstance(channel := session.transport, ChannelTransport):
            return None
        if channel in self._lent:
            self._lent[channel] = True
        elif not self._tasks:
            channel.watch(False)
            self._lent[channel] = True
            self._look_later()
        if not only_waits and session.queue.awaits_replies:
            channel.catch_up()
        return channel

    def _look_later(self) -> None:
        if self._lent and not self._next_look:
            self._next_look = self.loop.call_later(_LOAN_SECONDS, self._take_back_unused)

    def _take_back_unused(self) -> None:
        for channel, was_used in list(self._lent.items()):
            self._lent[channel] = False
            if not was_used:
                self._take_back(channel)
        self._next_look = None
        self._look_later()

    def _take_back(self, channel: ChannelTransport) -> None:
        del self._lent[channel]
        channel.watch(True)


async def _withdraw(task: asyncio.Task[T], undo: Undo[T] | None) -> None:
    """As a later task, it lets the other take its first step, which is what closes or frees."""
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled() and not task.exception() and undo:
        await undo(task.result())


def shared_loop() -> SharedLoop:
    if not _started:
        require_not_forked()
        with _start_lock:
            if not _started:
                _started.append(SharedLoop())
    return _started[0]


def _leave_to_parent() -> None:
    """A forked child then fails the check above. Collecting the loop would close it for both."""
    _parents.extend(_started)
    _started.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_to_parent)
