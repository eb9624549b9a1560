import pytest

import evrun
from tests.pipelines.cameras import LEVELS, write_settings
from tests.support.daemon import Daemon
from tests.support.waiting import eventually_sync


@pytest.fixture(scope="package")
def _site(tmp_path_factory):
    """Its pipeline processes outlast each test, so the tests of other things cannot share it."""
    folder = tmp_path_factory.mktemp("site")
    config = write_settings(folder, {name: {} for name in LEVELS})
    with Daemon(folder, f"--config={config}", "--insecure") as running:
        yield running


@pytest.fixture
def site(_site):
    """A daemon with the cameras of `LEVELS`, and the pipeline "levels"."""
    yield _site

    def is_idle():
        status = _site.status()
        states = {camera.name: camera.state for camera in status.cameras}
        return not status.watchers and states == dict.fromkeys(LEVELS, "idle")

    eventually_sync(is_idle, "the watchers and publishers to go")
    assert "Traceback" not in _site.log()


@pytest.fixture
async def client(site):
    async with evrun.connect(site.tcp_address, shared_memory=False) as connected:
        yield connected
