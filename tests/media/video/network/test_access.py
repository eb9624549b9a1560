"""Who gets a camera's password: certificates, redirects, proxies, and how often it is tried."""

import asyncio
import base64
import contextlib
import datetime
import hashlib
import socket
import ssl
import threading
import time
import traceback
from urllib.parse import urlsplit

import pytest
import trustme

from bench.cameras.rtsp import MEDIAMTX, MISSING, PASSWORD, USER, Publisher, RtspServer
from evrun import InvalidRequest, Unauthenticated, Unavailable, media
from evrun.media.video.network import login
from tests.media.video.test_camera import PACKETS, itself
from tests.media.videos import frames_of, i420, number_of, same_planes
from tests.support.waiting import eventually
from tests.support.web_cameras import Guard, Server, first_frames, redirect_to, still, tunnel

AUTHORITY, STRANGER = trustme.CA(), trustme.CA()
GOOD = AUTHORITY.issue_cert("127.0.0.1")
LAST_YEAR = datetime.datetime.now() - datetime.timedelta(days=365)
BAD = {
    "unknown authority": STRANGER.issue_cert("127.0.0.1"),
    "other name": AUTHORITY.issue_cert("door.example"),
    "other address": AUTHORITY.issue_cert("192.0.2.1"),
    "expired": AUTHORITY.issue_cert("127.0.0.1", not_after=LAST_YEAR),
}
CAMERAS_OWN = STRANGER.issue_cert("ipcam", not_after=LAST_YEAR)


def pin_of(certificate):
    der = ssl.PEM_cert_to_DER_cert(certificate.cert_chain_pems[0].bytes().decode())
    return hashlib.sha256(der).hexdigest()


def signed(server):
    return [request for request in server.requests if "Authorization" in request.headers]


@pytest.fixture
def ca(tmp_path):
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.pem")
    return tmp_path / "ca.pem"


@pytest.fixture
def secure_camera(tmp_path):
    """The RTSPS URL of a camera that wants Digest."""
    if not MEDIAMTX:
        pytest.skip(MISSING)
    with (
        RtspServer(tmp_path, GOOD, rtspAuthMethods=["digest"]) as server,
        Publisher(server.new_url("private"), PACKETS) as camera,
    ):
        yield f"rtsps://{USER}:{PASSWORD}@{server.secure_address}{urlsplit(camera.url).path}"


def rtsp_camera(request):
    """It plays one picture and then says nothing."""
    if request.method == "DESCRIBE":
        sdp = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:track\r\n"
        return request.reply(body=sdp.encode(), Content_Type="application/sdp")
    request.reply(Session="1;timeout=2", Transport="RTP/AVP/TCP;unicast;interleaved=0-1")
    if request.method == "PLAY":
        for packet in rtp_packets():
            request.socket.sendall(b"$\0" + len(packet).to_bytes(2) + packet)
    return None


def endless_rtsp_camera(request):
    def play():
        with contextlib.suppress(OSError):
            for packet in rtp_packets(3000):
                request.socket.sendall(b"$\0" + len(packet).to_bytes(2) + packet)
                time.sleep(0.02)  # a camera's pace

    if request.method != "PLAY":
        return rtsp_camera(request)
    request.reply()
    return threading.Thread(target=play, daemon=True).start()


def rtp_packets(frames=20):
    units = [
        (n, unit)
        for n in range(frames)
        for unit in PACKETS[n % 20][0].split(b"\0\0\1")
        if any(unit)
    ]
    for count, (number, unit) in enumerate(units):
        yield b"\x80\x60" + count.to_bytes(2) + (3000 * number).to_bytes(4) + b"ssrc" + unit


