"""Reaches the daemon that a command uses."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Annotated

from evrun import sync
from evrun.cli.options import in_panel
from evrun.client.blocking import block
from evrun.client.client import Client
from evrun.client.connecting import connect, local
from evrun.client.connection.grpc_transport import (
    Credentials,
    GrpcTransport,
    NotOnTcp,
    Tls,
    TlsMismatch,
    require_address,
)
from evrun.errors import InvalidRequest, Unauthenticated, Unavailable
from evrun.wire.addresses import AUTO, find_default_address
from evrun.wire.credentials import checked_token, read_token
from evrun.wire.grpc_options import quieten_grpc
from evrun.wire.status import Status

_FLAGS = {
    "address": "--connect",
    "tls.ca": "--tls-ca",
    "tls.cert": "--tls-cert",
    "tls.key": "--tls-key",
}
_PANEL = "Access to the daemon"


@dataclass(frozen=True, slots=True)
class AccessFlags:
    token_file: Annotated[
        str | None, in_panel(_PANEL, "Its bearer token. Or set EVRUN_TOKEN.", "FILE")
    ] = None
    tls: Annotated[
        bool, in_panel(_PANEL, "Use TLS, and trust public authorities.", name="--tls")
    ] = False
    tls_ca: Annotated[
        str | None, in_panel(_PANEL, "Use TLS, and trust this PEM certificate.", "FILE")
    ] = None
    tls_cert: Annotated[
        str | None, in_panel(_PANEL, "Use TLS, with this client certificate.", "FILE")
    ] = None
    tls_key: Annotated[str | None, in_panel(_PANEL, "The client certificate's key.", "FILE")] = None
    tls_server_name: Annotated[
        str | None, in_panel(_PANEL, "Use TLS, and expect this name in its certificate.", "NAME")
    ] = None


def address_of(flag: str) -> str:
    return find_default_address() if flag == AUTO else flag


def open_client(address: str | None, flags: AccessFlags) -> sync.Client:
    """Without an address, the daemon is a private one."""
    return sync.Client(block(_connect(address, flags)))


@contextlib.asynccontextmanager
async def open_async_client(address: str | None, flags: AccessFlags) -> AsyncIterator[Client]:
    client = await _connect(address, flags)
    try:
        yield client
    finally:
        await client.close()


async def _connect(address: str | None, flags: AccessFlags) -> Client:
    if address is None:
        if flags != AccessFlags():
            raise InvalidRequest("--connect", "is needed with a token file or TLS")
        return await local()
    address = address_of(address)
    quieten_grpc()
    with _in_terms_of_flags():
        return await connect(address, token=_token(flags), tls=_tls(flags))


def fetch_status(address: str, flags: AccessFlags) -> Status:
    """It opens no session, so a daemon that is full or draining still answers."""

    async def fetch() -> Status:
        async with contextlib.aclosing(GrpcTransport(address, credentials)) as transport:
            return await transport.status()

    quieten_grpc()
    with _in_terms_of_flags():
        require_address(address)
        credentials = Credentials(_token(flags), _tls(flags))
        return asyncio.run(fetch())


def _token(flags: AccessFlags) -> str | None:
    if flags.token_file is not None:
        return read_token(flags.token_file, "--token-file")
    if token := os.environ.get("EVRUN_TOKEN"):
        return checked_token(token, "EVRUN_TOKEN")
    path = os.environ.get("EVRUN_TOKEN_FILE")
    return read_token(path, "EVRUN_TOKEN_FILE") if path else None


def _tls(flags: AccessFlags) -> Tls | None:
    tls = Tls(
        ca=flags.tls_ca, cert=flags.tls_cert, key=flags.tls_key, server_name=flags.tls_server_name
    )
    return tls if flags.tls or tls != Tls() else None


@contextlib.contextmanager
def _in_terms_of_flags() -> Iterator[None]:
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
