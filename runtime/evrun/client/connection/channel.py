"""Opens a gRPC channel to a daemon, with the caller's credentials."""

import asyncio
import os
import re
from dataclasses import dataclass
from typing import Any

import grpc

from evkernels.errors import shown
from evrun.client.connection.routes import Route
from evrun.errors import Error, InvalidRequest, Unauthenticated, Unavailable
from evrun.v1 import runtime_pb2
from evrun.v1.runtime_pb2_grpc import RuntimeServiceStub
from evrun.wire.convert import decode
from evrun.wire.credentials import PathLike, checked_token, read_authorities, read_identity
from evrun.wire.grpc_errors import from_rpc_error
from evrun.wire.status import Status
from evrun.wire.transport import CLIENT_OPTIONS, is_loopback

_ANSWER_SECONDS = 10
_SERVER_NAME = "grpc.ssl_target_name_override"
_RESOLVER = re.compile("^(dns:/*|ipv[46]:)")
_HUNG_UP = re.compile("Socket closed|reset by peer|Broken pipe|CERTIFICATE_REQUIRED|_ALERT_")
_UNTRUSTED = re.compile("CERTIFICATE_VERIFY_FAILED(: [^:]+)?")
_WRONG_NAME = re.compile("Hostname Verification|is not in peer certificate")


class TlsMismatch(Unavailable):
    """Something answers at the address, but the two ends disagree about TLS."""


class NotOnTcp(Unavailable):
    """Nothing listens on that port of this host."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Tls:
    """How to trust a daemon, and to prove who we are. Each file is PEM."""

    ca: PathLike | None = None  # the authority of the daemon's certificate; default: gRPC's list
    cert: PathLike | None = None
    key: PathLike | None = None
    server_name: str | None = None  # the name in its certificate, if not the address's host


TlsChoice = Tls | PathLike | bool | grpc.ChannelCredentials | None


class Credentials:
    """Checked and read at once, so that a mistake is not reported as a failure to connect."""

    def __init__(self, token: str | None = None, tls: TlsChoice = None) -> None:
        self.metadata: tuple[tuple[str, str], ...] = ()
        if token is not None:
            self.metadata = (("authorization", f"Bearer {checked_token(token, 'token')}"),)
        self.options = CLIENT_OPTIONS
        self.tls: grpc.ChannelCredentials | None = None
        if isinstance(tls, str | os.PathLike) or tls is True:
            tls = Tls(ca=None if tls is True else tls)
        if isinstance(tls, Tls):
            self.tls = _read(tls)
            if tls.server_name:
                self.options += ((_SERVER_NAME, tls.server_name),)
        elif isinstance(tls, grpc.ChannelCredentials):
            self.tls = tls
        elif tls not in (None, False):
            raise InvalidRequest(
                "tls", f"must be True, a CA file's path or an evrun.Tls, got {type(tls).__name__}"
            )


class Channel:
    def __init__(self, address: str, credentials: Credentials, route: Route | None = None) -> None:
        self.address = address
        self._credentials = credentials
        self._is_closed = False
        target, authority = route or Route(address)
        options = credentials.options
        if authority and _SERVER_NAME not in dict(options):
            options += (("grpc.default_authority", authority),)  # TLS checks this name
        if credentials.tls:
            self._channel = grpc.aio.secure_channel(target, credentials.tls, options)
        else:
            self._channel = grpc.aio.insecure_channel(target, options)
        self._stub: Any = RuntimeServiceStub(self._channel)  # type: ignore[no-untyped-call]

    @property
    def is_connected(self) -> bool:
        return self._channel.get_state() is grpc.ChannelConnectivity.READY

    def start_session(self) -> Any:
        return self._stub.Session(metadata=self._credentials.metadata)

    async def status(self) -> Status:
        request, metadata = runtime_pb2.GetStatusRequest(), self._credentials.metadata
        failure = f"no status came from a daemon at {self.address}"
        try:
            response = await self._stub.GetStatus(
                request, metadata=metadata, timeout=_ANSWER_SECONDS
            )
        except grpc.aio.AioRpcError as error:
            refusal = self.explain(error, failure)
        except asyncio.CancelledError:
            caller = asyncio.current_task()
            if not self._is_closed or (caller and caller.cancelling()):
                raise
            refusal = Unavailable(f"{failure}: the session ended")  # closing cancels gRPC's calls
        else:
            return decode(Status, response, strict=False)
        raise refusal  # with no context, which would keep the call, and so its connection, alive

    def explain(self, error: grpc.aio.AioRpcError, what_happened: str) -> Error:
        """A failed handshake has no status of its own; there is only gRPC's text."""
        cause, details = from_rpc_error(error, what_happened), error.details() or ""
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

    async def aclose(self) -> None:
        self._is_closed = True
        await self._channel.close()


def require_address(address: object) -> None:
    if not isinstance(address, str) or ":" not in address:
        raise InvalidRequest("address", f"must be unix:PATH or HOST:PORT, got {shown(address)}")


def _read(tls: Tls) -> grpc.ChannelCredentials:
    authorities = None if tls.ca is None else read_authorities(tls.ca, "tls.ca")
    if tls.cert is None and tls.key is None:
        return grpc.ssl_channel_credentials(authorities)
    if tls.cert is None or tls.key is None:
        missing = "tls.key" if tls.key is None else "tls.cert"
        raise InvalidRequest(missing, "is needed too: a client certificate goes with its key")
    identity = read_identity(tls.cert, tls.key, ("tls.cert", "tls.key"))
    return grpc.ssl_channel_credentials(authorities, *identity)
