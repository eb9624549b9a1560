"""Cameras bend HTTP, RTSP and Digest, and players put up with it."""

import asyncio
import contextlib
import gc
import hashlib
import socket
import threading
import weakref

import pytest

from evrun import Unavailable, media
from evrun.media.video.decoding.decoder import Decoder
from evrun.media.video.decoding.live import stream
from evrun.media.video.network import login
from evrun.media.video.network.login import Challenge
from evrun.media.video.network.rtsp_messages import RtspSplitter
from evrun.media.video.network.rtsp_relay import RtspRelay
from tests.media.video.network.test_access import CAMERAS, endless_rtsp_camera, rtsp_camera
from tests.support.waiting import eventually
from tests.support.web_cameras import Guard, Server, first_frames, picture, still


@pytest.mark.parametrize(
    "start",
    [
        "ICY {} OK",
        "http/1.1 {}OK",
        "\r\nHTTP/2.0 {}",
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 {}",
        "HTTP/1.1 {} OK\r\nTue, 12 Jun 2012 01:56:34 GMT",
        "HTTP/1.1 {} OK\nPragma : no-cache\r\r\nno colon",
    ],
)
async def test_a_malformed_head(start):
    def camera(request):
        if "Authorization" in request.headers:
            head = start.format(200) + "\r\nTransfer-Encoding: chunked \r\n\r\n"
            body = b"%x\r\n%s\r\n0\r\n\r\n" % (len(picture()), picture())
        else:
            head, body = start.format(401) + '\r\nWWW-Authenticate: Basic realm="a"\r\n\r\n', b""
        request.socket.sendall(head.encode() + body)

    with Server(camera) as server:
        (frame,) = await first_frames(f"http://me:hunter2@{server.address}/v")
    assert frame.size == (64, 48)


@pytest.mark.parametrize(
    ("reply", "said"), [(b"RTSP/1.0 400 Bad\r\n\r\n", "not in HTTP"), (b"", "dropped")]
)
async def test_what_is_no_http(reply, said):
    with Server(lambda r: r.socket.sendall(reply)) as web, pytest.raises(Unavailable, match=said):
        await first_frames(f"http://{web.address}/v")


@pytest.mark.parametrize(
    ("header", "framing"),
    [
        ({"Transfer_Encoding": "chunked"}, lambda data: b"%x\n%s\n" % (len(data), data)),
        ({"Transfer_Encoding": "chunked"}, lambda data: b"%x\r\n%s\r\n" % (len(data), data)),
        ({"Content_Length": 0}, lambda data: data),
    ],
    ids=["chunks with LF", "chunks with CRLF", "a length of 0"],
)
async def test_mjpeg_with_odd_framing(header, framing):
    head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(picture())
    kind, done = "multipart/x-mixed-replace; boundary=frame", threading.Event()

    def camera(request):
        request.reply(length=False, Content_Type=kind, **header)
        while not done.wait(0.02):  # a camera's pace
            request.socket.sendall(framing(head) + framing(picture() + b"\r\n"))

    with Server(camera) as server, contextlib.ExitStack() as at_end:
        at_end.callback(done.set)
        frames = await first_frames(f"http://{server.address}/v", 3)
    assert [(frame.size, frame.discontinuity) for frame in frames] == [((64, 48), False)] * 3
    assert len(server.requests) == 1


async def test_a_still_with_an_empty_line_before_it():
    with Server(lambda request: request.reply(body=b"\r\n" + picture())) as server:
        assert await first_frames(media.Source(f"http://{server.address}/v", fps=50), 2)


@pytest.mark.parametrize("scheme", CAMERAS)
async def test_a_redirect_that_is_not_percent_encoded(scheme):
    def camera(request):
        if request.target.endswith("/v"):
            return request.reply(302, Location="/café")
        return CAMERAS[scheme](request)

    with Server(camera) as server:
        assert await first_frames(f"{scheme}://{server.address}/v")
    assert server.requests[1].target.endswith("/caf%C3%A9")


@pytest.mark.parametrize(
    "header",
    [
        'Digest realm="a, basic cam", nonce="n", qop="auth-int"',
        'Digest realm="a, basic cam" nonce=n algorithm=""',
        'Basic realm="b", Digest realm="a, basic cam", nonce="n", Bearer realm="c", qop=auth',
    ],
)
def test_odd_challenges(header):
    def md5(text):
        return hashlib.md5(text.encode()).hexdigest()

    right = md5(f"{md5('me:a, basic cam:hunter2')}:n:{md5('GET:/v')}")
    assert Challenge.best_of(["Negotiate", header]).answer(b"me:hunter2", "GET", "/v") == (
        f'Digest username="me", realm="a, basic cam", nonce="n", uri="/v", response="{right}"'
    )


