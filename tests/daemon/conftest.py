import os

import pytest

import evrun
from tests.support.daemon import Daemon
from tests.support.histograms import HistogramJobs
from tests.support.transports import connect_without_channel

OBSERVED = ("--log-level", "debug", "--metrics", "127.0.0.1:0")


@pytest.fixture
async def jobs(client):
    return await HistogramJobs.prepare(client)


@pytest.fixture(params=["channel", "grpc"])
def transport(request):
    """What carries the commands of a session on the daemon's host."""
    return request.param


@pytest.fixture
def connect(transport):
    """Makes a client that shares memory."""
    return evrun.connect if transport == "channel" else connect_without_channel


@pytest.fixture(scope="session")
def start_shared(tmp_path_factory):
    def start(*flags):
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("GRPC_VERBOSITY", raising=False)  # a command run in-process sets it
            return Daemon(tmp_path_factory.mktemp("daemon"), *flags)

    return start


@pytest.fixture(scope="package")
def token_daemon(start_shared, credentials):
    with start_shared(*credentials.flags("tls", "token"), *OBSERVED) as running:
        yield running


@pytest.fixture(scope="package")
def certificate_daemon(start_shared, credentials):
    with start_shared(*credentials.flags("tls", "clients")) as running:
        yield running


@pytest.fixture(autouse=True)
def _no_inherited_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("EVRUN_TOKEN", "GRPC_VERBOSITY")):
            monkeypatch.delenv(name)
