"""Gets a client of a running daemon, or of a private one that is starting."""

import contextlib

from evrun.client.client import Client
from evrun.client.connection.channel import ChannelTransport
from evrun.client.connection.grpc_credentials import Credentials, TlsChoice
from evrun.client.connection.grpc_transport import open_grpc_transport, require_address
from evrun.client.connection.private_daemon import PrivateDaemon
from evrun.client.connection.session import ClientSession, Reconnector, Stream
from evrun.client.opening import Connecting, require_not_forked
from evrun.client.transfer.shared_memory import attach
from evrun.wire.addresses import find_default_address
from evrun.wire.identity import Identity, Priority, checked_identity, program_name


async def _open_session(stream: Stream, shared_memory: bool, use_channel: bool) -> ClientSession:
    """It takes the stream, and closes it if it fails."""
    if not shared_memory:
        return ClientSession(stream, None, stream)
    try:
        shared, channel = await attach(stream.welcome.side_socket, stream.address, use_channel)
    except BaseException:
        await stream.aclose()
        raise
    return ClientSession(ChannelTransport(stream, channel) if channel else stream, shared, stream)


async def _open(
    address: str | None,
    credentials: Credentials,
    shared_memory: bool,
    own: PrivateDaemon | None,
    use_channel: bool = True,
) -> Client:
    """Without `use_channel`, a session is like one with a daemon that offers none."""
    require_not_forked()
    async with contextlib.AsyncExitStack() as resources:
        if own:
            await resources.enter_async_context(own.serving())
        found = own.address if own else address or find_default_address()

        async def open_next() -> ClientSession:
            if own:
                own.require_running()
            stream = await open_grpc_transport(found, credentials)
            return await _open_session(stream, shared_memory, use_channel)

        reconnector = Reconnector(await open_next(), open_next)
        resources.push_async_callback(reconnector.close)
        return Client(reconnector, resources.pop_all())


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    tls: TlsChoice = None,
    shared_memory: bool = True,
    name: str | None = None,
    priority: Priority = "normal",
) -> Connecting:
    """Connects to a running daemon.

    Args:
        address: `unix:PATH` or `HOST:PORT`. Of several daemons, as in `ipv4:A:PORT,B:PORT` or
            behind one DNS name, the first that accepts is used. By default, it is the daemon of
            this user's plain `evrun serve`, or else the system's service.
        token: The daemon's bearer token, if it demands one.
        tls: True to trust the public authorities, the path of the one authority's certificate, or
            a [`Tls`][evrun.Tls]. By default, the connection is not encrypted.
        shared_memory: If False, everything travels inside gRPC, even on the daemon's own host.
        name: What the daemon's status, log and metrics call this client, in at most 64 characters.
            By default, it is the name of the program's script or module.
        priority: `"background"` gives this client the time that the others leave, and a small
            share while they leave none.

    Returns:
        An object that gives a [`Client`][evrun.Client]. Use it with `async with`; or await it,
            and call the client's `close()` later.

    Raises:
        InvalidRequest: The address, token, name, priority or a TLS file is malformed.
        Unauthenticated: The daemon did not accept the token or the client's certificate.
        ResourceExhausted: The daemon has as many sessions as it allows.
        Unavailable: No daemon answered within 10 seconds, it is draining, TLS failed, or this
            process was forked from one that had used evrun.
    """
    if address is not None:
        require_address(address)
    who = checked_identity(program_name() if name is None else name, priority)
    credentials = Credentials(who, token, tls)
    return Connecting(lambda: _open(address, credentials, shared_memory, own=None))


async def open_private(daemon: PrivateDaemon) -> Client:
    """The client owns the daemon. If there is to be no client, the daemon is stopped."""
    return await _open(None, Credentials(Identity(program_name())), shared_memory=True, own=daemon)
