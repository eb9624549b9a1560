"""Stands between FFmpeg and an RTSP camera, since FFmpeg takes no socket of ours for RTSP."""

import contextlib
import itertools
import math
import secrets
import selectors
import socket
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable

from evrun.errors import Error, Unavailable
from evrun.media.video.network.login import Challenge
from evrun.media.video.network.remote import MOST_REDIRECTS, REFUSALS, RemoteCamera, no_video
from evrun.media.video.network.rtsp_messages import RtspMessage, RtspSplitter
from evrun.media.video.url import Url, header_text

_CHUNK = 1 << 16
_POLL_SECONDS, _TURN_POLL_SECONDS = 0.1, 0.01
_TEARDOWN_SECONDS = 0.2


class RtspRelay:
    """FFmpeg opens `alias`, on loopback, and never learns the camera's URL or password.

    The alias is random, and nothing is relayed for a caller that does not know it. `waiting` is
    called while another source has the account's turn.
    """

    def __init__(self, remote: RemoteCamera, waiting: Callable[[], None]) -> None:
        self.remote = remote
        self.waiting = waiting
        self.failure: Error | None = None  # the true cause of whatever FFmpeg then reports
        self._ends = math.inf
        # For video over UDP, FFmpeg opens sockets of the same family as this one.
        is_ipv6 = ":" in remote.home.host and not remote.proxy
        host, family = ("::1", socket.AF_INET6) if is_ipv6 else ("127.0.0.1", socket.AF_INET)
        try:
            self._listener = socket.create_server((host, 0), family=family)
        except OSError as error:
            raise remote.unreachable(f"no port on loopback: {error.strerror}") from None
        port = self._listener.getsockname()[1]
        self.alias = Url("rtsp", host, port, f"/{secrets.token_hex(16)}", b"").text
        name = f"evrun {remote.source.name} relay"
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    @property
    def is_over(self) -> bool:
        return time.monotonic() > self._ends

    def interrupt(self) -> None:
        """Ends the relay, after leaving FFmpeg a moment to send its TEARDOWN."""
        self._ends = min(self._ends, time.monotonic() + _TEARDOWN_SECONDS)

    def close(self) -> None:
        self.interrupt()
        self._thread.join(_TEARDOWN_SECONDS)

    def _run(self) -> None:
        remote = self.remote
        url: Url | None = remote.home
        with self._listener:
            for redirects in itertools.count():
                if not url or not (ffmpeg := self._accept()):
                    return
                with ffmpeg:  # set `failure` before FFmpeg sees the connection close
                    try:
                        if redirects == MOST_REDIRECTS:
                            name = remote.source.name
                            raise Unavailable(f"{name!r} redirects more than {redirects} times")
                        with remote.connect(url) as camera:
                            url = _RelayedConnection(self, url, ffmpeg, camera).run()
                    except Error as error:
                        self.failure, url = error, None
                    except OSError as error:
                        self.failure, url = remote.connection_lost(error), None
                    except ValueError:
                        self.failure, url = no_video(remote.source), None
                    finally:
                        remote.login.end_turn(None)

    def _accept(self) -> socket.socket | None:
        with selectors.DefaultSelector() as selector, contextlib.ExitStack() as strangers:
            selector.register(self._listener, selectors.EVENT_READ)
            while not self.is_over:
                for key, _ in selector.select(_POLL_SECONDS):
                    with contextlib.suppress(OSError):
                        if (caller := key.fileobj) is self._listener:
                            caller = strangers.enter_context(self._listener.accept()[0])
                            selector.register(caller, selectors.EVENT_READ)
                            continue
                        assert isinstance(caller, socket.socket)
                        selector.unregister(caller)
                        if self.alias.encode() in caller.recv(256, socket.MSG_PEEK):
                            return caller.dup()
                        caller.close()
        return None


