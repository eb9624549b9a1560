import os

import psutil
import pytest
from hypothesis import HealthCheck, settings

import evrun
from tests.support.daemon import Daemon
from tests.support.waiting import eventually_sync

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    with Daemon(tmp_path_factory.mktemp("daemon")) as running:
        yield running


@pytest.fixture
def daemon(shared_daemon):
    """A daemon that other tests use too. Each must leave it holding nothing."""
    yield shared_daemon
    shared_daemon.wait_until_empty()


@pytest.fixture
async def client(daemon):
    async with evrun.connect(daemon.address) as connected:
        yield connected


@pytest.fixture
def start_daemon(tmp_path_factory):
    """Starts daemons of the test's own, with the given flags."""
    started = []

    def start(*flags, **options):
        started.append(Daemon(tmp_path_factory.mktemp("daemon"), *flags, **options))
        return started[-1]

    yield start
    for running in started:
        running.close()


@pytest.fixture(scope="session")
def _warm_process(shared_daemon):
    """gRPC and the blocking SDK open a few descriptors once, on first use."""
    with evrun.sync.connect(shared_daemon.address):
        pass


@pytest.fixture(autouse=True)
def _nothing_left_behind(_warm_process):
    process = psutil.Process()
    children, descriptors = set(process.children()), process.num_fds()
    yield
    eventually_sync(lambda: set(process.children()) <= children, "child processes to end")
    eventually_sync(lambda: process.num_fds() <= descriptors, "file descriptors to close")
