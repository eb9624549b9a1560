import json
import shlex
from typing import NamedTuple

import pytest
from PIL import Image

from evrun.cli import main
from tests.support.images import noise


class Outcome(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)


@pytest.fixture(autouse=True)
def _plain_terminal_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def photo(tmp_path):
    """The pixels of photo.png, which is 60x40."""
    pixels = noise((40, 60, 3))
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    return pixels


@pytest.fixture
def evrun(capfd):
    """Runs a command line in this process."""

    def run(line):
        try:
            main(shlex.split(line))
        except SystemExit as stop:
            return Outcome(stop.code, *capfd.readouterr())
        return Outcome(0, *capfd.readouterr())

    return run


@pytest.fixture
def connected(evrun, daemon):
    return lambda line: evrun(f"{line} --connect {daemon.address}")


@pytest.fixture
def refused(evrun, tmp_path, monkeypatch):
    """Gives the one line of a command that must fail, start no daemon and change no file."""
    monkeypatch.setattr(
        "evrun.cli.common.connection.local", lambda: pytest.fail("started a daemon")
    )

    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run(line):
        before = files()
        status, stdout, stderr = evrun(line)
        assert status in (1, 2)
        assert (stdout, files()) == ("", before)
        (message,) = stderr.splitlines()
        assert message.startswith("evrun: ")
        return message

    return run
