"""Reaches the daemon that a command uses."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from evrun.client.channel import Channel, Credentials, Tls, TlsMismatch, require_address
from evrun.errors import InvalidRequest, Unauthenticated, Unavailable
from evrun.sync import Client, connect, local
from evrun.wire.credentials import checked_token, read_token
from evrun.wire.grpc_log import quieten_grpc
from evrun.wire.status import Status

_FLAGS = {
    "address": "--connect",
    "tls.ca": "--tls-ca",
    "tls.cert": "--tls-cert",
    "tls.key": "--tls-key",
}


class AccessFlags(NamedTuple):
    token_file: str | None
    tls: bool
    tls_ca: str | None
    tls_cert: str | None
    tls_key: str | None


def open_client(address: str | None, flags: AccessFlags) -> Client:
    """Without an address, the daemon is a private one."""
    if address is None:
        if any(flags):
            raise InvalidRequest("--connect", "is needed with a token file or TLS")
        return local()
    quieten_grpc()
    with _in_terms_of_flags():
        return connect(address, token=_token(flags), tls=_tls(flags))


def fetch_status(address: str, flags: AccessFlags) -> Status:
    """It opens no session, so a daemon that is full or draining still answers."""

    async def fetch() -> Status:
        async with contextlib.aclosing(Channel(address, credentials)) as channel:
            return await channel.status()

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
    tls = Tls(ca=flags.tls_ca, cert=flags.tls_cert, key=flags.tls_key)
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
    except Unavailable as error:
        raise Unavailable(f"{error}; check --connect, or start one with 'evrun serve'") from None