CAMERAS = {"http": still, "rtsp": rtsp_camera}


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
@pytest.mark.parametrize("fault", BAD)
async def test_an_impostor_is_asked_nothing(scheme, fault, ca):
    with Server(still, BAD[fault]) as server:
        source = media.Source(f"{scheme}://me:hunter2@{server.address}/v?t=hunter2", ca=ca)
        with pytest.raises(InvalidRequest, match="certificate that is not trusted") as refusal:
            await first_frames(source, wait=True)
    assert not server.requests
    assert pin_of(BAD[fault]) in str(refusal.value)
    assert refusal.value.__context__ is None
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


async def test_the_systems_authorities_are_the_default(ca, monkeypatch):
    with Server(still, GOOD) as server:
        with pytest.raises(InvalidRequest, match="certificate that is not trusted"):
            await first_frames(f"https://{server.address}/v")
        monkeypatch.setenv("SSL_CERT_FILE", str(ca))
        assert await first_frames(f"https://{server.address}/v")


@pytest.mark.parametrize("scheme", CAMERAS)
async def test_a_pin_holds_on_every_connection(scheme):
    with Server(Guard(CAMERAS[scheme]), CAMERAS_OWN) as server:
        pin = "sha256 Fingerprint=" + bytes.fromhex(pin_of(CAMERAS_OWN)).hex(":").upper()
        source = media.Source(f"{scheme}s://me:hunter2@{server.address}/v", pin=pin)
        async with media.open_camera(source, timeout=1) as camera:
            await anext(camera)
            server.show(GOOD)
            await eventually(lambda: "not the pinned one" in (camera.stats.error or ""))
            server.requests.clear()
            with pytest.raises(InvalidRequest, match=f"its SHA-256 is {pin_of(GOOD)}"):
                await first_frames(source)
            assert not server.requests
            server.show(CAMERAS_OWN)
            await eventually(lambda: camera.stats.reconnects)


async def test_rtsps_from_a_real_server(secure_camera, ca):
    for trust in ({"ca": ca}, {"pin": pin_of(GOOD)}):
        frames = await first_frames(media.Source(secure_camera, **trust), 3)
        assert all(same_planes(frame, i420(number_of(frame))) for frame in frames)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
async def test_rtsp_from_a_camera_that_has_only_udp(host):
    ports = []
    try:
        sink = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
        sink.bind((host, 0))
    except OSError:
        pytest.skip("this host has no IPv6")

    def camera(request):
        if request.method == "PLAY":
            request.reply()
            for packet in rtp_packets():
                sink.sendto(packet, (host, ports[0]))
        elif request.method != "SETUP":
            rtsp_camera(request)
        elif "TCP" in (transport := request.headers["Transport"]):
            request.reply(461)
        else:
            ports.append(int(transport.rpartition("=")[2].partition("-")[0]))
            request.reply(Session="1", Transport=f"{transport};server_port={own}-{own}")

    with sink, Server(camera, is_ipv6=":" in host) as server:
        own = sink.getsockname()[1]
        (frame,) = await first_frames(f"rtsp://{server.address}/v")
    assert same_planes(frame, i420(number_of(frame)))


async def test_an_rtsp_camera_is_asked_by_its_own_url_and_may_change_its_nonce():
    def camera(request):
        guard.nonce = request.method
        rtsp_camera(request)

    with Server(guard := Guard(camera, scheme="Digest")) as server:
        url = f"rtsp://{server.address}/v?a=1"
        assert await first_frames(url.replace("//", "//me:hunter2@"))
    asked = {request.method: request.target for request in server.requests}
    assert (asked["DESCRIBE"], asked["SETUP"], guard.failures) == (url, f"{url}/track", 0)


@pytest.mark.parametrize("algorithm", [None, "MD5", "MD5-sess", "SHA-256"])
@pytest.mark.parametrize("scheme", CAMERAS)
async def test_basic_and_digest(scheme, algorithm):
    guard = Guard(CAMERAS[scheme], "p@:/ é", "Digest" if algorithm else "Basic", algorithm)
    with Server(guard) as server:
        assert await first_frames(f"{scheme}://me:p@:%2F%20é@{server.address}/a b?c=d")
        with pytest.raises(Unauthenticated, match="refused the user name or password"):
            await first_frames(f"{scheme}://me:wrong@{server.address}/v", wait=True)
    assert guard.failures == 1


