"""Carries a session over gRPC."""

import asyncio
import concurrent.futures
import contextlib
import re
import socket
import threading
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import grpc

from evkernels.errors import shown
from evrun.client.connection.commands import detached
from evrun.client.connection.grpc_calls import GrpcCalls, GrpcDuplex
from evrun.client.connection.grpc_credentials import Credentials
from evrun.errors import Error, InvalidRequest, Unauthenticated, Unavailable
from evrun.v1 import runtime_pb2
from evrun.v1 import session_pb2 as pb
from evrun.v1.runtime_pb2_grpc import RuntimeServiceStub
from evrun.wire.addresses import is_loopback
from evrun.wire.convert import decode
from evrun.wire.errors import ERROR_CLASSES
from evrun.wire.grpc_options import CLIENT_OPTIONS
from evrun.wire.session_messages import RequestOutbox, replies_in
from evrun.wire.session_stream import OnReply
from evrun.wire.status import Status

_SESSION = "/evrun.v1.RuntimeService/Session"  # called without the stub, which would parse it all
_ANSWER_SECONDS = 10
_CLOSE_SECONDS = 2
_RESOLVER = re.compile("^(dns:/*|ipv[46]:)")
# Not an IP address. Nor dns://SERVER/NAME, which asks for gRPC's resolver.
_NAMED = re.compile(r"(dns:(///)?)?(?![0-9.]+:)(?P<host>[\w.-]+):(?P<port>[0-9]+)", re.ASCII)
# gRPC calls an alert corruption if it comes after its own half of the handshake.
_HUNG_UP = re.compile(
    "Socket closed|reset by peer|Broken pipe|CERTIFICATE_REQUIRED|_ALERT_|TSI_DATA_CORRUPTED"
)
_UNTRUSTED = re.compile("CERTIFICATE_VERIFY_FAILED(: [^:]+)?")
_WRONG_NAME = re.compile("Hostname Verification|is not in peer certificate")


class TlsMismatch(Unavailable):
    """Something answers at the address, but the two ends disagree about TLS."""


class NotOnTcp(Unavailable):
    """Nothing listens on that port of this host."""


def require_address(address: object) -> None:
    if not isinstance(address, str) or ":" not in address:
        raise InvalidRequest("address", f"must be unix:PATH or HOST:PORT, got {shown(address)}")


class Route(NamedTuple):
    target: str
    authority: str | None = None  # the name that the target's addresses were resolved from


