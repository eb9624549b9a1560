"""One session, and the channel that was opened for it alone."""

import asyncio
import contextlib
import traceback
from typing import Any, NamedTuple, cast

import grpc

from evrun.client.connection.channel import Channel, Credentials
from evrun.client.connection.routes import other_routes
from evrun.client.connection.session import Session
from evrun.client.connection.side_socket import attach
from evrun.errors import Error, Unauthenticated, Unavailable
from evrun.v1.session_pb2 import Welcome

_WELCOME_SECONDS = 10


class Link(NamedTuple):
    channel: Channel
    session: Session

    async def close(self) -> None:
        """It may be repeated, which finishes a close that was cancelled."""
        try:
            await self.session.close()
        finally:
            await self.channel.aclose()


async def open_link(address: str, credentials: Credentials, shared_memory: bool) -> Link:
    # A new one each time: a channel that has found no daemon then waits out a backoff.
    outcome = await _link_or_refusal(Channel(address, credentials), shared_memory)
    if isinstance(outcome, Link):
        return outcome
    for route in await other_routes(address):
        with contextlib.suppress(Error):  # the first refusal says more than a board that is down
            other = await _link_or_refusal(Channel(address, credentials, route), shared_memory)
            if isinstance(other, Link):
                return other
    raise outcome


async def _link_or_refusal(channel: Channel, shared_memory: bool) -> Link | Error:
    """Returns the refusal of a daemon that was reached, as another may accept. Raises the rest."""
    try:
        return Link(channel, await _open_session(channel, shared_memory))
    except BaseException as error:
        was_reached = channel.is_connected
        # gRPC stays connected, or goes on connecting, while even a traceback refers to the call.
        traceback.clear_frames(error.__traceback__)
        await channel.aclose()
        if was_reached and isinstance(error, Error) and not isinstance(error, Unauthenticated):
            return error
        raise


async def _open_session(channel: Channel, shared_memory: bool) -> Session:
    call = channel.start_session()
    try:
        welcome = await _welcome(call, channel)
        side = await attach(welcome.side_socket, channel.address) if shared_memory else None
    except BaseException:
        call.cancel()
        raise
    return Session(call, welcome, channel.address, side)


async def _welcome(call: Any, channel: Channel) -> Welcome:
    failure = f"no session could be opened with a daemon at {channel.address}"
    try:
        async with asyncio.timeout(_WELCOME_SECONDS):
            first = await call.read()
        if first is not grpc.aio.EOF:
            return cast(Welcome, first.welcome)
        refusal: Error = Unavailable(f"{failure}: it ended the stream")
    except grpc.aio.AioRpcError as error:
        refusal = channel.explain(error, failure)
    except TimeoutError:
        refusal = Unavailable(f"{failure}: no answer within {_WELCOME_SECONDS} s")
    raise refusal  # out here, so that gRPC's error and its frames are not its context
