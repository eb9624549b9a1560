"""The flags of `evrun stream` for network cameras."""

from pathlib import Path

import pytest

from tests.media.video.network.test_access import AUTHORITY, GOOD, pin_of
from tests.support.web_cameras import Guard, Server, still, tunnel


def test_a_certificate_is_refused_until_a_flag_trusts_it(connected):
    AUTHORITY.cert_pem.write_to_path("ca.pem")
    with Server(Guard(still), GOOD) as camera, Server(tunnel) as proxy:
        line = f"stream https://me:hunter2@{camera.address}/now?k=hunter2 --frames 2 --json"
        status, _, said = connected(line)
        assert (status, pin_of(GOOD) in said, "hunter2" in said) == (1, True, False)
        for flags in (
            f"--source-pin {pin_of(GOOD)}",
            f"--source-ca ca.pem --source-proxy http://{proxy.address} --tensors out",
        ):
            (source,) = connected(f"{line} {flags} --source-fps 30").json["sources"]
            assert source["source"] == f"https://me:***@{camera.address}/now?k=***"
    assert proxy.requests
    assert [path.name for path in Path("out").iterdir()] == ["0-now"]


def test_cameras_from_a_file(connected):
    with Server(Guard(still), GOOD) as camera:
        table = f'location = "https://me:hunter2@{camera.address}/"\npin = "{pin_of(GOOD)}"\n'
        Path("c.toml").write_text(f"[cameras.door]\n{table}", "utf-8-sig", newline="\r\n")
        (source,) = connected("stream --cameras c.toml --frames 1 --json").json["sources"]
    assert (source["source"], source["done"]) == ("door", 1)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("rtsp://me:hunter2@host/1", "is not valid TOML"),
        ('location = "rtsp://me:hunter2@host/1"', "must hold a table [cameras.NAME]"),
        ('[cameras]\ndoor = "rtsp://me:hunter2@host/1"', "cameras.door: must be a table with"),
        ('[cameras.a]\nlocation = "a.mp4"\npassword = "hunter2"', "cameras.a.password: is not a"),
        ('[cameras.a]\nlocation = "rtsp://me:hunter2/@host"', "cameras.a.location: 'a' has no"),
    ],
)
def test_faults_in_the_file(refused, text, said):
    Path("c.toml").write_text(text)
    message = refused("stream --cameras c.toml")
    assert said in message
    assert "hunter2" not in message


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("stream", "name at least one, or give --cameras"),
        ("stream --cameras absent", "--cameras: 'absent' cannot be read"),
        ("stream a.mp4 --source-pin 00", "--source-pin: is for URLs"),
        ("stream rtsp://h/1 --source-proxy me:hunter2@proxy", "such as 'http://proxy:3128'"),
        ("stream a.mp4 --size me:hunter2@host/1", "me:***@host/1"),
        ("stream a.mp4 --size 'rtsp://me:a hunter2@host/1'", "rtsp://me:***@host/1"),
        ("stream a.mp4 --color-matrix http://host/v?x=hunter2", "http://host/v?x=***"),
        ("rtsp://me:hunter2@host/1", "rtsp://me:***@host/1"),
        ("histogram http://host/v?x=hunter2", "host/v?x=***"),
        ("status rtsp://me:hunter2@host/1", "rtsp://me:***@host/1"),
    ],
)
def test_mistakes_on_the_command_line(refused, line, said):
    message = refused(line)
    assert said in message
    assert "hunter2" not in message.lower()