async def test_an_rtsp_camera_may_name_the_next_nonce():
    nonces = []

    def camera(request):
        if not (answer := request.headers["Authorization"]):
            return request.reply(401, WWW_Authenticate='Digest realm="a", nonce="first"')
        nonces.append(answer.split('nonce="')[1].partition('"')[0])
        if request.method == "OPTIONS":
            return request.reply(Authentication_Info='qop=auth, nextnonce="second"')
        return rtsp_camera(request)

    with Server(camera) as server:
        assert await first_frames(f"rtsp://me:hunter2@{server.address}/v")
    assert nonces[:3] == ["first", "second", "second"]


async def test_a_nonce_that_expires_unannounced_keeps_its_session():
    kept = []

    def camera(request):
        nonce = f'nonce="{len(kept)}"'
        if nonce not in request.headers.get("Authorization", ""):
            return request.reply(401, WWW_Authenticate=f'Digest realm="a", {nonce}')
        if kept or request.method == "PLAY":
            kept.append(request)
        return endless_rtsp_camera(request)

    with Server(camera) as server:
        async with media.open_camera(f"rtsp://me:hunter2@{server.address}/v", timeout=60):
            await eventually(lambda: len(kept) == 3)
    assert int(kept[2].headers["CSeq"]) - int(kept[0].headers["CSeq"]) == 4


@pytest.mark.parametrize("end", [b"", b"\r\nno length\r\n"])
def test_video_that_follows_a_malformed_reply(end):
    packet, splitter = b"$\0\0\4a\n\nb", RtspSplitter()
    data = b"RTSP/1.0 200 OK\r\nCSeq: 5\r\n" + end + packet
    items = [item for byte in data for item in splitter.split(bytes([byte]))]
    assert (items[0].status, items[0].get("CSeq"), items[-1]) == (200, "5", packet)


async def test_a_recorders_slow_cameras_do_not_hold_up_its_others(monkeypatch):
    monkeypatch.setattr(login, "_TURN_SECONDS", 3600)
    monkeypatch.setattr(login, "_PROOF_SECONDS", 3600)
    waiting, done = [], threading.Event()

    def recorder(request):
        if request.target != "/quick":
            waiting.append(request)
            done.wait()
        still(request)

    with Server(Guard(recorder)) as server:
        url = f"http://me:hunter2@{server.address}"
        async with media.open_camera(f"{url}/quick", timeout=600) as quick:
            slow = asyncio.ensure_future(first_frames(f"{url}/slow", timeout=600))
            try:
                await eventually(lambda: waiting)
                sent = quick.stats.sent
                await eventually(lambda: quick.stats.sent > sent + 1)
            finally:
                done.set()
            assert await slow


async def test_a_stranger_at_the_relay_gets_nothing_and_stops_nothing(monkeypatch):
    strangers, accept = [], RtspRelay._accept

    def accept_after_strangers(relay):
        for said in (b"", b"O", b"DESCRIBE rtsp://127.0.0.1/v RTSP/1.0\r\nCSeq: 1\r\n\r\n"):
            strangers.append(socket.create_connection(relay._listener.getsockname(), 20))
            strangers[-1].sendall(said)
        is_ready.set()
        return accept(relay)

    is_ready, start = threading.Event(), RtspRelay.__init__
    monkeypatch.setattr(RtspRelay, "_accept", accept_after_strangers)
    monkeypatch.setattr(RtspRelay, "__init__", lambda *args: [start(*args), is_ready.wait()][0])
    with Server(Guard(rtsp_camera)) as server:
        assert await first_frames(f"rtsp://me:hunter2@{server.address}/v")
    for stranger in strangers:
        with stranger, contextlib.suppress(ConnectionResetError):
            assert stranger.recv(1) == b""
    assert [request.method for request in server.requests].count("DESCRIBE") == 1


async def test_a_lost_connection_frees_its_decoder_without_the_garbage_collector(monkeypatch):
    decoders = weakref.WeakSet()

    def watched(*args):
        decoders.add(decoder := Decoder(*args))
        return decoder

    def camera(request):
        rtsp_camera(request)
        if request.method == "PLAY":
            request.socket.shutdown(socket.SHUT_WR)

    monkeypatch.setattr(stream, "Decoder", watched)
    gc.disable()
    try:
        with Server(camera) as server:
            async with media.open_camera(f"rtsp://{server.address}/v", timeout=60) as opened:
                await eventually(lambda: opened.stats.reconnects > 2)
                assert len(decoders) < 3
    finally:
        gc.enable()
