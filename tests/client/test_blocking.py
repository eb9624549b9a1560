import concurrent.futures
import inspect

import numpy as np
import pytest

import evrun
from evrun import TensorSpec, ops
from reference.histogram import counts_of
from tests.support.images import noise


@pytest.fixture
def client(daemon):
    with evrun.sync.connect(daemon.address) as connected:
        yield connected


@pytest.mark.parametrize("name", ["Buffer", "Client", "DeviceTensor", "Job", "Plan"])
def test_the_twins_have_the_same_methods(name):
    def surface(cls):
        return {
            member: list(inspect.signature(value).parameters) if callable(value) else None
            for member, value in inspect.getmembers(cls)
            if not member.startswith("_")
        }

    blocking = surface(getattr(evrun.sync, name))
    if name == "Job":
        del blocking["result"]  # in place of `await`
    assert blocking == surface(getattr(evrun, name))


def test_prepare_and_submit(client):
    image = noise((30, 40, 1))
    source = client.alloc(2000).tensor(TensorSpec(image.shape, "uint8"), offset=3)
    plan = client.prepare(ops.Histogram(), [source])
    counts = client.empty(plan.outputs[0])
    source.write(image)
    assert plan.submit([source], [counts]).result()["counts"] is counts
    assert np.array_equal(counts.read(), counts_of(image))
    assert np.array_equal(client.run(ops.Histogram(), image=source)[0], counts_of(image))
    for owned in (source.buffer, counts, plan):
        owned.free()
    assert client.status().allocated_bytes == 0
    with pytest.raises(evrun.InvalidRequest, match="no buffer"):
        counts.read()


def test_threads_share_a_client(client):
    images = [noise((9, 9, 1), seed) for seed in range(40)]
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda image: client.run(ops.Histogram(), image)[0], images)
    assert np.array_equal(list(results), counts_of(np.array(images)))


def test_cancel_and_timeout(client, daemon):
    image = noise((9, 9, 1))
    plan = client.prepare(ops.Histogram(), [image])
    plan.submit([image]).result()
    with daemon.device_paused():
        job = plan.submit([image])
        assert not job.done()
        job.cancel()
        with pytest.raises(concurrent.futures.CancelledError):
            job.result()
        with pytest.raises(evrun.DeadlineExceeded):
            client.run(ops.Histogram(), image, timeout=0.01)


async def test_it_works_inside_a_running_loop_as_in_a_notebook(client):
    image = noise((9, 9, 1))
    assert np.array_equal(client.run(ops.Histogram(), image)[0], counts_of(image))
