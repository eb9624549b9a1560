"""A client's name, token and TLS files, in the form that gRPC takes."""

import os
from dataclasses import dataclass

import grpc

from evrun.errors import InvalidRequest
from evrun.wire.credentials import PathLike, checked_token, read_authorities, read_identity
from evrun.wire.identity import Identity


@dataclass(frozen=True, slots=True, kw_only=True)
class Tls:
    """How a client checks a daemon's certificate, and proves who it is. Each file is PEM.

    Attributes:
        ca: The authority that signed the daemon's certificate. By default, gRPC's public ones.
        cert: This client's certificate, for a daemon that demands one. It needs `key`.
        key: The unencrypted private key of `cert`.
        server_name: The name in the daemon's certificate, if it is not the address's host.
    """

    ca: PathLike | None = None
    cert: PathLike | None = None
    key: PathLike | None = None
    server_name: str | None = None


TlsChoice = Tls | PathLike | bool | grpc.ChannelCredentials | None


class Credentials:
    """A token and TLS files, checked and read at once so that a mistake in them is named."""

    def __init__(self, who: Identity, token: str | None = None, tls: TlsChoice = None) -> None:
        self.metadata = who.metadata
        if token is not None:
            self.metadata += (("authorization", f"Bearer {checked_token(token, 'token')}"),)
        self.server_name: str | None = None
        self.tls: grpc.ChannelCredentials | None = None
        if isinstance(tls, str | os.PathLike) or tls is True:
            tls = Tls(ca=None if tls is True else tls)
        if isinstance(tls, Tls):
            self.tls, self.server_name = _read_tls(tls), tls.server_name
        elif isinstance(tls, grpc.ChannelCredentials):
            self.tls = tls
        elif tls not in (None, False):
            raise InvalidRequest(
                "tls", f"must be True, a CA file's path or an evrun.Tls, got {type(tls).__name__}"
            )


def _read_tls(tls: Tls) -> grpc.ChannelCredentials:
    authorities = None if tls.ca is None else read_authorities(tls.ca, "tls.ca")
    if tls.cert is None and tls.key is None:
        return grpc.ssl_channel_credentials(authorities)
    if tls.cert is None or tls.key is None:
        missing = "tls.key" if tls.key is None else "tls.cert"
        raise InvalidRequest(missing, "is needed too: a client certificate goes with its key")
    identity = read_identity(tls.cert, tls.key, ("tls.cert", "tls.key"))
    return grpc.ssl_channel_credentials(authorities, *identity)
