"""The commands' credentials."""

import json
from pathlib import Path

import pytest

from evrun.cli import main
from tests.support import forks
from tests.support.credentials import TOKEN
from tests.support.daemon import EVRUN

PHOTO = Path(__file__).parents[3] / "examples/coffee.jpg"


@pytest.fixture
def run(credentials, monkeypatch, capsys):
    monkeypatch.chdir(credentials.folder)

    def run(line, *more):
        main([*line.split(), *map(str, more), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def test_a_token(run, token_daemon, tmp_path):
    flags = f"--connect {token_daemon.tcp_address} --tls-ca ca.pem --token-file token"
    assert run(f"status {flags}")["devices"]
    assert run(f"status {flags} --tls-server-name board.test")["devices"]
    assert any(run(f"histogram {flags}", PHOTO)["counts"])
    assert run(f"preproc {flags} --size 8x8", PHOTO, "-o", tmp_path / "out.bin")["bytes"] == 192


@pytest.mark.parametrize(("name", "value"), [("EVRUN_TOKEN", TOKEN), ("EVRUN_TOKEN_FILE", "token")])
def test_a_token_from_the_environment(run, token_daemon, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    assert run(f"status --connect {token_daemon.address}")["devices"]
    monkeypatch.setenv(name, "wrong")
    assert run(f"status --connect {token_daemon.address} --token-file token")["devices"]


def test_a_certificate(run, certificate_daemon):
    flags = "--tls-ca ca.pem --tls-cert me.pem --tls-key me.key"
    assert run(f"status --connect {certificate_daemon.tcp_address} {flags}")["devices"]


def test_mistakes_name_a_flag(run, token_daemon, capsys):
    status = f"status --connect {token_daemon.tcp_address}"
    for words, said in [
        ([status], "needs TLS; check --connect and --tls-ca"),
        ([f"{status} --tls-ca ca.pem --tls-server-name other.test"], "for another host name"),
        ([f"{status} --tls"], "not trusted"),
        ([f"{status} --tls-ca ca.pem"], "has none; credentials come from --token-file"),
        ([f"{status} --tls-ca token"], "--tls-ca: 'token' holds no PEM certificate"),
        ([f"{status} --tls-cert me.pem"], "--tls-key: is needed too"),
        ([f"{status} --tls-cert me.pem --tls-key board.key"], "--tls-key: 'board.key' must be"),
        ([f"{status} --token-file {TOKEN}"], "--token-file: names no file"),
        (["histogram --token-file token", PHOTO], "--connect: is needed"),
    ]:
        with pytest.raises(SystemExit, match="1"):
            run(*words)
        line = capsys.readouterr().err.splitlines()[-1]
        assert said in line
        assert TOKEN not in line


def test_a_failed_handshake_is_one_line(token_daemon, credentials):
    flags = ["--connect", token_daemon.tcp_address, "--tls-ca", credentials["other-ca.pem"]]
    ended = forks.run([*EVRUN, "status", *flags])
    (line,) = ended.stderr.splitlines()
    assert "certificate is not trusted" in line