@pytest.mark.parametrize("scheme", CAMERAS)
async def test_where_a_redirect_may_take_a_password(scheme, ca):
    camera = CAMERAS[scheme]

    async def follow(server, to_scheme, from_certificate=None):
        onward = Guard(redirect_to(f"{to_scheme}://{server.address}/there"))
        with Server(onward, from_certificate) as first:
            url = f"{scheme}{'s' * bool(from_certificate)}://me:hunter2@{first.address}/v"
            return await first_frames(media.Source(url, ca=ca))

    with Server(camera) as server:
        assert await follow(server, scheme)
        assert not signed(server)
    with Server(Guard(camera)) as server:
        with pytest.raises(Unauthenticated, match=f"leads to {server.address}, which wants a"):
            await follow(server, scheme)
        assert not signed(server)
    with Server(Guard(camera)) as server:
        with pytest.raises(InvalidRequest, match="which has no certificate"):
            await follow(server, scheme, GOOD)
        assert not server.requests
    with Server(Guard(camera), BAD["other name"]) as server:
        with pytest.raises(InvalidRequest, match="certificate that is not trusted"):
            await follow(server, f"{scheme}s")
        assert not server.requests
        server.show(GOOD)
        assert await follow(server, f"{scheme}s")


@pytest.mark.parametrize("scheme", CAMERAS)
async def test_redirects_that_lead_nowhere(scheme):
    for location, said in [
        ("/again", "redirects more than 8"),
        ("file:///v", "cannot be followed"),
    ]:
        with Server(redirect_to(location)) as server, pytest.raises(Unavailable, match=said):
            await first_frames(f"{scheme}://{server.address}/v")


async def test_the_segments_of_a_playlist_are_checked_too(ca):
    with Server(still, BAD["other name"]) as impostor:
        playlist = (
            f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttps://{impostor.address}/0.ts\n"
        )
        with (
            Server(lambda request: request.reply(body=playlist.encode()), GOOD) as server,
            pytest.raises(InvalidRequest, match="certificate that is not trusted"),
        ):
            await first_frames(media.Source(f"https://{server.address}/v", ca=ca))
    assert not impostor.requests


@pytest.mark.parametrize("scheme", ["http", "https", "rtsp", "rtsps"])
async def test_a_proxy_is_used_only_if_the_source_names_it(scheme, ca, monkeypatch):
    with (
        Server(CAMERAS[scheme[:4]], GOOD if scheme.endswith("s") else None) as server,
        Server(still if scheme == "http" else tunnel) as proxy,
    ):
        for name in ("http_proxy", "https_proxy", "all_proxy"):
            for spelling in (name, name.upper()):
                monkeypatch.setenv(spelling, f"http://{proxy.address}")
        monkeypatch.setenv("no_proxy", "")
        url = f"{scheme}://{server.address}/v"
        assert await first_frames(media.Source(url, ca=ca))
        assert not proxy.requests
        assert await first_frames(media.Source(url, ca=ca, proxy=f"http://a:b@{proxy.address}"))
    assert proxy.requests[0].target == (url if scheme == "http" else server.address)
    assert proxy.requests[0].headers["Proxy-Authorization"][6:] == base64.b64encode(b"a:b").decode()
    assert not any("Proxy-Authorization" in request.headers for request in server.requests)


async def test_a_playlist_in_a_file_reaches_no_server(tmp_path, monkeypatch):
    with Server(still) as server:
        monkeypatch.setenv("http_proxy", f"http://{server.address}")
        segment = f"#EXTINF:1,\nhttp://{server.address}/0.ts\n#EXT-X-ENDLIST\n"
        (tmp_path / "a.m3u8").write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n{segment}")
        with pytest.raises(InvalidRequest):
            await frames_of(tmp_path / "a.m3u8")
    assert not server.requests


