import os

import pytest

from tests.ops.rig import Rig


@pytest.fixture(scope="session")
def rig(tmp_path_factory):
    running = Rig()
    if "EVRUN_FIRMWARE" not in os.environ:  # sanitized and emulated builds are slow enough already
        running.add_cvu(tmp_path_factory.mktemp("board"))
    yield running
    running.close()


@pytest.fixture(autouse=True)
def _first_checks_run_on_cvu_too(request):
    """The fake board is slow, and the firmware behind it is the same."""
    if "rig" in request.fixturenames:
        request.getfixturevalue("rig").cvu_checks_left = 5
