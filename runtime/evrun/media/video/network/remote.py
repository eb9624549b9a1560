"""A camera on the network: how it is reached, whether it is trusted, and who gets its password."""

import contextlib
import functools
import hashlib
import http.client
import socket
import ssl
from collections import deque

from evrun.errors import DeadlineExceeded, Error, InvalidRequest, Unauthenticated, Unavailable
from evrun.media.video.network.login import Login, basic
from evrun.media.video.passwords import password_parameters, without_password
from evrun.media.video.source import Source, refusal
from evrun.media.video.url import Url

MOST_REDIRECTS = 8
REFUSALS = (401, 403)


class NotACamera(InvalidRequest):
    """The URL sent the same video twice, so it is a recording. It is never retried."""


class RemoteCamera:
    """Makes all of one source's connections. Its errors quote nothing that could be secret."""

    def __init__(self, source: Source, timeout: float) -> None:
        home = Url.parse(str(source.location))
        assert home
        self.source = source
        self.home = home  # the source's own URL, from which redirects may lead elsewhere
        self.timeout = timeout
        self.proxy = Url.parse(source.proxy) if source.proxy else None
        self.is_connecting = False
        self.password_parameters = password_parameters(home.target)
        account = home.credentials or tuple(self.password_parameters) or home.target
        self.login = Login((home.host, home.port, account))
        # The (pts, CRC) of packets that earlier HTTP connections gave, so as not to repeat them.
        self.start_of_download: tuple[int | None, int] | None = None
        self.recent_packets: deque[tuple[int | None, int]] = deque(maxlen=2000)

    def connect(self, url: Url) -> socket.socket:
        self.is_connecting = True
        try:
            return self._connect_tls(url) if url.is_secure else self._connect_tcp(url)
        except (OSError, http.client.HTTPException) as error:
            raise self.unreachable(_why_unreachable(error), url) from None
        finally:
            self.is_connecting = False

    def follow(self, reference: str, origin: Url) -> Url:
        """Where a redirect or a playlist leads."""
        url = Url.parse(origin.join(reference))
        if not url or url.scheme[:4] != origin.scheme[:4]:
            raise Unavailable(f"{self.source.name!r} leads to a URL that cannot be followed")
        has_secret = without_password(str(self.source.location)) != self.source.location
        if origin.is_secure and not url.is_secure and has_secret:
            raise refusal(
                self.source,
                f"leads to {url.scheme}://{url.authority}, which has no certificate and could "
                "give its secrets away; name that as the source if you trust the network",
            )
        return url

    def credentials_for(self, url: Url) -> bytes:
        is_trusted = self.home.shares_secrets_with(url)
        return url.credentials or (self.home.credentials if is_trusted else b"")

    def is_login(self, url: Url) -> bool:
        """Whether the URL holds a secret, so that any request for it may count as a login."""
        return url.target == self.home.target and without_password(url.text) != url.text

    def proxy_headers(self) -> dict[str, str]:
        credentials = self.proxy and self.proxy.credentials
        return {"Proxy-Authorization": basic(credentials)} if credentials else {}

    def unreachable(self, reason: str, url: Url | None = None) -> Unavailable:
        where = f" at {url.authority}" if url and url.authority != self.home.authority else ""
        through = " through its proxy" if self.proxy else ""
        return Unavailable(f"{self.source.name!r} cannot be reached{where}{through} ({reason})")

    def connection_lost(self, error: Exception | None = None) -> Error:
        if isinstance(error, TimeoutError):
            return stall(self.source, self.timeout)
        reason = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
        return Unavailable(f"{self.source.name!r} dropped the connection{reason}")

    def timed_out(self) -> Error:
        if self.is_connecting:
            return self.unreachable("it does not answer")
        return stall(self.source, self.timeout)

    def refused(self, url: Url) -> Unauthenticated:
        name = self.source.name
        if not self.home.shares_secrets_with(url):
            return Unauthenticated(
                f"{name!r} leads to {url.authority}, which wants a password and is not given this "
                "camera's; name that server as the source if you trust it"
            )
        return Unauthenticated(
            f"{name!r} refused the user name or password; check those in its URL, and "
            "percent-encode any punctuation in them"
        )

    def _connect_tcp(self, url: Url) -> socket.socket:
        server = self.proxy or url
        connection = http.client.HTTPConnection(server.host, server.port, self.timeout)
        if self.proxy and url.scheme != "http":
            connection.set_tunnel(url.host, url.port, self.proxy_headers())
        try:
            connection.connect()
        except BaseException:
            connection.close()
            raise
        assert isinstance(connection.sock, socket.socket)
        return connection.sock

    def _connect_tls(self, url: Url) -> ssl.SSLSocket:
        """Checks the certificate on the same connection that then carries the secrets."""

        def handshake(context: ssl.SSLContext) -> ssl.SSLSocket:
            return context.wrap_socket(self._connect_tcp(url), server_hostname=url.host)

        source, is_home = self.source, url.host == self.home.host
        if source.pin and is_home:
            connection = handshake(_tls_context(checks=False))
            if (fingerprint := _fingerprint(connection)) == source.pin:
                return connection
            connection.close()
            raise refusal(
                source,
                f"has a certificate that is not the pinned one: its SHA-256 is {fingerprint}; "
                "change the pin only if the camera's certificate was replaced",
            )
        try:
            return handshake(self._checking_context)
        except ssl.SSLCertVerificationError as error:
            reason = error.verify_message.rstrip(".")
        advice = "give its authority's PEM file as the source's ca (--source-ca)"
        if not is_home:
            raise refusal(
                source,
                f"leads to {url.authority}, whose certificate is not trusted ({reason}); {advice}",
            )
        # This second connection only reads the certificate, and sends nothing.
        with contextlib.suppress(OSError), handshake(_tls_context(checks=False)) as look:
            advice += f", or, if the camera's own has the SHA-256 {_fingerprint(look)}, give that "
            advice += "as its pin (--source-pin)"
        raise refusal(source, f"has a certificate that is not trusted ({reason}); {advice}")

    @functools.cached_property
    def _checking_context(self) -> ssl.SSLContext:
        context = _tls_context(checks=True)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if self.source.ca:
            context.load_verify_locations(self.source.ca)
        else:
            context.load_default_certs()
        return context


def stall(source: Source, timeout: float) -> DeadlineExceeded:
    return DeadlineExceeded(f"{source.name!r} stalled: it sent no video for {timeout:g} s")


def no_stream(source: Source) -> Unavailable:
    return Unavailable(f"{source.name!r} has no stream at that path; check the URL")


def no_video(source: Source) -> Unavailable:
    return Unavailable(f"{source.name!r} answers, but not with video; check the URL")


def _why_unreachable(error: Exception) -> str:
    match error:
        case socket.gaierror():
            return "its host's name is unknown"
        case TimeoutError():
            return "it does not answer"
        case ssl.SSLError():
            return f"it does not speak TLS 1.2 or later: {getattr(error, 'reason', 'no reason')}"
        case OSError(strerror=str(reason)):
            return reason
    return "the proxy refuses"


def _tls_context(checks: bool) -> ssl.SSLContext:
    # From Python 3.13 on, create_default_context refuses most home-made authorities.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_ciphers("DEFAULT")  # Python's own list lacks the RSA key exchange of many cameras
    if not checks:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _fingerprint(connection: ssl.SSLSocket) -> str:
    return hashlib.sha256(connection.getpeercert(binary_form=True) or b"").hexdigest()
