"""The live page's server: who gets in, what it sends, and what it costs."""

import asyncio
import contextlib
import json
import shutil
import socket
import ssl
from urllib.parse import urlsplit

import aiohttp
import psutil
import pytest

import evrun
from bench.cameras.rtsp import Publisher
from bench.servers import reserved_address
from evrun import media
from tests.media.samples import encoded
from tests.pipelines.cameras import COUNT, packets, recording, take, write_settings
from tests.pipelines.colour_models import TWO
from tests.support.credentials import TOKEN
from tests.support.processes import has_ended
from tests.support.waiting import eventually
from tests.support.web_cameras import Server
from tests.web.site import ask, link_of, script, token_of, unpack, url_of

WEB = "--web=127.0.0.1:0"
YARD = {"camera": "yard", "size": "tile"}
TILE = {"camera": "moving", "size": "tile"}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


async def close_code(program):
    assert (await program.websocket.receive()).type is aiohttp.WSMsgType.CLOSE
    return program.websocket.close_code


@pytest.mark.parametrize("token", ["", "wrong", "é" * 100])
async def test_nothing_comes_without_the_token(site, token):
    async with script(site, token) as stranger:
        assert await close_code(stranger) == 4401
    headers = bearer(token) if token else {}
    response, _ = await ask(site, "photograph", "POST", data=encoded(TWO, "PNG"), headers=headers)
    assert response.status == 401
    assert (await eventually(lambda: site.events("access refused")))[0]["peer"] == "127.0.0.1"
    assert token_of(site) not in site.log()


@pytest.mark.parametrize("origin", ["https://other.test", "http://127.0.0.1:1", "null"])
async def test_another_site_is_refused_even_with_the_token(site, origin):
    with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
        async with script(site, origin=origin):
            pass
    headers = bearer(token_of(site)) | {"Origin": origin}
    for method in ("OPTIONS", "POST"):
        response, _ = await ask(site, "photograph", method, data=b"", headers=headers)
        assert response.status == 403
        assert not [name for name in response.headers if name.startswith("Access-Control")]


async def test_it_serves_its_own_files_and_no_other(site):
    response, text = await ask(site, "")
    assert (response.status, response.content_type) == (200, "text/html")
    assert b"<title>evrun</title>" in text
    assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
    for path in ("server.py", "..%2Fserver.py", "static/page.js"):
        assert (await ask(site, path))[0].status == 404


async def test_it_takes_the_daemons_token_and_tls(start_daemon, credentials, tmp_path):
    shutil.copy(credentials["board.key"], key := tmp_path / "key")
    daemon = start_daemon(WEB, *credentials.flags("tls", "clients", "token"), f"--tls-key={key}")
    key.unlink()  # the daemon has read it
    assert TOKEN not in daemon.output()
    assert link_of(daemon).startswith("https://127.0.0.1:")
    tls = ssl.create_default_context(cafile=credentials["ca.pem"])
    with pytest.raises(aiohttp.ClientError):
        await ask(daemon, "", ssl=tls)
    tls.load_cert_chain(credentials["me.pem"], credentials["me.key"])
    async with script(daemon, "", ssl=tls) as stranger:
        assert await close_code(stranger) == 4401
    async with script(daemon, TOKEN, ssl=tls) as page:
        assert (await page.open(1))["devices"][0]["name"] == "soft"


async def test_only_the_pages_process_may_use_its_socket(site):
    async with script(site) as page:
        await page.open(1)
        own = psutil.Process(site.process.pid).net_connections("unix")
        (name,) = {each.laddr for each in own if each.laddr.startswith("@evrun-web-")}
        with socket.socket(socket.AF_UNIX) as other:
            other.connect("\0" + name[1:])
            assert other.recv(1) == b""  # and not HTTP/2's settings


async def test_its_own_token_outlasts_the_daemon_and_is_private(start_daemon, tmp_path):
    environment = {"XDG_RUNTIME_DIR": str(tmp_path)}
    with reserved_address() as address, reserved_address() as other:
        (first := start_daemon(f"--web={address}", env=environment)).close()
        assert link_of(start_daemon(f"--web={address}", env=environment)) == link_of(first)
        assert token_of(start_daemon(f"--web={other}", env=environment)) != token_of(first)
    assert len(token_of(first)) >= 32
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "evrun").iterdir()} == {0o600}