class _RelayedConnection:
    """One connection to the camera. A single thread serves both ways, as TLS requires."""

    def __init__(
        self, relay: RtspRelay, url: Url, ffmpeg: socket.socket, camera: socket.socket
    ) -> None:
        self._relay, self._remote, self._login = relay, relay.remote, relay.remote.login
        self._url, self._ffmpeg, self._camera = url, ffmpeg, camera
        self._credentials = self._remote.credentials_for(url)
        self._challenge: Challenge | None = None
        self._unsent: deque[RtspMessage] = deque()
        self._asked: RtspMessage | None = None
        self._numbers = itertools.count(1)
        self._is_signed = self._is_login = self._was_stale = self._is_playing = False
        self._redirect: Url | None = None

    def run(self) -> Url | None:
        """Returns where the camera redirects to, if it does."""
        self._ffmpeg.settimeout(self._remote.timeout)
        self._ffmpeg.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._camera.setblocking(False)  # what is readable may be only a part of a TLS record
        with selectors.DefaultSelector() as selector:
            handlers = {self._ffmpeg: self._from_ffmpeg, self._camera: self._from_camera}
            for side, handle in handlers.items():
                selector.register(side, selectors.EVENT_READ, (side, RtspSplitter(), handle))
            while not (self._relay.is_over or self._redirect):
                self._send_requests()
                if len(selector.get_map()) == 1 and not (self._unsent or self._asked):
                    break
                seconds = _TURN_POLL_SECONDS if self._unsent else _POLL_SECONDS
                for key, _ in selector.select(seconds):
                    side, splitter, handle = key.data
                    try:
                        received = side.recv(_CHUNK)
                    except (ssl.SSLWantReadError, BlockingIOError):
                        continue
                    except ConnectionResetError:
                        received = b""
                    if not received and side is self._camera:
                        return self._redirect  # FFmpeg reports the cause, from the last reply
                    if not received:  # FFmpeg has gone, but its TEARDOWN may be unsent
                        selector.unregister(side)
                    for item in splitter.split(received):
                        handle(item)
        return self._redirect

    def _from_ffmpeg(self, item: RtspMessage | bytes) -> None:
        if isinstance(item, RtspMessage) and item.status is None:
            self._unsent.append(item)
        else:
            self._to_camera(bytes(item))

    def _send_requests(self) -> None:
        while self._unsent:
            self._is_signed = bool(self._challenge)
            self._is_login = self._is_signed or self._remote.is_login(self._url)
            if self._is_login and not self._login.take_turn():
                if not self._login.lockout_seconds:
                    self._relay.waiting()
                    return
                if not self._is_playing:
                    raise self._remote.refused(self._url)
                # Video that still flows is kept, with no more tries of the password.
                self._is_signed = self._is_login = False
            self._asked = self._unsent.popleft()
            self._to_camera(bytes(self._for_camera(self._asked)))

    def _for_camera(self, asked: RtspMessage) -> RtspMessage:
        method, _, rest = asked.first_line.partition(" ")
        uri, _, version = rest.rpartition(" ")
        if uri.startswith(self._relay.alias):
            track, url = uri.removeprefix(self._relay.alias), self._url.text
            uri = url.removesuffix("/") + track if track else url
        request = RtspMessage(f"{method} {uri} {version}", asked.headers, asked.body)
        request.set("CSeq", str(next(self._numbers)))
        if self._challenge and self._is_signed:
            request.set("Authorization", self._challenge.answer(self._credentials, method, uri))
        return request

    def _from_camera(self, item: RtspMessage | bytes) -> None:
        if isinstance(item, RtspMessage) and item.status and (asked := self._asked):
            self._asked = None
            if self._will_retry(item):
                self._unsent.appendleft(asked)
                return
            self._take_reply(item, item.status, asked)
        with contextlib.suppress(ConnectionError):  # FFmpeg does not wait for the last reply
            self._ffmpeg.sendall(bytes(item))

    def _will_retry(self, reply: RtspMessage) -> bool:
        offers = reply.all("WWW-Authenticate") if reply.status == 401 else []
        challenge = Challenge.best_of(offers) if self._credentials else None
        is_stale = bool(challenge and challenge.is_stale and not self._was_stale)
        self._was_stale = is_stale
        will_retry = bool(challenge) and (is_stale or not self._challenge)
        if will_retry:
            self._login.end_turn(None)
        elif challenge and self._challenge and self._is_signed and self._is_playing:
            # Some cameras let a nonce expire, and do not call it stale.
            will_retry = challenge.nonce != self._challenge.nonce and self._login.retry_at_once()
        self._challenge = challenge or self._challenge  # its nonce may suit the next keep-alive
        return will_retry

    def _take_reply(self, reply: RtspMessage, status: int, asked: RtspMessage) -> None:
        is_refused, method = status in REFUSALS, asked.first_line.partition(" ")[0]
        if self._is_login:
            # Many cameras answer the first OPTIONS whatever the password.
            is_accepted = status < 300 and (method != "OPTIONS" or self._is_playing)
            self._login.end_turn(is_accepted if is_accepted or is_refused else None)
        if is_refused and not self._is_playing:
            raise self._remote.refused(self._url)
        self._is_playing |= method == "PLAY" and status < 300
        if self._challenge:
            self._challenge.note_next_nonce(reply.get("Authentication-Info"))
        reply.set("CSeq", asked.get("CSeq"))
        if 300 <= status < 400:
            self._redirect = self._remote.follow(header_text(reply.get("Location")), self._url)
            reply.set("Location", self._relay.alias)
        transport = reply.get("Transport")
        if "server_port" in transport and "source=" not in transport:  # UDP bypasses the relay
            reply.set("Transport", f"{transport};source={self._camera.getpeername()[0]}")

    def _to_camera(self, data: bytes) -> None:
        self._camera.settimeout(self._remote.timeout)
        self._camera.sendall(data)
        self._camera.setblocking(False)
