"""A daemon and a client that are given no address."""

import json
import os
import socket
import stat
import tempfile
from pathlib import Path

import psutil
import pytest

import evrun
from bench.servers import reserved_address
from evrun.wire import addresses
from tests.support import forks
from tests.support.daemon import EVRUN

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
NOBODY = 65534


@pytest.fixture(autouse=True)
def home(monkeypatch):
    """Every place that a client looks in is under it. pytest's folders are too long for sockets."""
    with tempfile.TemporaryDirectory() as name, monkeypatch.context() as patch:
        for variable, folder in (("XDG_RUNTIME_DIR", "run"), ("TMPDIR", "tmp")):
            Path(name, folder).mkdir()
            patch.setenv(variable, f"{name}/{folder}")
        patch.setattr(tempfile, "tempdir", f"{name}/tmp")
        patch.setattr(addresses, "SERVICE_SOCKET", Path(name, "service.sock"))
        yield Path(name)


@pytest.fixture
def serve(home, start_daemon):
    return lambda listen=(), **env: start_daemon(listen=listen, env=env)


def found():
    with evrun.sync.connect() as client:
        assert client.shared_memory
        return client.address


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


async def test_only_the_owner_can_reach_a_plain_daemon(serve, home):
    daemon = serve()
    assert daemon.events("serving")[0]["listen"] == [f"unix:{home}/run/evrun/evrun.sock"]
    assert psutil.Process(daemon.process.pid).net_connections("inet") == []
    assert mode(home / "run/evrun") == 0o700
    async with evrun.connect() as client:
        assert (client.address, client.shared_memory) == (daemon.address, True)


def test_the_commands_find_it(serve):
    daemon = serve()
    assert json.loads(forks.run([*EVRUN, "status", "--json"]).stdout)["address"] == daemon.address
    photo = Path(__file__).parents[2] / "examples/coffee.jpg"
    sessions = len(daemon.events("session opened"))
    assert forks.run([*EVRUN, "histogram", str(photo), "--connect", "auto"]).returncode == 0
    assert len(daemon.events("session opened")) == sessions + 1


def test_tcp_can_be_asked_for_beside_it(serve):
    daemon = serve(["auto", "127.0.0.1:0"])
    assert found() == daemon.address
    evrun.sync.connect(daemon.tcp_address).close()


def test_a_folder_that_was_left_open_is_closed(serve, home):
    (home / "run/evrun").mkdir()
    (home / "run/evrun").chmod(0o777)
    serve()
    assert mode(home / "run/evrun") == 0o700


def test_a_daemon_that_lacked_the_variable_is_found_past_a_dead_ones_socket(serve, home):
    (home / "run/evrun").mkdir(0o700)
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(f"{home}/run/evrun/evrun.sock")
    serve(XDG_RUNTIME_DIR="")
    assert found() == f"unix:{home}/tmp/evrun-{os.getuid()}/evrun.sock"


def test_the_users_own_comes_before_the_systems(serve):
    service = serve([f"unix:{addresses.SERVICE_SOCKET}"])
    assert found() == service.address
    own = serve()
    assert found() == own.address


@as_root
def test_another_users_runtime_folder_is_left_alone(serve, home):
    os.chown(home / "run", NOBODY, NOBODY)
    assert serve().address == f"unix:{home}/tmp/evrun-0/evrun.sock"
    assert not list((home / "run").iterdir())


@pytest.mark.parametrize("flaw", ["open", "link", pytest.param("foreign", marks=as_root)])
def test_a_socket_that_others_could_have_planted_is_not_used(home, flaw):
    folder = home / "run/evrun"
    if flaw == "link":
        folder.symlink_to(home / "tmp")
    else:
        folder.mkdir(0o700)
        folder.chmod(0o777) if flaw == "open" else os.chown(folder, NOBODY, NOBODY)
    with socket.socket(socket.AF_UNIX) as planted:
        planted.bind(f"{folder}/evrun.sock")
        planted.listen()
        with pytest.raises(evrun.Unavailable, match=r"no daemon at .* 'evrun serve'"):
            found()
    if flaw != "open":
        assert "a link or another user's folder" in forks.run([*EVRUN, "serve"]).stderr


@pytest.mark.parametrize("scheme", ["", "ipv4:", "dns:///"])
def test_a_client_that_finds_nothing_on_tcp_is_told_the_flag(scheme):
    with reserved_address() as address:
        advice = f"'evrun serve --listen {address}'"
        with pytest.raises(evrun.Unavailable, match=advice):
            evrun.sync.connect(scheme + address)
        assert advice in forks.run([*EVRUN, "status", "--connect", scheme + address]).stderr