async def test_no_location_reaches_it(start_daemon, tmp_path):
    with reserved_address() as nowhere:
        cameras = {
            "yard": {"location": f"rtsp://admin:hunter2@{nowhere}/secret"},
            "gate": {"location": f"http://{nowhere}/secret?key=hunter2"},
            "shed": {"location": "secret.mp4"},
        }
        daemon = start_daemon(WEB, f"--config={write_settings(tmp_path, cameras)}", "--insecure")
        async with script(daemon) as first, script(daemon) as page:
            said = await page.open(1, camera="shed", size="tile")
            for number, name in enumerate(["yard", "gate"]):
                view = {"camera": name, "size": "tile"}
                await first.websocket.send_json({"open": number, "view": view})
            status = await page.open(2)
            while not all(camera["error"] for camera in status["cameras"]):
                status = await page.next(2)
    assert said["is_final"]
    for secret in ("hunter2", "admin", "secret", nowhere, str(tmp_path)):
        assert secret not in json.dumps([said, status])


async def test_nor_does_that_of_a_programs_own_camera(site, rtsp):
    async with evrun.connect(site.address) as client, script(site) as page:
        with Publisher(url := rtsp.new_url(), packets(0)):
            async with client.watch(COUNT, media.Source(url)) as results:
                await anext(results)
                rtsp.kill()
                await eventually(lambda: site.status().cameras[-1].error)
                assert rtsp.address not in str(site.status()) + json.dumps(await page.open(1))


@pytest.fixture
def wrong_password(tmp_path):
    """The flags of a daemon whose camera "yard" refuses it, and that camera's requests."""
    requests = []

    def refuse(request):
        requests.append(request)
        request.reply(401, **{"WWW-Authenticate": 'Basic realm="camera"'})

    with Server(refuse) as camera:
        location = f"http://admin:wrong@127.0.0.1:{camera.server_address[1]}/"
        config = write_settings(tmp_path, {"yard": {"location": location}, "door": {}})
        yield (WEB, f"--config={config}", "--insecure"), requests


async def test_only_the_user_tries_a_wrong_password_again(start_daemon, wrong_password):
    flags, requests = wrong_password
    async with script(start_daemon(*flags)) as page:
        assert (await page.open(1, **YARD))["is_final"]
        once = len(requests)
        assert (await page.open(2, **YARD))["is_final"]
        assert len(requests) == once > 0
        assert (await page.open(3, is_retry=True, **YARD))["is_final"]
        assert len(requests) == 2 * once


async def test_a_refused_retry_is_not_made_later(start_daemon, wrong_password):
    flags, requests = wrong_password
    daemon = start_daemon(*flags, "--watchers=4")
    async with script(daemon) as page, evrun.connect(daemon.address) as client:
        assert (await page.open(1, **YARD))["is_final"]
        once = len(requests)
        await eventually(lambda: not daemon.status().watchers)
        async with contextlib.AsyncExitStack() as watches:
            for _ in range(4):
                await watches.enter_async_context(client.watch(COUNT, "door"))
            said = await page.open(2, is_retry=True, **YARD)
        assert not said["is_final"]
        while not said["is_final"]:
            said = await page.next(2)
    assert len(requests) == once


async def test_pages_share_a_view_and_a_slow_one_delays_nobody(site):
    async with (
        script(site) as slow,
        script(site) as quick,
        evrun.connect(site.address) as client,
        client.watch(COUNT, "moving") as results,
    ):
        await slow.open(1, **TILE)
        await quick.open(1, **TILE)
        for _ in range(3):
            assert (await quick.next(1))["size"] == [256, 128]
            await take(results, 2)
        assert [each.name for each in site.status().watchers].count("live page") == 1
        assert "cameras" in await slow.open(2)  # so no picture was queued for it


async def test_nothing_is_computed_for_a_page_that_does_not_ask(site):
    async with script(site) as page:
        await page.open(1, **TILE)
        await eventually(lambda: site.status().watchers[0].dropped > 3)
        assert site.status().watchers[0].done == 1


