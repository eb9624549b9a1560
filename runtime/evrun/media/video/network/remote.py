"""A camera on the network: how it is reached, and who may have its password."""

import http.client
import socket
import ssl

from evrun.errors import DeadlineExceeded, Error, InvalidRequest, Unauthenticated, Unavailable
from evrun.media.video.network.authorization import basic
from evrun.media.video.network.lockout import Login
from evrun.media.video.network.tls import Trust
from evrun.media.video.network.url import Url
from evrun.media.video.passwords import password_parameters, without_password
from evrun.media.video.source import Source, refusal

MOST_REDIRECTS = 8
REFUSALS = (401, 403)


class Replayed(InvalidRequest):
    """What seemed to be a camera has begun again, so it is a recording. It is never retried."""


class Remote:
    """It lasts for all of a source's connections. Its errors quote nothing that could be secret."""

    def __init__(self, source: Source, timeout: float) -> None:
        home = Url.parse(str(source.location))
        assert home
        self.source = source
        self.home = home
        self.timeout = timeout
        self.proxy = Url.parse(source.proxy) if source.proxy else None
        self.is_connecting = False
        self.password_parameters = password_parameters(home.target)
        account = home.credentials or tuple(self.password_parameters) or home.target
        self.login = Login((home.host, home.port, account))
        self._trust = Trust(source, home)

    def connect(self, url: Url) -> socket.socket:
        self.is_connecting = True
        try:
            if url.is_secure:
                return self._trust.connect(url, lambda: self._dial(url))
            return self._dial(url)
        except (OSError, http.client.HTTPException) as error:
            raise self.unreachable(_obstacle(error), url) from None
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
        """Whether merely asking for it may try a password."""
        return url.target == self.home.target and without_password(url.text) != url.text

    def proxy_headers(self) -> dict[str, str]:
        credentials = self.proxy and self.proxy.credentials
        return {"Proxy-Authorization": basic(credentials)} if credentials else {}

    def unreachable(self, obstacle: str, url: Url | None = None) -> Unavailable:
        where = f" at {url.authority}" if url and url.authority != self.home.authority else ""
        through = " through its proxy" if self.proxy else ""
        return Unavailable(f"{self.source.name!r} cannot be reached{where}{through} ({obstacle})")

    def dropped(self, error: Exception | None = None) -> Error:
        if isinstance(error, TimeoutError):
            return stall(self.source, self.timeout)
        reason = f" ({error.strerror})" if isinstance(error, OSError) and error.strerror else ""
        return Unavailable(f"{self.source.name!r} dropped the connection{reason}")

    def silence(self) -> Error:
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

    def _dial(self, url: Url) -> socket.socket:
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


def stall(source: Source, timeout: float) -> DeadlineExceeded:
    return DeadlineExceeded(f"{source.name!r} stalled: it sent no video for {timeout:g} s")


def no_stream(source: Source) -> Unavailable:
    return Unavailable(f"{source.name!r} has no stream at that path; check the URL")


def no_video(source: Source) -> Unavailable:
    return Unavailable(f"{source.name!r} answers, but not with video; check the URL")


def _obstacle(error: Exception) -> str:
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
