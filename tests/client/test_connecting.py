import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import evrun
from evrun import ops
from reference.histogram import counts_of
from tests.support.images import noise
from tests.support.processes import has_ended
from tests.support.waiting import eventually_sync


async def test_a_private_daemon_ends_with_its_client():
    before = set(psutil.Process().children(recursive=True))
    image = noise((9, 9, 1))
    client = await evrun.local()
    started = set(psutil.Process().children(recursive=True)) - before
    folder = Path(client.address.removeprefix("unix:")).parent
    assert sorted(p.name() for p in started).count("evrun-firmware") == 2
    assert folder.stat().st_mode & 0o777 == 0o700
    (counts,) = await client.run(ops.Histogram(), image)
    await client.close()
    await client.close()
    assert all(map(has_ended, started))
    assert not folder.exists()
    assert np.array_equal(counts, counts_of(image))
    with pytest.raises(evrun.Unavailable, match="closed"):
        await client.run(ops.Histogram(), image)


@pytest.mark.parametrize("ending", ["killed", "forgets to close"])
def test_a_private_daemon_ends_with_its_program(ending):
    program = "import evrun; c = evrun.sync.local(); print(c.address, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as owner:
        folder = Path(owner.stdout.readline().strip().removeprefix("unix:")).parent
        started = psutil.Process(owner.pid).children(recursive=True)
        assert len(started) == 3
        if ending == "killed":
            owner.kill()
        assert owner.communicate("\n")[1] == ""
    eventually_sync(lambda: all(map(has_ended, started)))
    assert not folder.exists()


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        (
            "EVRUN_ISA",
            "sse2",
            "EVRUN_ISA: must be one of scalar, avx2, avx512, avx512vbmi, neon, neonfp16; "
            "got 'sse2'",
        ),
        ("EVRUN_FIRMWARE", "missing", "EVRUN_FIRMWARE: there is no file at missing"),
        ("EVRUN_FIRMWARE", "/bin/false", "firmware died"),
    ],
)
async def test_a_private_daemon_says_why_it_did_not_start(monkeypatch, variable, value, said):
    monkeypatch.setenv(variable, value)
    with pytest.raises(evrun.Unavailable, match=said):
        await evrun.local()


async def test_no_daemon(tmp_path):
    with pytest.raises(evrun.Unavailable, match=f"unix:{tmp_path}/none"):
        await evrun.connect(f"unix:{tmp_path}/none")
    with pytest.raises(evrun.InvalidRequest, match="unix:PATH or HOST:PORT, got 'board'"):
        evrun.connect("board")


def test_one_event_loop_after_another(daemon):
    program = """
import asyncio, os, sys, evrun
async def visit():
    async with evrun.connect(sys.argv[1]) as client:
        await client.alloc(1)
with evrun.sync.connect(sys.argv[1]):
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(30):
        asyncio.run(visit())
    print(len(os.listdir("/proc/self/fd")) - before)
"""
    ended = subprocess.run(
        [sys.executable, "-c", program, daemon.address], capture_output=True, text=True
    )
    assert ended.stderr == ""
    assert int(ended.stdout) < 5


def test_importing_the_sdk_loads_no_daemon_code():
    program = "import sys, evrun, evrun.media; evrun.connect; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "evrun.client.client" in loaded
    assert not [
        name
        for name in loaded
        if name.startswith(("evrun.daemon", "evrun.cli.", "structlog", "cv2"))
    ]


def test_a_forked_child_is_told_to_spawn(daemon):
    program = f"""
import os, evrun
evrun.media.letterbox((1, 1), (1, 1))
evrun.sync.connect({daemon.address!r}).close()
if os.fork():
    os.wait()
else:
    try:
        evrun.sync.local()
    except evrun.Unavailable as error:
        print(error, flush=True)
    os._exit(0)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "spawn" in done.stdout, done.stderr


def test_a_tensor_passes_to_other_array_libraries():
    tensor = evrun.Tensor(evrun.TensorSpec((1, 2, 3), "uint8", evrun.Planar()), bytes(range(6)))
    assert tensor.dtype == np.uint8
    writable = evrun.Tensor(tensor.spec, bytearray(range(6)))
    assert np.from_dlpack(writable).tolist() == [[[0, 2, 4], [1, 3, 5]]]


def test_values_and_errors_cross_processes():
    op = ops.Preproc(destination=(0, 0, 4, 4), source_rois=np.array([[0, 1, 2, 3, 4]]))
    spec = evrun.TensorSpec((4, 4, 3), "int8", evrun.MlaTiled((2, 2, 3)))
    assert pickle.loads(pickle.dumps({op, spec})) == {op, spec}
    error = pickle.loads(pickle.dumps(evrun.InvalidRequest("offset", "is wrong")))
    assert (error.field, str(error)) == ("offset", "offset: is wrong")