class GrpcTransport:
    """A channel and the one session call on it. `status` needs only the channel.

    Only the reader and writer tasks touch the open call, because cancelling a task inside a gRPC
    read or write would cancel the whole call.
    """

    welcome: pb.Welcome

    def __init__(self, address: str, credentials: Credentials, route: Route) -> None:
        self.address = address
        self.outbox = RequestOutbox()
        self._credentials = credentials
        self._call: Any = None
        self._tasks: list[asyncio.Task[None]] = []
        self._is_closed = False
        target, authority = route
        options = CLIENT_OPTIONS
        if credentials.server_name:
            options += (("grpc.ssl_target_name_override", credentials.server_name),)
        elif authority:
            options += (("grpc.default_authority", authority),)  # TLS checks this name
        if credentials.tls:
            self._channel = grpc.aio.secure_channel(target, credentials.tls, options)
        else:
            self._channel = grpc.aio.insecure_channel(target, options)
        self._stub: Any = RuntimeServiceStub(self._channel)  # type: ignore[no-untyped-call]
        self.calls = GrpcCalls(self._channel, credentials.metadata, address)

    async def open(self) -> Error | None:
        """Returns the refusal of a daemon that it reached, as another may accept. Raises others."""
        try:
            self.welcome = await self._read_welcome()
        except BaseException as error:
            was_reached = self._channel.get_state() is grpc.ChannelConnectivity.READY
            # gRPC stays connected, or goes on connecting, while even a traceback holds the call.
            traceback.clear_frames(error.__traceback__)
            await self.aclose()
            if was_reached and isinstance(error, Error) and not isinstance(error, Unauthenticated):
                return error
            raise
        return None

    def start(self, on_reply: OnReply, on_end: Callable[[Error], None]) -> None:
        self._on_reply, self._on_end = on_reply, on_end
        self._tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]

    async def status(self) -> Status:
        request, metadata = runtime_pb2.GetStatusRequest(), self._credentials.metadata
        failure = f"no status came from a daemon at {self.address}"
        try:
            response = await self._stub.GetStatus(
                request, metadata=metadata, timeout=_ANSWER_SECONDS
            )
        except grpc.aio.AioRpcError as error:
            refusal = self._explain(error, failure)
        except asyncio.CancelledError:
            caller = asyncio.current_task()
            if not self._is_closed or (caller and caller.cancelling()):
                raise
            refusal = Unavailable(f"{failure}: the session ended")  # closing cancels gRPC's calls
        else:
            return decode(Status, response, strict=False)
        raise refusal  # with no context, which would keep the call, and so its connection, alive

    async def aclose(self) -> None:
        try:
            await self._end_call()
        finally:
            self._is_closed = True
            await self._channel.close()

    async def _end_call(self) -> None:
        tasks = self._tasks
        try:
            # If the daemon ends the call, it has let go of our memory, and gRPC is left with no
            # event to deliver to a loop that may be about to close.
            if tasks:
                await asyncio.wait(tasks, timeout=_CLOSE_SECONDS)
        finally:
            if self._call:
                self._call.cancel()
            for task in tasks:
                task.cancel()
            # gRPC keeps the connection open for as long as anything refers to the call.
            self._tasks, self._call = [], None
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _read_welcome(self) -> pb.Welcome:
        failure = f"no session could be opened with a daemon at {self.address}"
        self._call = self._channel.stream_stream(_SESSION)(metadata=self._credentials.metadata)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                first = await self._call.read()
            if first is not grpc.aio.EOF:
                return pb.SessionResponse.FromString(first).welcome
            refusal: Error = Unavailable(f"{failure}: it ended the stream")
        except grpc.aio.AioRpcError as error:
            refusal = self._explain(error, failure)
        except TimeoutError:
            refusal = Unavailable(f"{failure}: no answer within {_ANSWER_SECONDS} s")
        raise refusal  # out here, so that gRPC's error and its frames are not its context

    async def _write(self) -> None:
        # If a write fails, so does the read, which reports the cause.
        call = GrpcDuplex(self._call, self.address)
        with contextlib.suppress(asyncio.CancelledError):
            while await self.outbox.wait() and await call.write(self.outbox.next_request()):
                pass

    async def _read(self) -> None:
        cause: Error = Unavailable(f"the daemon at {self.address} ended the session")
        try:
            missing = 0
            while (response := await self._call.read()) is not grpc.aio.EOF:
                for frame, piece in replies_in(response):
                    if not missing:
                        reply, payload, missing = frame, [], frame.payload_size
                    if missing:
                        payload.append(piece)
                        missing -= len(piece)
                    if not missing:
                        self._on_reply(detached(reply), payload)
        except grpc.aio.AioRpcError as error:
            cause = _from_rpc_error(error, f"the session with {self.address} was lost")
        except asyncio.CancelledError:
            pass  # the task would keep its traceback, which refers to the call
        finally:
            self._on_end(cause)

    def _explain(self, error: grpc.aio.AioRpcError, what_happened: str) -> Error:
        """Says why connecting failed. A failed handshake has no code, so it reads gRPC's text."""
        cause, details = _from_rpc_error(error, what_happened), error.details() or ""
        if not isinstance(cause, Unavailable) or "failed to connect" not in details:
            return cause
        place = _RESOLVER.sub("", self.address)
        if "Connection refused" in details and is_loopback(place.rpartition(":")[0]):
            return NotOnTcp(
                f"{what_happened}: nothing listens there; a daemon uses TCP only if it is started "
                f"with 'evrun serve --listen {place}', and otherwise evrun.connect() with no "
                "address, or --connect auto, finds it"
            )
        if _HUNG_UP.search(details):
            if not self._credentials.tls:
                return TlsMismatch(f"{what_happened}: it hung up, as it does if it needs TLS")
            return Unauthenticated(
                f"{what_happened}: it hung up, as it does without a client certificate "
                "from its authority"
            )
        if untrusted := _UNTRUSTED.search(details):
            reason = f"its TLS certificate is not trusted{untrusted[1] or ''}"
        elif _WRONG_NAME.search(details):
            reason = "its TLS certificate is for another host name"
        elif "WRONG_VERSION_NUMBER" in details:
            reason = "it does not use TLS on that address"
        elif "handshake failed" in details.lower():
            reason = f"the TLS handshake failed: {details.removesuffix(': OK').rpartition(':')[2]}"
        else:
            return cause
        return TlsMismatch(f"{what_happened}: {reason}")


