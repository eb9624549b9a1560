"""Servers on loopback that answer as a test tells them to, and remember what they were asked."""

import base64
import contextlib
import hashlib
import http.client
import io
import re
import select
import socket
import socketserver
import ssl
import threading
from typing import NamedTuple

from PIL import Image

from evrun import media


class Request(NamedTuple):
    method: str
    target: str
    protocol: str
    headers: http.client.HTTPMessage
    socket: socket.socket

    def reply(self, status=200, body=b"", length=True, **headers):
        if length:
            headers.setdefault("Content_Length", len(body))
        if "CSeq" in self.headers:
            headers["CSeq"] = self.headers["CSeq"]
        lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items()]
        self.socket.sendall(f"{self.protocol} {status} So\r\n{''.join(lines)}\r\n".encode() + body)


class Server(socketserver.ThreadingTCPServer):
    """Calls `answer(request)` for each HTTP or RTSP request. `certificate` is trustme's."""

    daemon_threads = True
    request_queue_size = 32

    def __init__(self, answer, certificate=None, is_ipv6=False):
        self.address_family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        super().__init__(("::1" if is_ipv6 else "127.0.0.1", 0), None)
        self.answer = answer
        self.requests = []
        self.address = f"{'[::1]' if is_ipv6 else '127.0.0.1'}:{self.server_address[1]}"
        self.show(certificate)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def show(self, certificate):
        tls = certificate and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if certificate:
            certificate.configure_cert(tls)
        self._tls = tls

    def finish_request(self, connection, _):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if tls := self._tls:
                connection = stack.enter_context(tls.wrap_socket(connection, server_side=True))
            file = stack.enter_context(connection.makefile("rb"))
            while len(words := file.readline().decode("latin-1").split()) == 3:
                request = Request(*words, http.client.parse_headers(file), connection)
                self.requests.append(request)
                self.answer(request)
                if request.protocol.startswith("HTTP"):
                    return

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def picture(level=0, kind="JPEG", size=(64, 48)):
    Image.new("RGB", size, (level,) * 3).save(file := io.BytesIO(), kind)
    return file.getvalue()


def still(request):
    request.reply(body=picture(), Content_Type="image/jpeg")


def redirect_to(location):
    return lambda request: request.reply(302, Location=location)


def tunnel(request):
    """A proxy's answer to CONNECT."""
    host, port = request.target.split(":")
    assert host == "127.0.0.1"
    with socket.create_connection((host, int(port))) as far:
        request.reply(length=False)
        other = {far: request.socket, request.socket: far}
        while data := (side := select.select(list(other), [], [])[0][0]).recv(65536):
            other[side].sendall(data)


class Guard:
    """Lets through the requests that have the password, and counts those with a wrong one."""

    def __init__(self, answer, password="hunter2", scheme="Basic", algorithm="MD5"):
        self.answer, self.password, self.failures = answer, password, 0
        self.nonce = "first"
        self._scheme, self._algorithm = scheme, algorithm

    def __call__(self, request):
        given = request.headers["Authorization"]
        is_right = given and self._is_right(request, given)
        is_stale = is_right and self._scheme == "Digest" and f'nonce="{self.nonce}"' not in given
        if is_right and not is_stale:
            return self.answer(request)
        self.failures += bool(given and not is_right)
        challenge = f'{self._scheme} realm="a, b"'
        if self._scheme == "Digest":
            challenge += f', nonce="{self.nonce}", qop="auth", algorithm={self._algorithm}'
        return request.reply(401, WWW_Authenticate=challenge + ", stale=TRUE" * bool(is_stale))

    def _is_right(self, request, given):
        if self._scheme == "Basic":
            return base64.b64decode(given.removeprefix("Basic ")).decode() == f"me:{self.password}"

        def digest(text):
            name = self._algorithm.removesuffix("-sess").replace("-", "")
            return hashlib.new(name, text.encode()).hexdigest()

        got = dict(re.findall(r'(\w+)="?([^",]*)', given))
        key = digest(f"me:a, b:{self.password}")
        if self._algorithm.endswith("-sess"):
            key = digest(f"{key}:{got['nonce']}:{got['cnonce']}")
        what = digest(f"{request.method}:{request.target}")
        right = digest(f"{key}:{got['nonce']}:{got['nc']}:{got['cnonce']}:auth:{what}")
        return got["response"] == right


async def first_frames(source, count=1, **options):
    async with media.open_camera(source, **{"timeout": 20, **options}) as camera:
        return [await anext(camera) for _ in range(count)]
