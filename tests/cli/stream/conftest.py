import pytest

from tests.media.videos import clip
from tests.support.daemon import Daemon
from tests.support.waiting import eventually_sync

SETTINGS = """
[cameras.door]
location = "door.mp4"

[pipelines.shop.look]
stage = "preview"
width = 36
"""


@pytest.fixture(scope="package")
def _daemon(tmp_path_factory):
    """Its pipeline processes outlast each test, so the tests of other things cannot share it."""
    folder = tmp_path_factory.mktemp("stream")
    clip(folder / "door.mp4", 10)
    (folder / "settings.toml").write_text(SETTINGS)
    with Daemon(folder, f"--config={folder}/settings.toml", listen=[f"unix:{folder}/s"]) as running:
        yield running


@pytest.fixture
def daemon(_daemon):
    """With the camera "door" and the pipeline "shop"."""
    yield _daemon

    def is_idle():
        status = _daemon.status()
        return not (status.watchers or status.jobs_in_flight or len(status.cameras) > 1)

    eventually_sync(is_idle, "the watchers and publishers to go")
    assert "Traceback" not in _daemon.log()
