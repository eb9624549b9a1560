import pytest

from tests.kernels.rig import Rig


@pytest.fixture(scope="session")
def rig():
    running = Rig()
    yield running
    running.close()
