"""The flags that say which daemon a command uses, and the connection to it."""

import asyncio
import contextlib
import functools
import os
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from dataclasses import dataclass

from evrun import sync
from evrun.cli.common.flags import flag
from evrun.client.blocking import block
from evrun.client.client import Client
from evrun.client.connecting import connect
from evrun.client.connection.grpc_credentials import Credentials, Tls
from evrun.client.connection.grpc_transport import (
    GrpcTransport,
    NotOnTcp,
    TlsMismatch,
    require_address,
    routes_to,
)
from evrun.client.local import local
from evrun.errors import InvalidRequest, Unauthenticated, Unavailable
from evrun.wire.addresses import AUTO, find_default_address
from evrun.wire.credentials import checked_token, read_token
from evrun.wire.grpc_options import quieten_grpc
from evrun.wire.identity import Identity, Priority
from evrun.wire.status import Status

_FLAGS = {"address": "--connect", "name": "--name"}
_FLAGS |= {f"tls.{f}": f"--tls-{f}" for f in ("ca", "cert", "key")}
_access = functools.partial(flag, rich_help_panel="Access to the daemon")


@dataclass(frozen=True, kw_only=True)
class DaemonFlags:
    connect: str | None = flag(
        "ADDRESS",
        "Use the daemon at unix:PATH or HOST:PORT, or auto for your own evrun serve.",
        show_default="a private daemon",
    )
    token_file: str | None = _access("FILE", "Its bearer token. Or set EVRUN_TOKEN.")
    tls: bool = _access("", "Use TLS, and trust public authorities.", False)
    tls_ca: str | None = _access("FILE", "Use TLS, and trust this PEM certificate.")
    tls_cert: str | None = _access("FILE", "Use TLS, with this client certificate.")
    tls_key: str | None = _access("FILE", "The client certificate's key.")
    tls_server_name: str | None = _access(
        "NAME", "Use TLS, and expect this name in the certificate instead of the address."
    )

    def _address(self) -> str:
        return find_default_address() if self.connect in (None, AUTO) else str(self.connect)

    def _token(self) -> str | None:
        if self.token_file is not None:
            return read_token(self.token_file, "--token-file")
        if token := os.environ.get("EVRUN_TOKEN"):
            return checked_token(token, "EVRUN_TOKEN")
        path = os.environ.get("EVRUN_TOKEN_FILE")
        return read_token(path, "EVRUN_TOKEN_FILE") if path else None

    def _tls(self) -> Tls | None:
        tls = Tls(
            ca=self.tls_ca, cert=self.tls_cert, key=self.tls_key, server_name=self.tls_server_name
        )
        return tls if self.tls or tls != Tls() else None


@dataclass(frozen=True, kw_only=True)
class StatusFlags(DaemonFlags):
    """For a command that only watches. It opens no session, so a full daemon answers it."""

    connect: str = flag("ADDRESS", "The daemon's unix:PATH or HOST:PORT, or auto for yours.", AUTO)

    def fetch_status(self) -> tuple[str, Status]:
        """With the daemon's address."""

        async def fetch() -> tuple[str, Status]:
            async with contextlib.aclosing(self.statuses()) as statuses:
                return await anext(statuses)

        return asyncio.run(fetch())

    async def statuses(self) -> AsyncGenerator[tuple[str, Status], None]:
        """The same, each time that it is asked, over one connection."""
        address = self._address()
        with _errors_naming_flags():
            require_address(address)
            credentials = Credentials(Identity(), self._token(), self._tls())
            route, *_ = await routes_to(address)
            async with contextlib.aclosing(GrpcTransport(address, credentials, route)) as transport:
                while True:
                    yield address, await transport.status()


@dataclass(frozen=True, kw_only=True)
class ClientFlags(DaemonFlags):
    """For a command that runs jobs. Its methods take the command's name."""

    name: str | None = flag(
        "TEXT", "What the daemon calls this client.", show_default="the command's name"
    )
    priority: Priority = flag(
        None, "A background client gets the time that the others leave.", "normal"
    )

    def sync_client(self, command: str) -> sync.Client:
        return sync.Client(block(self._open(command)))

    @contextlib.asynccontextmanager
    async def client(self, command: str) -> AsyncIterator[Client]:
        client = await self._open(command)
        try:
            yield client
        finally:
            await client.close()

    async def _start_private_daemon(self) -> Client:
        return await local()

    async def _open(self, command: str) -> Client:
        if self.connect is None:
            if self.token_file is not None or self._tls():
                raise InvalidRequest("--connect", "is needed with a token file or TLS")
            if (self.name, self.priority) != (None, ClientFlags.priority):
                raise InvalidRequest("--connect", "is needed with --name or --priority")
            return await self._start_private_daemon()
        address, name = self._address(), f"evrun {command}" if self.name is None else self.name
        with _errors_naming_flags():
            return await connect(
                address, token=self._token(), tls=self._tls(), name=name, priority=self.priority
            )


@dataclass(frozen=True, kw_only=True)
class ModelClientFlags(ClientFlags):
    """For a command that uses models."""

    models: str | None = flag("FOLDER", "The models of a private daemon.")

    def __post_init__(self) -> None:
        if self.models is not None and self.connect is not None:
            rule = "cannot go with --connect; that daemon has the folder that it was started with"
            raise InvalidRequest("--models", rule)

    async def _start_private_daemon(self) -> Client:
        try:
            return await local(models=self.models)
        except InvalidRequest as error:
            raise InvalidRequest("--models", error.reason) from None


@contextlib.contextmanager
def _errors_naming_flags() -> Iterator[None]:
    """Makes a failure to connect one line, which says what flag to change."""
    quieten_grpc()
    try:
        yield
    except InvalidRequest as error:
        raise InvalidRequest(_FLAGS.get(error.field, error.field), error.reason) from None
    except TlsMismatch as error:
        raise Unavailable(f"{error}; check --connect and --tls-ca") from None
    except Unauthenticated as error:
        flags = "--token-file or EVRUN_TOKEN, or --tls-cert and --tls-key"
        raise Unauthenticated(f"{error}; credentials come from {flags}") from None
    except NotOnTcp:
        raise
    except Unavailable as error:
        advice = "check --connect, or start one with 'evrun serve --listen ADDRESS'"
        raise Unavailable(f"{error}; {advice}") from None
