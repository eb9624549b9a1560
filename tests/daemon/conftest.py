import pytest

from tests.support.histograms import HistogramJobs


@pytest.fixture
async def jobs(client):
    return await HistogramJobs.prepare(client)
