"""The cameras and pipelines of the settings file."""

import pytest

from tests.support import forks
from tests.support.daemon import EVRUN

DOOR = '[cameras.door]\nlocation = "rtsp://admin:hunter2@127.0.0.1:1/main"\n'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('cameras = "door"', "cameras: must be tables such as [cameras.NAME]"),
        (DOOR.replace("cameras", "camera"), "the only tables are [cameras.NAME] and"),
        (DOOR + "fsp = 5", "cameras.door.fsp: is not a key; the keys are location, size"),
        (DOOR + "fps = 5", "cameras.door.fps: is for"),
        (DOOR.replace("rtsp", "ftp"), "cameras.door.location: 'door' must be a path, or a URL"),
        (DOOR.replace("door", '"a/b"'), "cameras: must be a name of 1 to 64"),
        ("camera_count = 1\n" + DOOR + DOOR.replace("door", "till"), "at most camera_count, 1"),
        ('[pipelines.shop]\nstage = "histogram"', "pipelines.shop.stage: must be a table"),
        ('[pipelines.shop.a]\nstage = "fast"', "pipelines.shop.a.capacity: is required"),
        ('listen = "127.0.0.1:0"\n' + DOOR, "watch the cameras, so it needs --token-file"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_stops_the_daemon_with_one_line(tmp_path, text, said):
    (tmp_path / "evrun.toml").write_text(text)
    ended = forks.run([*EVRUN, "serve", "--config=evrun.toml"], cwd=tmp_path)
    (line,) = ended.stderr.splitlines()
    assert (ended.returncode, said in line, "hunter2" in line) == (1, True, False), line
