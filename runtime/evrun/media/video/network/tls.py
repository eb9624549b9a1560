"""Checks a camera's certificate, on the connection that then carries its secrets."""

import contextlib
import functools
import hashlib
import socket
import ssl
from collections.abc import Callable

from evrun.media.video.network.url import Url
from evrun.media.video.source import Source, refusal


class Trust:
    def __init__(self, source: Source, home: Url) -> None:
        self._source = source
        self._home = home

    def connect(self, url: Url, dial: Callable[[], socket.socket]) -> ssl.SSLSocket:
        source, is_home = self._source, url.host == self._home.host
        if source.pin and is_home:
            connection = _unchecked().wrap_socket(dial(), server_hostname=url.host)
            if (fingerprint := _fingerprint(connection)) == source.pin:
                return connection
            connection.close()
            raise refusal(
                source,
                f"has a certificate that is not the pinned one: its SHA-256 is {fingerprint}; "
                "change the pin only if the camera's certificate was replaced",
            )
        try:
            return self._checked.wrap_socket(dial(), server_hostname=url.host)
        except ssl.SSLCertVerificationError as error:
            reason = error.verify_message.rstrip(".")
        advice = "give its authority's PEM file as the source's ca (--source-ca)"
        if not is_home:
            raise refusal(
                source,
                f"leads to {url.authority}, whose certificate is not trusted ({reason}); {advice}",
            )
        with (
            contextlib.suppress(OSError),
            _unchecked().wrap_socket(dial(), server_hostname=url.host) as look,  # it sends nothing
        ):
            advice += f", or, if the camera's own has the SHA-256 {_fingerprint(look)}, give that "
            advice += "as its pin (--source-pin)"
        raise refusal(source, f"has a certificate that is not trusted ({reason}); {advice}")

    @functools.cached_property
    def _checked(self) -> ssl.SSLContext:
        context = _context()
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if self._source.ca:
            context.load_verify_locations(self._source.ca)
        else:
            context.load_default_certs()
        return context


def _context() -> ssl.SSLContext:
    # From Python 3.13 on, create_default_context refuses most home-made authorities.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_ciphers("DEFAULT")  # Python's own list lacks the RSA key exchange of many cameras
    return context


def _unchecked() -> ssl.SSLContext:
    context = _context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _fingerprint(connection: ssl.SSLSocket) -> str:
    return hashlib.sha256(connection.getpeercert(binary_form=True) or b"").hexdigest()
