"""Who may call the daemon."""

import hashlib
import hmac
import time
from typing import Any
from urllib.parse import unquote

import grpc
import structlog

from evrun.daemon.settings import Settings
from evrun.errors import Unauthenticated
from evrun.wire.addresses import is_this_host
from evrun.wire.credentials import read_authorities, read_identity

Context = grpc.aio.ServicerContext[Any, Any]

_SECONDS_BETWEEN_WARNINGS = 10

_log = structlog.get_logger()


class Access:
    """The daemon's TLS identity, and the token or certificates that it asks of callers."""

    def __init__(self, settings: Settings) -> None:
        self.tls: grpc.ServerCredentials | None = None
        self._token_digest = _digest(settings.token) if settings.token else None
        self._takes_certificates = settings.tls_client_ca is not None
        self._next_warning = 0.0
        if settings.tls_cert and settings.tls_key:
            identity = read_identity(
                settings.tls_cert, settings.tls_key, ("--tls-cert", "--tls-key")
            )
            authorities = None
            if settings.tls_client_ca:
                authorities = read_authorities(settings.tls_client_ca, "--tls-client-ca")
            self.tls = grpc.ssl_server_credentials([identity], authorities, bool(authorities))

    @property
    def is_restricted(self) -> bool:
        return self._takes_certificates or self._token_digest is not None

    @property
    def suits_a_network(self) -> bool:
        return self.is_restricted and self.tls is not None

    def check(self, context: Context) -> None:
        if self.is_restricted and (reason := self._why_refused(context)):
            log = _log.debug  # a stranger must not be able to fill the log
            if (now := time.monotonic()) >= self._next_warning:
                log, self._next_warning = _log.warning, now + _SECONDS_BETWEEN_WARNINGS
            log("access refused", peer=context.peer(), reason=reason)
            raise Unauthenticated(reason)

    def _why_refused(self, context: Context) -> str | None:
        # The handshake has already verified any certificate that a peer has.
        if self._takes_certificates and context.auth_context().get("x509_pem_cert"):
            return None
        if self._token_digest is None:
            return "this daemon takes only client certificates, on its TLS address"
        for key, value in context.invocation_metadata() or ():
            if key == "authorization" and isinstance(value, str):
                scheme, _, token = value.partition(" ")
                if scheme.lower() != "bearer":
                    return "authorization must be the word Bearer, a space and the token"
                matches = hmac.compare_digest(_digest(token.strip()), self._token_digest)
                return None if matches else "the bearer token is not this daemon's"
        return "this daemon needs a bearer token, and the call has none"


def is_local(context: Context) -> bool:
    scheme, _, address = unquote(context.peer()).partition(":")
    return scheme.startswith("unix") or is_this_host(address)


def _digest(token: str) -> bytes:
    """Digests are all of one length, so comparing them does not tell the token's."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
