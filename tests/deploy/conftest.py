import os

import pytest

from tests.deploy.fleet import Keys, running_boards


@pytest.fixture
def keys(tmp_path_factory):
    return Keys(tmp_path_factory.mktemp("fleet"))


@pytest.fixture
async def boards(keys):
    async with running_boards(keys.folder, keys, ["127.0.0.1:0"] * 3) as running:
        yield running


@pytest.fixture(autouse=True)
def _no_inherited_token(monkeypatch):
    for name in list(os.environ):
        if name.startswith("EVRUN_TOKEN"):
            monkeypatch.delenv(name)
