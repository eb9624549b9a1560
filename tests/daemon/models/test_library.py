"""The model folder as it changes, and models that hang, crash or do not fit."""

import asyncio
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import evrun
from evrun import DeviceFault, InvalidRequest, ResourceExhausted, TensorSpec, ops
from evrun.daemon import targets
from evrun.daemon.settings import Settings
from tests.support.devices import ModelDaemon
from tests.support.histograms import HistogramJobs, flat, level_counted
from tests.support.models import node, save_counter, save_model, save_scaler
from tests.support.waiting import eventually

FOR_EVER = 2**60
ONES = np.ones((1, 512), np.float32)
SECRET = "hunter2-of-the-door"


@pytest.fixture
def device_name():
    return "onnx"


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    with ModelDaemon(tmp_path_factory.mktemp("library"), env={"DOOR_PASSWORD": SECRET}) as daemon:
        yield daemon


async def scaled(client, model):
    return np.asarray((await client.run(ops.Infer(model=model), ONES))[0])[0, 0]


async def test_a_models_process_has_no_secret_and_no_way_to_the_network(daemon, near):
    await near.model("counts")
    process = daemon.firmware()
    assert SECRET not in str(process.environ())
    assert [connection.family.name for connection in process.net_connections("all")] == ["AF_UNIX"]

    def filters(pid):
        return re.findall(r"Seccomp_filters:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())

    if inherited := filters(daemon.process.pid):
        assert int(filters(process.pid)[0]) == int(inherited[0]) + 1


async def test_a_replaced_model_never_answers_for_the_old_one(daemon, near):
    file = save_scaler(daemon.models / "gain.onnx", 2, ONES.shape, data_file="gain.data")
    old, again = await asyncio.gather(near.model("gain"), near.model("gain"))
    assert (old, hash(old)) == (again, hash(again))
    (old_process,) = daemon.model_processes("gain")
    (ONES * 3).tofile(daemon.models / "gain.data")  # the same file, and the same size
    new = await near.model("gain")
    assert (await scaled(near, old), await scaled(near, new)) == (2, 3)

    old_process.kill()
    await eventually(lambda: daemon.events("model's process died"))
    with pytest.raises(InvalidRequest, match=r"other weights .* get it again with client.model"):
        await scaled(near, old)
    file.unlink()
    with pytest.raises(InvalidRequest, match="has no model 'gain'; it has 'counts'"):
        await near.model("gain")


async def test_a_list_says_what_is_wrong_with_each(daemon, near):
    files = [daemon.models / name for name in ("a(1).onnx", "b.onnx", "b/model.onnx", ".c.onnx")]
    for file in files:
        save_scaler(file)
    files += [daemon.models / "dangling.onnx", daemon.models / "pipe.onnx"]
    files[-2].symlink_to("nowhere")
    os.mkfifo(files[-1])
    try:
        models = await near.models()
    finally:
        for file in files:
            file.unlink()
    assert [(model.name, model.state, model.problem.split(";")[0][:30]) for model in models] == [
        ("a(1)", "refused", "rename it: NAME must be a name"),
        ("b", "refused", "both b.onnx and b/model.onnx e"),
        ("counts", "ready", ""),
        ("dangling", "refused", "dangling.onnx must be a file, "),
        ("pipe", "refused", "pipe.onnx must be a file, or a"),
    ]
    with pytest.raises(InvalidRequest, match="'b' has no inputs"):
        await near.run(ops.Infer(model=models[1]), ONES)
    for name in ("../counts", "/etc/passwd", "counts/model.onnx"):
        with pytest.raises(InvalidRequest, match="got a URL or a path"):
            await near.model(name)


async def test_a_model_that_hangs_and_then_dies_while_loading_holds_up_no_other(daemon, near):
    file, jobs = (
        save_counter(daemon.models / "stuck.onnx", FOR_EVER),
        await HistogramJobs.prepare(near),
    )
    lookup = asyncio.create_task(near.model("stuck"))
    (process,) = await eventually(lambda: daemon.model_processes("stuck"))
    assert level_counted((await near.run(jobs.op, flat(4)))[0]) == 4
    process.kill()
    for attempt in (lookup, near.model("stuck")):
        with pytest.raises(InvalidRequest, match=r"'stuck' cannot run: .* died while loading"):
            await attempt
    assert not daemon.model_processes("stuck")
    file.unlink()


async def test_a_job_that_hangs_is_ended_at_its_models_own_limit(daemon, near):
    file = save_counter(daemon.models / "counter.onnx")
    file.with_suffix(".toml").write_text("timeout_seconds = 0.1")
    op, jobs = ops.Infer(model=await near.model("counter")), await HistogramJobs.prepare(near)
    plan = await near.prepare(op, [TensorSpec((1,), "int64")])
    hung, queued = await plan.submit([np.array([FOR_EVER])]), await jobs.plan.submit([flat(5)])
    with pytest.raises(DeviceFault, match=r"timeout_seconds is 0.1; .* in counter.toml"):
        await hung
    assert level_counted((await queued)[0]) == 5
    assert not daemon.model_processes("counter")
    file.unlink()


async def test_a_model_that_hangs_holds_up_no_other_even_for_the_same_client(daemon, near):
    file = save_counter(daemon.models / "endless.onnx")
    op, jobs = ops.Infer(model=await near.model("endless")), await HistogramJobs.prepare(near)
    plan = await near.prepare(op, [TensorSpec((1,), "int64")])
    hung, behind = await plan.submit([np.array([FOR_EVER])]), await plan.submit([np.array([1])])
    assert level_counted((await near.run(jobs.op, flat(5)))[0]) == 5
    mla = daemon.status().devices[2]
    assert (mla.busy, mla.queued_jobs) == (True, 1)
    daemon.model_processes("endless")[0].kill()
    with pytest.raises(DeviceFault, match="died"):
        await hung
    await behind
    file.unlink()


def save_greedy(daemon):
    """It fills as many floats as its input says."""
    ports = [("size", "int64", (1,))], [("total", "float32", (1,))]
    nodes = [node("ConstantOfShape", ["size"], ["all"]), node("ReduceSum", ["all"], ["total"])]
    save_model(daemon.models / "greedy.onnx", nodes, *ports)


async def test_an_idle_model_returns_what_its_jobs_needed(start_daemon):
    save_greedy(daemon := start_daemon())
    async with evrun.connect(daemon.address) as client:
        greedy = ops.Infer(model=await client.model("greedy"))
        (process,) = daemon.model_processes("greedy")
        most = process.memory_info().rss + (32 << 20)
        await client.run(greedy, np.array([32 << 20]))
        await eventually(lambda: process.memory_info().rss < most, "the model's memory to return")


async def test_models_that_do_not_fit_together_take_turns(start_daemon):
    save_greedy(daemon := start_daemon("--model-memory-bytes=200MiB", "--workers=1"))
    async with evrun.connect(daemon.address) as client:
        jobs = await HistogramJobs.prepare(client)
        greedy = ops.Infer(model=await client.model("greedy"))
        assert not daemon.model_processes("counts")
        with pytest.raises(ResourceExhausted, match="model_memory_bytes: 'greedy' needs more"):
            await client.run(greedy, np.array([100 << 20]))
        assert level_counted((await client.run(jobs.op, flat(6)))[0]) == 6
    assert [event["model"] for event in daemon.events("model unloaded")] == ["counts", "greedy"]
    assert daemon.status().devices[2].restarts == 0


def test_a_load_has_a_time_limit_in_a_private_daemon_too(tmp_path, monkeypatch):
    save_counter(tmp_path / "stuck.onnx", FOR_EVER)
    monkeypatch.setenv("EVRUN_MODEL_LOAD_SECONDS", "0.05")
    with evrun.sync.local(models=tmp_path) as client:
        (model,) = client.models()
    assert "within model_load_seconds, 0.05" in model.problem
    with pytest.raises(InvalidRequest, match=r"^models: must be a folder .*stuck.onnx"):
        evrun.sync.local(models=tmp_path / "stuck.onnx")


async def test_a_daemon_without_a_folder_says_what_to_set(shared_daemon, near):
    op = ops.Infer(model=await near.model("counts"))
    async with evrun.connect(shared_daemon.address) as client:
        assert await client.models() == []
        for call in (client.model("counts"), client.run(op, flat(1))):
            with pytest.raises(InvalidRequest, match="no model folder; start it with --models"):
                await call
    assert not shared_daemon.model_processes()


@pytest.mark.parametrize(
    ("python", "said"),
    [((3, 14), r"pip install 'evrun\[models\]'"), ((3, 15), "installs none on Python 3.15")],
)
async def test_a_daemon_without_onnx_runtime_says_what_to_install(tmp_path, python, said):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "onnxruntime", None)
        patch.setattr(sys, "version_info", python)
        models = await targets.attach_mla(None, Settings(models=tmp_path))
    for call in (models.info("any"), models.listed()):
        with pytest.raises(evrun.Unsupported, match=said):
            await call
