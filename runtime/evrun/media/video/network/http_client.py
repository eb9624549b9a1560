"""HTTP requests to a camera, with its redirects, logins and cookies."""

import contextlib
import http.client
import http.cookiejar
import io
import itertools
import re
import time
import urllib.request
from collections.abc import Callable, Mapping

from evrun.errors import Unauthenticated, Unavailable
from evrun.media.video.network.login import Challenge
from evrun.media.video.network.remote import MOST_REDIRECTS, REFUSALS, RemoteCamera, no_stream
from evrun.media.video.url import Url, header_text

_REDIRECTS = (301, 302, 303, 307, 308)
_TURN_POLL_SECONDS = 0.01
_HEADERS = {"User-Agent": "evrun", "Accept": "*/*", "Connection": "close"}
_PAGES = ("text/html", "text/xml", "application/xml", "application/json", "text/plain")
_STATUS = re.compile(rb"(?:HTTP\S*|ICY)\s+([0-9]{3})", re.IGNORECASE)
_HEADER = re.compile(rb"[!-9;-~]+:|[ \t]")
_MOST_LINES, _LONGEST_LINE = 100, 1 << 14


class HttpClient:
    """`waiting` is called while another source has the account's turn, and may raise."""

    def __init__(self, remote: RemoteCamera, waiting: Callable[[], None]) -> None:
        self._remote = remote
        self._waiting = waiting
        self._cookies = http.cookiejar.CookieJar()

    def get(self, url: Url, headers: Mapping[str, str]) -> tuple[Url, http.client.HTTPResponse]:
        """A successful response, and where it came from."""
        remote, name = self._remote, self._remote.source.name
        for _ in range(MOST_REDIRECTS):
            response = self._get_with_login(url, headers)
            if 200 <= response.status < 300:
                return url, response
            response.close()
            if response.status in REFUSALS:
                raise remote.refused(url)
            if response.status == 404:
                raise no_stream(remote.source)
            if response.status not in _REDIRECTS or "Location" not in response.headers:
                raise Unavailable(f"{name!r} cannot be opened (HTTP status {response.status})")
            url = remote.follow(header_text(response.headers["Location"]), url)
        raise Unavailable(f"{name!r} redirects more than {MOST_REDIRECTS} times")

    def _get_with_login(self, url: Url, headers: Mapping[str, str]) -> http.client.HTTPResponse:
        """Asks for a new challenge each time: a refused old nonce looks like a wrong password."""
        response = self._get_in_turn(url, headers)
        credentials = self._remote.credentials_for(url)
        for is_first in (True, False):
            challenge = _challenge_in(response)
            if not (credentials and challenge and (is_first or challenge.is_stale)):
                break
            response.close()
            answer = challenge.answer(credentials, "GET", url.target)
            response = self._get_in_turn(url, {**headers, "Authorization": answer})
        return response

    def _get_in_turn(self, url: Url, headers: Mapping[str, str]) -> http.client.HTTPResponse:
        remote, login, is_accepted = self._remote, self._remote.login, None
        is_signed = "Authorization" in headers
        if not (is_signed or remote.is_login(url)):
            return self._request(url, headers)
        while not login.take_turn():
            if login.lockout_seconds:
                raise remote.refused(url)
            self._waiting()
            time.sleep(_TURN_POLL_SECONDS)
        try:
            response = self._request(url, headers)
            challenge = _challenge_in(response)
            will_retry = challenge and (
                challenge.is_stale if is_signed else remote.home.credentials
            )
            if response.status in REFUSALS and not will_retry:
                is_accepted = False
            elif remote.password_parameters and remote.is_login(url) and _is_page(response):
                # This is how cameras that take a password in the query refuse it.
                response.close()
                is_accepted = False
                raise Unauthenticated(
                    f"{remote.source.name!r} answers, but not with video; check the URL and the "
                    "password in it"
                )
            elif response.status < 300:
                is_accepted = True
            return response
        finally:
            login.end_turn(is_accepted)

    def _request(self, url: Url, headers: Mapping[str, str]) -> http.client.HTTPResponse:
        remote, target = self._remote, url.target
        request = urllib.request.Request(url.text, None, {**_HEADERS, **headers})
        request.add_header("Host", url.authority)
        self._cookies.add_cookie_header(request)
        sent = dict(request.header_items())
        if remote.proxy and not url.is_secure:
            target, sent = url.text, sent | remote.proxy_headers()
        connection = http.client.HTTPConnection(url.host, url.port)
        connection.response_class = _Response
        # The response keeps the socket open for as long as it needs it.
        with contextlib.closing(remote.connect(url)) as connection.sock:
            try:
                connection.request("GET", target, headers=sent)
                response = connection.getresponse()
            except OSError as error:
                raise remote.connection_lost(error) from None
            except (http.client.HTTPException, ValueError):
                raise Unavailable(
                    f"{remote.source.name!r} answers, but not in HTTP; check the URL"
                ) from None
        self._cookies.extract_cookies(response, request)
        return response


class _Response(http.client.HTTPResponse):
    """Accepts the ways in which cameras bend HTTP, as players do."""

    def begin(self) -> None:
        """Tidies the head, since http.client ignores every header after a malformed one."""
        stream = self.fp
        lines = itertools.islice(iter(lambda: stream.readline(_LONGEST_LINE), b""), _MOST_LINES)
        head = []
        for line in filter(bytes.strip, lines):
            if not (status := _STATUS.match(line)):
                raise http.client.BadStatusLine("")
            headers = filter(_HEADER.match, itertools.takewhile(bool, map(bytes.rstrip, lines)))
            head += [b"HTTP/1.1 " + status[1], *headers, b"", b""]
            if status[1] != b"100":
                break
            head.clear()
        self.fp = io.BufferedReader(io.BytesIO(b"\r\n".join(head)))
        try:
            super().begin()
        finally:
            self.fp = stream
        if self.length == 0 and self.headers.get_content_maintype() == "multipart":
            self.length = None  # an MJPEG camera's way to say that it has no end

    def _get_chunk_left(self) -> int | None:
        """Accepts chunks that end in a bare LF, where http.client would skip two bytes.

        These names are undocumented. A Python without either still reads chunks that end in CRLF.
        """
        if getattr(self, "chunk_left", None) == 0:
            self.fp.readline(2)
            self.chunk_left = None
        return super()._get_chunk_left()  # type: ignore[misc, no-any-return]


def _challenge_in(response: http.client.HTTPResponse) -> Challenge | None:
    offers = response.headers.get_all("WWW-Authenticate", []) if response.status == 401 else []
    return Challenge.best_of(offers)


def _is_page(response: http.client.HTTPResponse) -> bool:
    """Whether it is text. The body counts too, as servers give playlists and video a text type."""
    if response.status != 200 or response.headers.get_content_type() not in _PAGES:
        return False
    with contextlib.suppress(OSError, http.client.HTTPException):
        start = response.peek(1).lstrip()[:16]
        return start.isascii() and not start.startswith((b"#EXTM3U", b"--", b"\0", b"G@", b"FLV"))
    return False