def _from_rpc_error(error: grpc.aio.AioRpcError, what_happened: str) -> Error:
    """Converts the failure of a whole call. It carries no job, so there is no field to name."""
    code, details = error.code(), error.details() or ""
    if code in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.UNAUTHENTICATED):
        return ERROR_CLASSES[code.value[0]](details)
    cause = details.rpartition(": ")[2]  # gRPC wraps it in layers that repeat the address
    cause = cause.replace("Internal error from Core", "the connection broke")  # a failed write
    return Unavailable(f"{what_happened}: {cause}")


async def open_grpc_transport(address: str, credentials: Credentials) -> GrpcTransport:
    """Opens a session call with the first board at `address` that accepts one."""
    first, *others = await routes_to(address)
    # Each attempt has a new channel, because one that has found no daemon waits out a backoff.
    transport = GrpcTransport(address, credentials, first)
    if not (refusal := await transport.open()):
        return transport
    for route in others:
        with contextlib.suppress(Error):  # the first refusal says more than a board that is down
            transport = GrpcTransport(address, credentials, route)
            if not await transport.open():
                return transport
    raise refusal


async def routes_to(address: str) -> list[Route]:
    """One for each board at `address`, which lists that board first and then the rest.

    gRPC passes over a board that is down. One that is draining or full still accepts the
    connection, so gRPC would choose it every time.
    """
    scheme, _, listed = address.partition(":")
    if scheme in ("ipv4", "ipv6"):
        return [Route(target) for target in _rotations(scheme, listed.split(","))]
    if not (named := _NAMED.fullmatch(address)) or named["host"] in ("unix", "unix-abstract"):
        return [Route(address)]
    host, port = named["host"], named["port"]
    hosts = await _resolve(host, f"no daemon could be found at {address}")
    if any(":" in each for each in hosts):
        # A list has one family. gRPC reaches a mapped address even on a host without IPv6.
        scheme, hosts = "ipv6", [f"[{h}]" if ":" in h else f"[::ffff:{h}]" for h in hosts]
    else:
        scheme = "ipv4"
    targets = _rotations(scheme, [f"{each}:{port}" for each in hosts])
    return [Route(target, f"{host}:{port}") for target in targets]


def _rotations(scheme: str, boards: list[str]) -> list[str]:
    return [f"{scheme}:{','.join(boards[first:] + boards[:first])}" for first in range(len(boards))]


async def _resolve(host: str, failure: str) -> list[str]:
    """Asks the system. gRPC's own resolver knows only DNS and /etc/hosts, so it misses mDNS."""
    found: concurrent.futures.Future[list[str]] = concurrent.futures.Future()
    found.set_running_or_notify_cancel()  # so that it can be answered after a timeout
    # Not one of the loop's threads, which a program would wait for as it exits.
    threading.Thread(target=lambda: found.set_result(_addresses_of(host)), daemon=True).start()
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            hosts = await asyncio.wrap_future(found)
    except TimeoutError:
        late = f"its host's name was not resolved within {_ANSWER_SECONDS} s"
        raise Unavailable(f"{failure}: {late}") from None
    if not hosts:
        raise Unavailable(f"{failure}: its host's name is unknown")
    return hosts


def _addresses_of(host: str) -> list[str]:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, ValueError):
        return []
    # A link-local address needs its interface, after a percent sign that a URI must escape.
    hosts = [f"{at[0]}%25{at[-1]}" if len(at) > 2 and at[-1] else str(at[0]) for *_, at in found]
    return list(dict.fromkeys(hosts))
