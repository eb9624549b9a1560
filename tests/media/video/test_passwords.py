"""No secret of a URL reaches anything that people read."""

import dataclasses

import pytest

from evkernels.errors import shown
from evrun import InvalidRequest, media
from evrun.media.video.passwords import without_password, without_passwords
from evrun.media.video.pipeline import distinctly_named

NAMES = {
    "rtsp://admin:a@b/c#d?e:f@host:554/1": "rtsp://admin:***@host:554/1",
    "RTSP://:s3cret@[::1]/1": "RTSP://:***@[::1]/1",
    "rtsp://admin:a_pw=b@host/1": "rtsp://admin:***@host/1",
    "rtsp://admin:s3/c=ret@host/1": "rtsp://admin:***@host/1",
    "rtsp://s3cret@host:554/1": "rtsp://***@host:554/1",
    "https://s3cret:@host/1": "https://***@host/1",
    "https://s3cret0123456789ab:x@host/1": "https://***@host/1",
    "http://host/v?loginuse=me&loginpas=s3cret&x=a;b": "http://host/v?loginuse=***&loginpas=***&x=***",
    "http://host/v?s3cret": "http://host/v?***",
    "http://host/v?czNjcmV0czNjcmV0cw==": "http://host/v?***",
    "http://host?u=me@home.org&p=s3cret": "http://host?u=***&p=***",
    "http://me:s3cret@host/v?p=s3@cret": "http://me:***@host/v?p=***",
    "http://host/v#s3cret": "http://host/v#***",
    "http://host/v?p=s3#c&r=et": "http://host/v?p=***#***",
    "http://host/v%3Fp%3Ds3cret": "http://host/v%3F***",
    "http://host/v?channel=2&stream=s3cret&ch=1234": "http://host/v?channel=2&stream=***&ch=***",
    "rtsp://host/user=me&password=s3/cret&channel=1": "rtsp://host/user=***&password=***&channel=1",
    "rtsp://host/user=me_password=s3cret_channel=1.sdp": "rtsp://host/user=***",
    "rtsp://host/live;pwd=s3cret;camera=3": "rtsp://host/live;pwd=***;camera=3",
    "rtsp://host/me:s3cret/main": "rtsp://host/me:***/main",
    "rtsp://host/token/s3cret/main": "rtsp://host/token/***/main",
    "rtsp://host/a8Xk2Pq9": "rtsp://host/***",
    "rtsp://host/admin/1234/main": "rtsp://host/admin/***/main",
    "rtsp://host/live/pwd_1234": "rtsp://host/live/pwd_***",
    "rtsp://host/live&me&1234": "rtsp://host/live&***&***",
    "http://host/v?p=1234&pin=12": "http://host/v?p=***&pin=***",
    # Mistyped
    "rtsp://admin:12/s3cret==@host/1": "rtsp://admin:***",
    "rtsp://admin:P@ss#1=@192.0.2.1": "rtsp://admin:***",
    "rtsp:/admin:s3cret@host": "rtsp:/admin:***@host",
    "rtsp//admin:s3cret@host": "rtsp//admin:***@host",
    "rtsp:admin:s3cret@host": "rtsp:***@host",
    "admin:s3cret@host/1": "admin:***@host/1",
    "host/v?x=s3cret": "host/v?x=***",
    "rtsp://admin:s3cret192.0.2.1/1": "rtsp://admin:***",
    "rtsp://admin:s3cret%40host/1": "rtsp://admin:***",
    "rtsp://admin;s3cret@host/1": "rtsp://***@host/1",
}
HARMLESS = [
    "rtsp://192.0.2.1:554/Streaming/Channels/101",
    "rtsp://door/h264Preview_01_main",
    "rtsp://[::1]:8554/axis-media/media.amp",
    "rtsp://door/cam/realmonitor?channel=1&subtype=0",
    "http://door/nphMotionJpeg",
    "/data/day=2024/a:b@c.mp4",
    "clip@2x.mp4",
    "unix:/tmp/a8Xk2Pq9/socket",
    "http://door:8080",
]


@pytest.mark.parametrize(("url", "name"), [*NAMES.items(), *zip(HARMLESS, HARMLESS, strict=True)])
def test_what_is_hidden(url, name):
    assert without_password(url) == name
    for message in ("cannot open {!r}, sorry", "cannot open it ({}), sorry"):
        assert without_passwords(message.format(url)) == message.format(name)
        assert without_passwords(message.format(name)) == message.format(name)


def test_a_value_that_a_message_shortened():
    assert "s3cret" not in without_passwords(shown(f"http://{'h' * 50}/?p={'x' * 50}s3cret"))


def test_cameras_that_differ_only_in_a_secret_keep_different_names():
    keys = ["kQzXbWnRtYpLmVcA", "0f8fad5b-d9cb-469f-a165-70867728950e", "CiUA2vuxr_x-9" * 9]
    names = [media.Source(f"rtsps://nvr:7441/{key}?enableSrtp").name for key in keys]
    assert len(set(names)) == 3
    assert all(name.startswith("rtsps://nvr:7441/***") and len(name) == 28 for name in names)
    sources = distinctly_named(["http://nvr/v?src=door", "http://nvr/v?src=yard"], None)
    assert [s.name for s in sources] == ["http://nvr/v?src=***", "http://nvr/v?src=*** #2"]


def test_a_source_shows_no_secret():
    url = "rtsp://me:s3cret@host/1"
    source = media.Source(url, name=url, proxy="http://me:s3cret@proxy:3128")
    assert "s3cret" not in f"{source} {dataclasses.asdict(source)} {dataclasses.astuple(source)}"
    assert source.location == url
    assert repr(media.Source("/videos/a.mp4").location) == "'/videos/a.mp4'"


@pytest.mark.parametrize(
    ("location", "fields", "said"),
    [
        ("rtsp://me:s3cret/x@host/1", {}, "has no valid host and port"),
        ("rtsp://me:s3cret@/1", {}, "has no valid host and port"),
        ("rstp://me:s3cret@host/1", {}, "must be a path, or a URL of"),
        ("rtsp://host/1", {"proxy": "socks5://me:s3cret@proxy"}, "proxy: must be a URL such as"),
        ("rtsps://host/1", {"pin": "ab:cd"}, "pin: must be a certificate's SHA-256"),
        ("rtsps://host/1", {"ca": "absent.pem"}, "ca: 'absent.pem' cannot be read"),
        ("rtsps://host/1", {"ca": __file__}, "holds no PEM certificate"),
        ("rtsp://host/1", {"fps": 2}, "fps: is for still pictures' URLs"),
        ("a.mp4", {"pin": "0" * 64}, "pin: is for URLs"),
    ],
)
def test_refusals(location, fields, said):
    with pytest.raises(InvalidRequest, match=said) as refusal:
        media.Source(location, **fields)
    assert "s3cret" not in str(refusal.value)
