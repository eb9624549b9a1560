"""Opens each session, passes its messages to and from a transport, and closes it."""

import asyncio
import copy
import itertools
from collections.abc import Iterable
from functools import partial
from typing import Protocol

import structlog

from evrun.daemon.memory.budget import ALLOWANCE_BYTES
from evrun.daemon.message_reader import MessageSource
from evrun.daemon.session.receiver import ChannelReceiver, Receiver, StreamReceiver
from evrun.daemon.session.session import Session
from evrun.daemon.session.side_socket import SideSocket
from evrun.daemon.state import DaemonState
from evrun.errors import ResourceExhausted
from evrun.v1 import session_pb2 as pb
from evrun.wire.channel import FRAME_LENGTH
from evrun.wire.identity import Identity
from evrun.wire.records import length_head
from evrun.wire.session_messages import next_frames

_log = structlog.get_logger()


class Transport(MessageSource, Protocol):
    """Carries one session's messages. Only one task receives, and only one sends.

    It refuses a SessionRequest of over MAX_SESSION_MESSAGE bytes.
    """

    identity: Identity
    peer: str
    origin: str  # the peer's process or host
    is_local: bool  # if so, the client is offered the side socket and a command channel

    async def send(self, *parts: bytes) -> None:
        """Sends the parts of a SessionResponse, and returns once it holds little or none of it."""


class Sessions:
    """The daemon's open sessions, whatever their transports."""

    def __init__(self, state: DaemonState, side_socket: SideSocket, prefix: str = "s") -> None:
        self._state, self._prefix = state, prefix
        self._side_socket = side_socket
        self._open: dict[Session, None] = {}
        self._closing: set[asyncio.Task[None]] = set()
        self._numbers = itertools.count(1)

    async def serve(self, transport: Transport) -> None:
        """Runs one session to its end. If the daemon refuses or ends it, the error says why."""
        self._state.health.require_serving()
        if len(self._open) >= (limit := self._state.limits.sessions):
            raise ResourceExhausted(f"sessions: the daemon already serves {limit}")
        who, peer = transport.identity, transport.peer
        tenant = self._state.add_tenant(
            f"{self._prefix}{next(self._numbers)}", who, peer, transport.origin, ALLOWANCE_BYTES
        )
        with self._side_socket.channel(transport.is_local, tenant.share) as side:
            session = Session(self._state, tenant, side)
            self._open[session] = None
            _log.info("session opened", session=tenant.id, name=who.name, peer=peer)
            try:
                # Until either side ends the stream or the channel.
                parts = _read_stream, _read_channel, _write
                await tenant.share.until_one_ends([partial(p, session, transport) for p in parts])
            finally:
                # A task of its own, because this one may be cancelled at any moment.
                closing = asyncio.create_task(tenant.share.metered(self._close, session))
                self._closing.add(closing)
                closing.add_done_callback(self._closing.discard)
            await asyncio.shield(closing)
        if session.expelled:
            raise copy.copy(session.expelled)  # whose traceback the session does not hold
        self._state.health.require_serving()

    @property
    def open(self) -> Iterable[Session]:
        return self._open

    def finish_all(self) -> None:
        for session in self._open:
            session.finish()

    async def _close(self, session: Session) -> None:
        session.tenant.share.give_up_savings()
        try:
            await session.close()
        finally:
            del self._open[session]
            self._state.remove_tenant(session.tenant)
            _log.info("session closed", session=session.tenant.id, expelled=bool(session.expelled))


async def _read_stream(session: Session, transport: Transport) -> None:
    share, on_message = session.tenant.share, session.side.note_stream_message
    await _read(session, StreamReceiver(transport, share, on_message))


async def _read_channel(session: Session, _: Transport) -> None:
    await session.side.has_commands.wait()
    assert session.side.commands
    await _read(session, ChannelReceiver(session.side.commands, session.tenant.share))


async def _read(session: Session, receiver: Receiver) -> None:
    if not await session.receive(receiver):
        session.finish()
        await asyncio.Future()  # the writer ends the stream, after the last reply


async def _write(session: Session, transport: Transport) -> None:
    await transport.send(pb.SessionResponse(welcome=session.welcome()).SerializeToString())
    while await session.outbox.wait():
        await session.tenant.share.turn()
        if not (channel := session.side.commands):
            await transport.send(*next_frames(session.outbox, _reply_head))
        elif not await channel.send(*next_frames(session.outbox, FRAME_LENGTH.pack)):
            return
        session.replies_sent()
    if channel := session.side.commands:
        await channel.send()  # the socket may have taken only part of the last reply


def _reply_head(size: int) -> bytes:
    return length_head(pb.SessionResponse.REPLIES_FIELD_NUMBER, size)