@pytest.mark.parametrize("scheme", CAMERAS)
async def test_a_changed_password_is_tried_twice_however_many_share_it(scheme, monkeypatch, caplog):
    monkeypatch.setattr(login, "WAITS", (0.3, 3600))
    with Server(guard := Guard(CAMERAS[scheme], scheme="Digest")) as server:
        urls = [f"{scheme}://me:hunter2@{server.address}/{number}" for number in range(5)]
        async with media.process(urls, itself, timeout=1) as results:

            def all_are(condition):
                return eventually(lambda: all(map(condition, results.stats.values())))

            await all_are(lambda stats: stats.sent)
            guard.password = "changed"
            await eventually(lambda: "retrying in 3600 s" in caplog.text)
            await all_are(lambda stats: stats.state == "retrying")
            await asyncio.sleep(0.5)  # in which each would have been retried twice
            assert guard.failures == 2


@pytest.mark.parametrize("refusal", ["status", "page"])
async def test_a_late_camera_that_refuses_at_first_is_tried_again_later(refusal, monkeypatch):
    monkeypatch.setattr(login, "WAITS", (1, 3600))
    times, clock = [], asyncio.get_running_loop().time

    def starting(request):
        times.append(clock())
        if len(times) == 1:
            request.reply(503)
        elif len(times) > 2:
            still(request)
        elif refusal == "page":
            request.reply(body=b"<result>-2</result>", Content_Type="text/plain")
        else:
            request.reply(403)

    with Server(starting) as server:
        assert await first_frames(f"http://{server.address}/v?usr=me&pwd=hunter2", wait=True)
    assert times[2] - times[1] >= 1


def test_no_third_failure_comes_within_ten_minutes_nor_a_fourth_within_a_lockout():
    assert login.WAITS[1] >= 600
    assert min(login.WAITS[2:]) > 1800


@pytest.mark.parametrize(("scheme", "failures"), [("Basic", 1), ("Digest", 2)])
async def test_video_that_flows_outlives_a_change_of_password(scheme, failures, monkeypatch):
    monkeypatch.setattr(login, "WAITS", (3600,))

    def camera(request):
        if guard.password == "changed":
            guard.nonce += "+"
        guard(request)
        if request.method == "PLAY":
            guard.password = "changed"

    guard = Guard(endless_rtsp_camera, scheme=scheme)
    with Server(camera) as server:
        async with media.open_camera(f"rtsp://me:hunter2@{server.address}/v", timeout=60) as live:
            await eventually(lambda: [r.method for r in server.requests].count("OPTIONS") > 4)
            assert (live.stats.state, guard.failures) == ("running", failures)
        await eventually(lambda: server.requests[-1].method == "TEARDOWN")


async def test_many_sources_with_one_wrong_password():
    with Server(guard := Guard(rtsp_camera)) as server:
        urls = [f"rtsp://me:wrong@{server.address}/{number}" for number in range(8)]
        with pytest.raises(Unauthenticated):
            async with media.process(urls, itself, timeout=60) as results:
                await anext(results)
    assert guard.failures == 2


@pytest.mark.parametrize("forbidden", ["0", "2"])
async def test_a_camera_that_is_forbidden_does_not_hold_up_the_accounts_others(forbidden):
    def recorder(request):
        return request.reply(403) if request.target == f"/{forbidden}" else still(request)

    with Server(Guard(recorder)) as server:
        urls = [f"http://me:hunter2@{server.address}/{number}" for number in range(3)]
        async with media.process(urls, itself, timeout=60) as results:
            served = []
            while len(served) < 6:
                served.append((await anext(results))[0].source[-1])
    assert set(served) == {"0", "1", "2"} - {forbidden}
    assert not any(stats.reconnects for stats in results.stats.values())
