import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings

import evrun
from bench.cameras.rtsp import MEDIAMTX, MISSING, RtspServer
from evrun.daemon import process_tuning as host
from tests.fake_board import syscalls
from tests.slow import slow_among
from tests.support import forks
from tests.support.credentials import Credentials
from tests.support.daemon import Daemon
from tests.support.devices import DEVICES, BoardDaemon, ModelDaemon, daemon_class
from tests.support.histograms import HistogramJobs
from tests.support.processes import new_children, open_descriptors, process_ids
from tests.support.waiting import eventually

syscalls.install()
host.keep_freed_memory()  # or the models' temporary arrays would each fault in new pages
gc.set_threshold(20_000)  # the default of 700 spends a third of each import on collections
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its threads spin as each daemon imports NumPy
# A shell's background job ignores Ctrl-C, and so would every process that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(scope="session", autouse=True)
def _fork_server():
    with forks.serving():
        yield


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    """Started as a user starts one. The others are forked."""
    with Daemon(tmp_path_factory.mktemp("daemon"), may_fork=False) as running:
        yield running


@pytest.fixture(scope="session")
def shared_board_daemon(tmp_path_factory):
    with BoardDaemon(tmp_path_factory.mktemp("board")) as running:
        yield running


@pytest.fixture(scope="session")
def shared_model_daemon(tmp_path_factory):
    with ModelDaemon(tmp_path_factory.mktemp("models")) as running:
        yield running


@pytest.hookimpl(tryfirst=True)  # before -m looks at the marks
def pytest_collection_modifyitems(items):
    for item in slow_among(items):
        item.add_marker("slow")


def pytest_collection_finish():
    gc.freeze()  # so that the leak check's collections need not visit every module


def pytest_generate_tests(metafunc):
    if mark := metafunc.definition.get_closest_marker("every_device"):
        metafunc.parametrize("device_name", [*DEVICES, *["onnx"] * mark.kwargs.get("onnx", False)])


@pytest.fixture
def device_name():
    """What serves ev74 in the test's daemons. The mark `every_device` makes it each in turn.

    With `every_device(onnx=True)` it is also "onnx", where `HistogramJobs` runs a model on mla.
    """
    return "soft"


@pytest.fixture(autouse=True)
def _histograms_on_the_device(device_name, monkeypatch):
    monkeypatch.setattr(HistogramJobs, "uses_a_model", device_name == "onnx")


@pytest.fixture
def _shared(request, device_name):
    others = {"cvu": "shared_board_daemon", "onnx": "shared_model_daemon"}
    return request.getfixturevalue(others.get(device_name, "shared_daemon"))


@pytest.fixture
def daemon(_shared):
    """A daemon that other tests use too. Each must leave it holding nothing."""
    yield _shared
    _shared.wait_until_empty()
    is_pipeline_process = (client.id.startswith("p") for client in _shared.status().clients)
    assert not any(is_pipeline_process), "a test of pipelines needs a daemon of its own"


@pytest.fixture(params=["shared", "inline"])
async def client(daemon, request):
    """Whatever works through shared memory must work the same with the bytes inside gRPC."""
    is_shared = request.param == "shared"
    address = daemon.address if is_shared else daemon.tcp_address
    async with evrun.connect(address, shared_memory=is_shared) as connected:
        assert connected.shared_memory == is_shared
        yield connected


@pytest.fixture
async def near(daemon):
    """A client that shares memory with the daemon."""
    async with evrun.connect(daemon.address) as connected:
        yield connected


@pytest.fixture
def start_daemon(tmp_path_factory, device_name):
    """Starts daemons of the test's own, with the given flags."""
    started = []

    def start(*flags, **options):
        folder = tmp_path_factory.mktemp("daemon")
        started.append(daemon_class(device_name)(folder, *flags, **options))
        return started[-1]

    yield start
    for running in started:
        running.close()


@pytest.fixture(scope="session")
def credentials(tmp_path_factory):
    return Credentials(tmp_path_factory.mktemp("credentials"))


@pytest.fixture
def rtsp(tmp_path_factory):
    """A real RTSP server."""
    if not MEDIAMTX:
        pytest.skip(MISSING)
    with RtspServer(tmp_path_factory.mktemp("rtsp")) as server:
        yield server


@pytest.fixture(scope="session")
def _warm_process(shared_daemon):
    """gRPC and the blocking SDK open a few descriptors on first use, and share them after that."""
    shared_daemon.status()
    with evrun.sync.connect(shared_daemon.address):
        yield


@pytest.fixture(autouse=True)
async def _nothing_left_behind(_warm_process, _shared):
    processes, descriptors = process_ids(), open_descriptors()
    yield
    await eventually(lambda: not new_children(processes), "child processes to end")

    def descriptors_closed():
        if open_descriptors() - descriptors:
            gc.collect()  # a caught exception keeps its frames' mappings alive
        return not open_descriptors() - descriptors

    await eventually(descriptors_closed, f"{open_descriptors() - descriptors} to close")
