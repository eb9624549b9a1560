"""What a daemon checks before it opens any socket."""

import codecs
import socket
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization

from evrun import InvalidRequest
from evrun.daemon.rpc.access import Access
from evrun.daemon.rpc.listeners import listening, require_safe_addresses
from evrun.daemon.settings import load_settings

REACHABLE = ["0.0.0.0:0", "[::]:0", "192.0.2.1:0", "board.test:0", "127.0.0.1.test:0"]


def check(**flags):
    settings = load_settings(flags, None, {})
    require_safe_addresses(settings, Access(settings))


@pytest.mark.parametrize("protection", [(), ("tls",), ("token",)], ids=str)
def test_a_reachable_address_needs_protection(credentials, protection):
    flags = credentials.settings(*protection)
    check(listen=["unix:s", "127.0.0.1:0", "127.1.2.3:0", "[::1]:0", "localhost:0"], **flags)
    check(listen=REACHABLE, insecure=True, **flags)
    for address in REACHABLE:
        with pytest.raises(InvalidRequest, match=r"^--listen: .* not a loopback .* --insecure"):
            check(listen=["127.0.0.1:0", address], **flags)


@pytest.mark.parametrize("proof", ["token", "clients"])
def test_tls_with_credentials_protects_all_but_metrics(credentials, proof):
    flags = credentials.settings("tls", proof)
    check(listen=REACHABLE, metrics="127.0.0.1:0", **flags)
    for address in REACHABLE:
        check(metrics=address, insecure=True)
        with pytest.raises(InvalidRequest, match=r"^--metrics: .* not a loopback"):
            check(metrics=address, **flags)


def test_the_live_page_needs_tls_to_reach_other_hosts(credentials):
    check(web="localhost:0")
    for address in REACHABLE:
        check(web=address, insecure=True)
        check(web=address, **credentials.settings("tls"))
        with pytest.raises(InvalidRequest, match=r"^--web: .* not a loopback .* --insecure"):
            check(web=address, **credentials.settings("token"))


def test_malformed_addresses():
    with pytest.raises(InvalidRequest, match=r"^--web: must be HOST:PORT, got 'http://"):
        check(web="http://localhost:8074")
    for address in (":80", "::1:80", "http://127.0.0.1:80", "localhost:65536", "localhost:http"):
        with pytest.raises(InvalidRequest, match=f"HOST:PORT, got '{address}'"):
            check(listen=[address], insecure=True)
    with pytest.raises(InvalidRequest, match=r"^--metrics: must be HOST:PORT"):
        check(metrics="unix:/run/metrics")


def test_bad_files_are_named(credentials, tmp_path):
    key = serialization.load_pem_private_key(Path(credentials["board.key"]).read_bytes(), None)
    pem, der = serialization.Encoding.PEM, serialization.Encoding.DER
    pkcs8, locked = serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"pw")
    (tmp_path / "locked").write_bytes(key.private_bytes(pem, pkcs8, locked))
    (tmp_path / "der").write_bytes(key.private_bytes(der, pkcs8, serialization.NoEncryption()))
    (tmp_path / "empty").touch()
    for name, path, said in [
        ("tls_cert", tmp_path / "none", "No such file"),
        ("tls_cert", tmp_path, "Is a directory"),
        ("tls_cert", tmp_path / "empty", "holds no PEM certificate"),
        ("tls_cert", credentials["board.key"], "holds no PEM certificate"),
        ("tls_client_ca", credentials["token"], "holds no PEM certificate"),
        ("tls_key", tmp_path / "none", "No such file"),
        ("tls_key", tmp_path / "locked", "unencrypted PEM key"),
        ("tls_key", tmp_path / "der", "unencrypted PEM key"),
        ("tls_key", credentials["me.key"], "unencrypted PEM key of"),
    ]:
        with pytest.raises(InvalidRequest, match=said) as refusal:
            check(**credentials.settings("tls") | {name: str(path)})
        (line,) = str(refusal.value).splitlines()
        assert line.startswith(f"--{name.replace('_', '-')}: '{path}'")


def test_a_key_in_place_of_its_path_is_not_repeated(credentials):
    key = Path(credentials["board.key"]).read_text()
    with pytest.raises(InvalidRequest, match=r"^--tls-key: that path cannot be read: [\w ]+$"):
        check(**credentials.settings("tls") | {"tls_key": key})


def test_pem_files_saved_on_windows(credentials, tmp_path):
    flags = {}
    for name, path in credentials.settings("tls", "clients").items():
        saved = codecs.BOM_UTF8 + Path(path).read_bytes().replace(b"\n", b"\r\n")
        (tmp_path / name).write_bytes(saved)
        flags[name] = str(tmp_path / name)
    tls = Access(load_settings(flags, None, {})).tls
    assert tls.cert_store_stats()["x509_ca"] == 1


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_every_address_of_a_name_gets_the_same_port(host):
    with listening(f"{host}:0") as (address, sockets):
        (port,) = {each.getsockname()[1] for each in sockets}
        assert address == f"{host}:{port}" != f"{host}:0"
        for each in sockets:
            socket.create_connection(each.getsockname()[:2]).close()
