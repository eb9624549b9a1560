"""A host's name means what it means to other programs, so NAME.local works wherever mDNS does.

Each program runs in a network of its own, which has only loopback.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
ALONE = ["unshare", "--map-root-user", "--mount", "--net"]
PRELUDE = """
import asyncio, fcntl, pathlib, socket, struct, evrun
from evrun.cli import main
from tests.support.daemon import Daemon

with socket.socket() as any_socket:  # SIOCSIFFLAGS, with IFF_UP
    fcntl.ioctl(any_socket, 0x8914, struct.pack("16sH22x", b"lo", 1))

def serving(*flags, host="127.0.0.1"):
    listen = [f"unix:{pathlib.Path.cwd()}/s", f"{host}:50074"]
    return Daemon(pathlib.Path.cwd(), *flags, listen=listen, may_fork=False)

def attempt(address, **options):
    try:
        with evrun.sync.connect(address, **options) as client:
            print(client.status().devices[0].name)
    except evrun.Error as error:
        print(error)
"""


@pytest.fixture(scope="module")
def resolver(tmp_path_factory):
    if subprocess.run(["sh", "-c", " ".join([*ALONE, "true"])], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces")
    folder, source = tmp_path_factory.mktemp("nss"), Path(__file__).with_name("fake_mdns.c")
    library = folder / "libnss_fakemdns.so.2"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
    (folder / "nsswitch.conf").write_text("hosts: files fakemdns\n")
    return folder


@pytest.fixture
def lines_of(resolver, tmp_path_factory):
    def run(code):
        mount = 'mount --bind "$0" /etc/nsswitch.conf && exec "$@"'
        command = [*ALONE, "sh", "-c", mount, resolver / "nsswitch.conf", sys.executable, "-c"]
        kept = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        ended = subprocess.run(
            [*command, PRELUDE + code],
            env=kept | {"LD_LIBRARY_PATH": str(resolver), "PYTHONPATH": str(ROOT)},
            cwd=tmp_path_factory.mktemp("n"),
            capture_output=True,
            text=True,
        )
        assert ended.returncode == 0, ended.stderr
        return ended.stdout.splitlines()

    return run


def test_the_sdk_and_the_commands_find_a_daemon(lines_of):
    *devices, status, unknown = lines_of("""
with serving():
    for address in ("board.local", "dns:///board.local", "dns:board.local", "dual.local"):
        attempt(f"{address}:50074")
    pathlib.Path("/proc/sys/net/ipv6/conf/lo/disable_ipv6").write_text("1")
    attempt("dual.local:50074")
    main(["status", "--json", "--connect", "board.local:50074"])
    attempt("other.local:50074")
""")
    assert devices == ["soft"] * 5
    assert status.startswith('{"address": "board.local:50074"')
    assert unknown == "no daemon could be found at other.local:50074: its host's name is unknown"


def test_a_link_local_address_keeps_its_interface(lines_of):
    assert lines_of("""
with socket.socket(socket.AF_INET6) as ipv6:  # SIOCSIFADDR, on interface 1
    address = socket.inet_pton(socket.AF_INET6, "fe80::1")
    fcntl.ioctl(ipv6, 0x8916, struct.pack("16sIi", address, 64, 1))
with serving("--insecure", host="[::]"):
    found = socket.getaddrinfo("fe80::1%lo", None, type=socket.SOCK_STREAM)
    socket.getaddrinfo = lambda *_, **__: found
    attempt("board.local:50074")
""") == ["soft"]


def test_tls_checks_the_name_and_not_its_address(lines_of):
    right, wrong = lines_of("""
import trustme
authority = trustme.CA()
authority.cert_pem.write_to_path("ca.pem")
issued = authority.issue_cert("dual.local", "127.0.0.1")
issued.cert_chain_pems[0].write_to_path("board.pem")
issued.private_key_pem.write_to_path("board.key")
with serving("--tls-cert=board.pem", "--tls-key=board.key"):
    attempt("dual.local:50074", tls="ca.pem")
    attempt("board.local:50074", tls="ca.pem")
""")
    assert right == "soft"
    assert wrong.endswith("its TLS certificate is for another host name")


def test_a_lookup_that_never_ends_holds_up_neither_the_call_nor_the_exit(lines_of):
    (line,) = lines_of("""
from evrun.client.connection import grpc_transport
grpc_transport._ANSWER_SECONDS = 0.1
attempt("silent.local:50074")
""")
    assert line.endswith("its host's name was not resolved within 0.1 s")


def test_cameras_are_found(lines_of):
    assert lines_of("""
from tests.support.web_cameras import Server, first_frames, still
with Server(still) as web, Server(lambda request: request.reply(404)) as rtsp:
    asyncio.run(first_frames(f"http://board.local:{web.server_address[1]}/"))
    try:
        asyncio.run(first_frames(f"rtsp://board.local:{rtsp.server_address[1]}/"))
    except evrun.Error:
        print(web.requests[0].protocol, rtsp.requests[0].protocol)
""") == ["HTTP/1.1 RTSP/1.0"]
