"""Does long work on memory in a few threads of its own, and shares them between clients.

More threads would only compete with the event loop, for the CPU and for the GIL.
"""

import asyncio
import concurrent.futures
import contextlib
import math
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from evrun.daemon.memory.budget import Account

T = TypeVar("T")
Pieces = Generator[None, None, T]

PIECE_BYTES = 2 << 20
CLOSED_PIECE_BYTES = 2 * PIECE_BYTES  # so that memory returns faster than it is taken
LEAST_CLOSED_BYTES = 64 << 10  # closing a smaller block takes as long
_RECENT_SECONDS = 0.25
_LEAST_BUSY = 0.05
_PIECES_PER_ROUND = 4  # one of them goes to whoever has waited longest


@dataclass(slots=True)
class InPieces(Generic[T]):
    """An action that yields after each PIECE_BYTES or so. Calling it runs all of it."""

    pieces: Pieces[T]
    nbytes: int  # a plain copy of this many would take as long

    def __call__(self) -> T:
        while True:
            try:
                next(self.pieces)
            except StopIteration as stop:
                result: T = stop.value
                return result


def slices(size: int, step: int = PIECE_BYTES) -> Iterator[tuple[int, int]]:
    """The offset and the size of each piece."""
    return ((offset, min(step, size - offset)) for offset in range(0, size, step))


class _Task(NamedTuple):
    pieces: Pieces[Any]
    nbytes: int
    piece_bytes: int
    result: asyncio.Future[Any]


@dataclass(slots=True, eq=False)
class _Queue:
    """One client's tasks, and how much it has lately asked for."""

    tasks: deque[_Task] = field(default_factory=deque)
    moved: float = 0  # bytes
    busy: float = 0  # the part of the time for which it had a task
    updated_at: float = 0

    def update(self) -> None:
        """Call this before the queue becomes empty, or stops being so."""
        now = time.monotonic()
        kept = math.exp((self.updated_at - now) / _RECENT_SECONDS)
        self.busy = self.busy * kept + (1 - kept) * bool(self.tasks)
        self.moved, self.updated_at = self.moved * kept, now

    def weight(self) -> float:
        """Least for a client that moves little, and that pauses between its tasks."""
        self.update()
        return (self.moved + self.tasks[0].nbytes) * (self.busy + _LEAST_BUSY)


class Worker:
    """A thread. Its next piece is usually for the lightest client."""

    def __init__(self) -> None:
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "evrun-memory")
        self._queues = weakref.WeakKeyDictionary[Account, _Queue]()
        self._lock = threading.Lock()  # guards the rest
        self._waiting: dict[_Queue, None] = {}  # whoever has waited longest is first
        self._closing = _Queue()
        self._owed_to_closing = 0
        self._pieces = 0
        self._is_running = False

    def run(self, account: Account, pieces: Pieces[T], nbytes: int, each: int) -> asyncio.Future[T]:
        """`each` is the size of a piece."""
        if not (queue := self._queues.get(account)):
            queue = self._queues[account] = _Queue()
        return self._add(queue, pieces, nbytes, each)

    def close(self, pieces: Pieces[None], nbytes: int) -> asyncio.Future[None]:
        """For a block that nobody pays for any more, so it must not wait for others."""
        each = min(max(nbytes, LEAST_CLOSED_BYTES), CLOSED_PIECE_BYTES)
        return self._add(self._closing, pieces, nbytes, each)

    def _add(self, queue: _Queue, pieces: Pieces[T], nbytes: int, each: int) -> asyncio.Future[T]:
        result: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._lock:
            queue.update()
            queue.tasks.append(_Task(pieces, nbytes, each, result))
            if queue is not self._closing:
                self._waiting.setdefault(queue)
            was_running, self._is_running = self._is_running, True
        if not was_running:
            self._thread.submit(self._run_all)
        return result

    def _run_all(self) -> None:
        while queue := self._choose():
            self._run_piece(queue)

    def _choose(self) -> _Queue | None:
        with self._lock:
            if self._closing.tasks and (self._owed_to_closing > 0 or not self._waiting):
                self._owed_to_closing -= self._closing.tasks[0].piece_bytes
                return self._closing
            if not self._waiting:
                self._is_running = False
                return None
            self._pieces += 1
            queue = next(iter(self._waiting))
            if self._pieces % _PIECES_PER_ROUND:
                queue = min(self._waiting, key=_Queue.weight)
            self._waiting[queue] = self._waiting.pop(queue)
            queue.update()
            queue.moved += queue.tasks[0].piece_bytes
            self._owed_to_closing = 2 * queue.tasks[0].piece_bytes
            return queue

    def _run_piece(self, queue: _Queue) -> None:
        pieces, _, _, result = queue.tasks[0]
        settle: Callable[[Any], None]
        try:
            next(pieces)
            return
        except StopIteration as stop:
            settle, outcome = result.set_result, stop.value
        except Exception as error:
            settle, outcome = result.set_exception, error
        with self._lock:
            queue.update()
            queue.tasks.popleft()
            if not queue.tasks:
                self._waiting.pop(queue, None)
        with contextlib.suppress(RuntimeError):  # the daemon is exiting, and its loop has gone
            result.get_loop().call_soon_threadsafe(settle, outcome)


# An action that cannot be cut up shares a thread only with others of about its size.
_short, _long, _longest = Worker(), Worker(), Worker()
_MOST_SHORT_BYTES, _MOST_LONG_BYTES = 8 << 20, 64 << 20

close_in_bulk = _short.close


def run_in_bulk(account: Account, action: Callable[[], T], nbytes: int) -> asyncio.Future[T]:
    """Runs an action on `nbytes` of memory. Nothing can stop it, so do not cancel the result."""
    if isinstance(action, InPieces):
        return _short.run(account, action.pieces, nbytes, min(nbytes, PIECE_BYTES))
    is_short, is_long = nbytes <= _MOST_SHORT_BYTES, nbytes <= _MOST_LONG_BYTES
    worker = _short if is_short else _long if is_long else _longest
    return worker.run(account, _in_one_piece(action), nbytes, nbytes)


def _in_one_piece(action: Callable[[], T]) -> Pieces[T]:
    yield from ()
    return action()
