"""Who may call the daemon."""

import hmac
import ssl
import time

import structlog

from evrun.daemon.rpc.call import Call
from evrun.daemon.settings import Settings
from evrun.errors import Unauthenticated
from evrun.wire.credentials import read_authorities, read_identity, server_tls, token_digest

_SECONDS_BETWEEN_WARNINGS = 10

_log = structlog.get_logger()


class Access:
    """The daemon's TLS identity, and the token or certificates that it asks of callers."""

    def __init__(self, settings: Settings) -> None:
        self.tls: ssl.SSLContext | None = None
        self._token_digest = token_digest(settings.token) if settings.token else None
        self._takes_certificates = settings.tls_client_ca is not None
        self._next_warning = 0.0
        if settings.tls_cert and settings.tls_key:
            # Reading the files first gives errors that name them.
            read_identity(settings.tls_cert, settings.tls_key, ("--tls-cert", "--tls-key"))
            if settings.tls_client_ca:
                read_authorities(settings.tls_client_ca, "--tls-client-ca")
            self.tls = server_tls("h2", settings.tls_cert, settings.tls_key, settings.tls_client_ca)

    @property
    def is_restricted(self) -> bool:
        return self._takes_certificates or self._token_digest is not None

    @property
    def suits_a_network(self) -> bool:
        return self.is_restricted and self.tls is not None

    def check(self, call: Call) -> None:
        if self.is_restricted and not call.is_own and (reason := self._why_refused(call)):
            self.log_refusal(call.peer.label, reason)
            raise Unauthenticated(reason)

    def log_refusal(self, peer: str, reason: str) -> None:
        log = _log.debug  # a stranger must not be able to fill the log
        if (now := time.monotonic()) >= self._next_warning:
            log, self._next_warning = _log.warning, now + _SECONDS_BETWEEN_WARNINGS
        log("access refused", peer=peer, reason=reason)

    def _why_refused(self, call: Call) -> str | None:
        if self._takes_certificates and call.has_certificate:
            return None
        if self._token_digest is None:
            return "this daemon takes only client certificates, on its TLS address"
        if (authorization := call.metadata.pop("authorization", None)) is None:
            return "this daemon needs a bearer token, and the call has none"
        scheme, _, token = authorization.partition(" ")
        if scheme.lower() != "bearer":
            return "authorization must be the word Bearer, a space and the token"
        matches = hmac.compare_digest(token_digest(token), self._token_digest)
        return None if matches else "the bearer token is not this daemon's"
