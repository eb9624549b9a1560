"""Opens each session, passes its messages to and from a transport, and closes it."""

import asyncio
import itertools
import time
from typing import Protocol

import structlog

from evrun.daemon.process_tuning import HeapTrimmer
from evrun.daemon.session.session import Session
from evrun.daemon.session.side_socket import SideSocket
from evrun.daemon.state import DaemonState
from evrun.errors import ResourceExhausted
from evrun.v1 import session_pb2 as pb
from evrun.wire.session_stream import MAX_SESSION_MESSAGE
from evrun.wire.status import SessionStatus

_TURN_SECONDS = 0.0005  # after this long on one message, the device and other sessions get a turn

_log = structlog.get_logger()


class Transport(Protocol):
    """Carries one session's messages. Only one task receives, and only one sends."""

    peer: str  # for the log
    is_local: bool  # if so, the client is offered the side socket

    async def receive(self) -> bytes | None:
        """A serialised SessionRequest, or None once the client has finished sending."""

    async def send(self, response: pb.SessionResponse, /) -> None: ...


class Sessions:
    """The daemon's open sessions, whatever their transports."""

    def __init__(self, state: DaemonState, side_socket: SideSocket) -> None:
        self._state = state
        self._side_socket = side_socket
        self._open: dict[Session, None] = {}
        self._numbers = itertools.count(1)
        self._heap = HeapTrimmer()

    async def serve(self, transport: Transport) -> None:
        """Runs one session to its end. If the daemon refuses or ends it, the error says why."""
        self._state.health.require_serving()
        if len(self._open) >= (limit := self._state.limits.sessions):
            raise ResourceExhausted(f"sessions: the daemon already serves {limit}")
        name = f"s{next(self._numbers)}"
        with self._side_socket.channel(transport.is_local) as side:
            session = Session(self._state, name, side)
            self._open[session] = None
            _log.info("session opened", session=name, peer=transport.peer)
            try:
                await _exchange_messages(session, transport)
            finally:
                del self._open[session]
                session.close()
                self._heap.trim_soon()
                _log.info("session closed", session=name, expelled=bool(session.expelled))
        if session.expelled:
            raise session.expelled
        self._state.health.require_serving()

    def statuses(self) -> tuple[SessionStatus, ...]:
        return tuple(session.status() for session in self._open)

    def finish_all(self) -> None:
        for session in self._open:
            session.finish()


async def _exchange_messages(session: Session, transport: Transport) -> None:
    """Returns when either side ends the stream."""
    tasks = [asyncio.create_task(half(session, transport)) for half in (_read, _write)]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome


async def _read(session: Session, transport: Transport) -> None:
    while (data := await transport.receive()) is not None:
        if len(data) > MAX_SESSION_MESSAGE:  # before parsing, which can multiply its size
            raise ResourceExhausted(
                f"a session's message has at most {MAX_SESSION_MESSAGE} bytes, got {len(data)}; "
                "send a large payload in pieces"
            )
        turn_ends = time.monotonic() + _TURN_SECONDS
        for frame in pb.SessionRequest.FromString(data).commands:
            if frame.HasField("close"):
                return
            if time.monotonic() > turn_ends:
                await asyncio.sleep(0)
                turn_ends = time.monotonic() + _TURN_SECONDS
            await session.receive(frame)
    session.finish()
    await asyncio.Future()  # the writer ends the stream, after the last reply


async def _write(session: Session, transport: Transport) -> None:
    await transport.send(pb.SessionResponse(welcome=session.welcome()))
    while await session.outbox.wait():
        response = pb.SessionResponse()
        session.outbox.take(response.replies)
        await transport.send(response)