async def test_it_leaves_most_watchers_and_every_session_to_programs(start_daemon, tmp_path):
    daemon = start_daemon(WEB, "--watchers=4", "--sessions=1")
    async with (
        evrun.connect(daemon.address) as client,
        client.publish(recording(tmp_path, 0), name="moving"),
        script(daemon) as page,
    ):
        assert "problem" not in await page.open(1, **TILE)
        said = await page.open(2, camera="moving", size="large")
        assert "a quarter of the setting watchers" in said["problem"]
        await page.websocket.send_json({"close": 1})
        while "problem" in said:
            said = await page.next(2)
        assert sum(said["histogram"]) == 64 * 48


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[" * 5000,
        '{"next": 7}',
        '{"open": -1, "view": null}',
        '{"open": 1, "view": {"camera": "rtsp://camera.test/", "size": "tile"}}',
        '{"open": 1, "view": {"camera": "still", "size": 9999}}',
    ],
    ids=lambda text: text[:30],
)
async def test_a_malformed_request_ends_only_its_page(site, text):
    async with script(site) as page, script(site) as broken:
        await broken.websocket.send_str(text)
        assert await close_code(broken) == aiohttp.WSCloseCode.POLICY_VIOLATION
        assert len((await page.open(1))["cameras"]) == 2


async def test_a_photograph_and_its_refusals(start_daemon):
    daemon = start_daemon(WEB, "--execute-message-bytes=1MiB")

    async def post(data, query=""):
        headers = bearer(token_of(daemon))
        response, body = await ask(daemon, f"photograph{query}", "POST", data=data, headers=headers)
        return response.status, body

    facts, jpeg = unpack((await post(photo := encoded(TWO, "PNG")))[1])
    assert (facts["size"], jpeg[:2]) == ([256, 128], b"\xff\xd8")
    for data, query, status, said in [
        (b"some text", "", 400, b"JPEG, PNG or WebP"),
        (photo, "?pipeline=shop", 400, b"has no pipeline 'shop'"),
        (bytes(1 << 20), "", 413, b"must have at most 1015808 bytes, got 1048576"),
    ]:
        assert (answer := await post(data, query))[0] == status
        assert said in answer[1]


async def test_strangers_cannot_crowd_out_a_page_or_fill_the_log(site):
    async with script(site) as page:
        await page.open(1)
        place, log = urlsplit(url_of(site)), site.log()
        async with contextlib.AsyncExitStack() as stack:
            readers = []
            for number in range(100):
                reader, writer = await asyncio.open_connection(place.hostname, place.port)
                stack.push_async_callback(writer.wait_closed)
                stack.callback(writer.close)
                writer.write(b"\0 no HTTP\r\n\r\n" if number < 10 else b"")
                readers.append(reader)
            assert await readers[10].read() == b""  # the oldest makes way
            assert (await ask(site, ""))[0].status == 200
            assert "cameras" in await page.next(1)
        assert site.log() == log


async def test_its_process_starts_when_asked_returns_and_ends_with_the_daemon(start_daemon):
    daemon = start_daemon(WEB)
    assert not daemon.web_processes()
    await ask(daemon, "")
    daemon.web_processes()[0].kill()
    await eventually(lambda: daemon.events("web process failed"))
    assert (await ask(daemon, ""))[0].status == 200
    (process,) = daemon.web_processes()
    daemon.process.kill()
    await eventually(lambda: has_ended(process))


@pytest.mark.slow
async def test_its_process_ends_once_only_a_silent_stranger_is_left(start_daemon):
    place = urlsplit(url_of(daemon := start_daemon(WEB)))
    with socket.create_connection((place.hostname, place.port), timeout=45) as stranger:
        await eventually(daemon.web_processes)
        assert stranger.recv(1) == b""
        await eventually(lambda: not daemon.web_processes())
    assert not daemon.events("web process failed")
    assert (await ask(daemon, ""))[0].status == 200


def test_without_the_extra_it_says_what_to_install(start_daemon, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['aiohttp'] = None")
    with pytest.raises(AssertionError, match=r"--web: .* pip install 'evrun\[web\]'"):
        start_daemon(WEB, env={"PYTHONPATH": str(tmp_path)}, may_fork=False)
