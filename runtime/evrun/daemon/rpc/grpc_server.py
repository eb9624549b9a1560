"""Accepts connections, and gives each of their calls to its method's handler."""

import asyncio
import contextlib
import socket
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import structlog
from google.protobuf.message import DecodeError

from evkernels.errors import shown
from evrun.daemon.rpc.access import Access
from evrun.daemon.rpc.call import NOT_A_MESSAGE, Call, MessageLimit
from evrun.daemon.rpc.connection import Connection, Owner
from evrun.daemon.rpc.link import Link
from evrun.daemon.rpc.quota import CallQuota
from evrun.daemon.rpc.stream import Headers, Spare, Stream
from evrun.daemon.turns import Share, Turns
from evrun.errors import DeadlineExceeded, Error, InvalidRequest, Unsupported

SHUTTING_DOWN = "the daemon is shutting down"

_SMALL_MESSAGE = MessageLimit("message size", 4096)
_ACCEPT_AGAIN_SECONDS = 0.1

_log = structlog.get_logger()


class Method(NamedTuple):
    handler: Callable[[Call], Coroutine[Any, Any, None]]
    limit: MessageLimit = _SMALL_MESSAGE
    needs_credentials: bool = True
    # If so, the handler bounds the number of its calls, and meters their time as their tenants'.
    is_work: bool = False


class _Running(NamedTuple):
    task: asyncio.Task[None]
    deadline: asyncio.TimerHandle | None
    is_work: bool


class GrpcServer:
    """Keeps `most_connections`, and as many calls that are not work."""

    def __init__(
        self,
        methods: Mapping[str, Method],
        access: Access,
        turns: Turns,
        keepalive_seconds: float,
        most_connections: int,
    ) -> None:
        self._methods, self._access, self._turns = methods, access, turns
        self._most_connections = most_connections
        # A peer is refused by name before it has this many streams, and so never queues them.
        most_streams = 2 * most_connections + 128
        self._owner = Owner(
            self._on_request, self._on_close, keepalive_seconds, most_streams, Spare(), Share(turns)
        )
        self._listeners: list[socket.socket] = []
        self._accepting = Share(turns)
        self._connections: dict[Connection, int] = {}  # with how many of its calls are work
        self._calls: dict[Call, _Running] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # a handler may outlast its call
        self._queries = CallQuota("health, status and reflection calls", most_connections)
        self._all_closed = asyncio.Event()

    def start(self, listeners: Iterable[socket.socket]) -> None:
        self._listeners = list(listeners)
        for listener in self._listeners:
            listener.setblocking(False)
            self._watch(listener)

    def take(self, link: Link) -> None:
        if len(self._connections) >= self._most_connections:
            self._drop_a_connection()
        connection = Connection(link, Share(self._turns, origin=link.peer.origin), self._owner)
        self._connections[connection] = 0
        connection.flush()

    async def stop(self, grace_seconds: float) -> None:
        """Takes no more calls, and gives those that are left that long to be answered."""
        while self._listeners:
            asyncio.get_running_loop().remove_reader(listener := self._listeners.pop())
            listener.close()
        for connection in list(self._connections):
            connection.leave(SHUTTING_DOWN)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(grace_seconds):
                while self._connections:
                    self._all_closed.clear()
                    await self._all_closed.wait()
        for connection in list(self._connections):
            connection.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _watch(self, listener: socket.socket) -> None:
        if listener in self._listeners:
            asyncio.get_running_loop().add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        """One in each pass of the loop, so that a flood of connections delays nobody."""
        started, loop = monotonic(), asyncio.get_running_loop()
        try:
            accepted, _ = listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # there are no descriptors, or no memory
            self._drop_a_connection()
            loop.remove_reader(listener)
            loop.call_later(_ACCEPT_AGAIN_SECONDS, self._watch, listener)
            return
        try:
            link = Link(accepted, self._access.tls)
        except OSError:  # it has gone already
            accepted.close()
            return
        self.take(link)
        self._accepting.charge(monotonic() - started)

    def _drop_a_connection(self) -> None:
        """Of those that carry no work, it takes the quietest of the peer that has the most."""
        if spare := [connection for connection, work in self._connections.items() if not work]:
            counts = Counter([connection.link.peer.origin for connection in spare])
            chosen = min(spare, key=lambda c: (-counts[c.link.peer.origin], c.last_heard))
            chosen.close(f"connections: the limit is {self._most_connections}")

    def _on_close(self, connection: Connection) -> None:
        del self._connections[connection]
        if not self._connections:
            self._all_closed.set()

    def _on_request(self, connection: Connection, stream: Stream, headers: Headers) -> None:
        call = Call(stream, headers, connection.link, connection.share)
        if call.turn_away_unless_grpc():
            return
        try:
            if not (method := self._methods.get(path := call.metadata.get(":path", ""))):
                raise Unsupported("", f"the daemon has no method {shown(path)}")
            if method.needs_credentials:
                self._access.check(call)
            seconds = call.timeout_seconds()
        except Error as error:
            call.fail(error)
            return
        call.limit, loop, deadline = method.limit, asyncio.get_running_loop(), None
        if seconds is not None:
            deadline = loop.call_later(seconds, call.fail, DeadlineExceeded("Deadline Exceeded"))
        task = loop.create_task(self._serve(call, method))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        self._calls[call] = _Running(task, deadline, method.is_work)
        self._connections[connection] += method.is_work
        stream.on_close = partial(self._on_end, connection, call)
        if method.is_work:
            connection.work_share = connection.work_share or connection.share
        else:
            call.metadata.clear()
            self._queries.add(call)

    def _on_end(self, connection: Connection, call: Call) -> None:
        task, deadline, is_work = self._calls.pop(call)
        self._connections[connection] -= is_work
        if not self._connections[connection]:
            connection.work_share = None
        self._queries.discard(call)
        if deadline:
            deadline.cancel()
        task.cancel()

    async def _serve(self, call: Call, method: Method) -> None:
        """Turns an exception into a status. Only our own errors' text gets out."""
        try:
            if method.is_work:
                await method.handler(call)
            else:
                await call.share.metered(method.handler, call)
        except asyncio.CancelledError:
            pass  # the call has ended; its task would keep the traceback, which can be a cycle
        except Error as error:
            call.fail(error)
        except DecodeError:
            call.fail(InvalidRequest("", NOT_A_MESSAGE))
        except Exception:
            _log.exception("call failed unexpectedly")
            call.fail(Error("the daemon failed; see its log"))
        else:
            call.finish()
