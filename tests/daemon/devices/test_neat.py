"""The neat device, in front of a fake pyneat under an interpreter of its own."""

import asyncio
import json
import os
import signal
from dataclasses import replace

import numpy as np
import psutil
import pytest

import evrun
from evrun import DeviceFault, Pipeline, TensorSpec, Unavailable, Unsupported, media, ops, stages
from tests.support import forks
from tests.support.daemon import EVRUN, Daemon, has_ended
from tests.support.histograms import flat, level_counted
from tests.support.neat import FakeBoard
from tests.support.waiting import eventually, eventually_sync

PHOTO = np.random.default_rng(0).integers(0, 256, (72, 128, 3), np.uint8)
WHOLE = ops.Preproc(destination=(0, 0, 64, 64))
CANVAS = TensorSpec((64, 64, 3), "uint8")
GRID = {"grid_columns": 2, "grid_rows": 2, "capacity": 64}
COLOURS = """task = "classify"
labels = ["red", "green", "blue"]
activation = "softmax"
[input]
preset = "imagenet"
"""


def flags_for(board):
    return "--ev74=neat", f"--neat-python={board.python}"


def hosts_of(board):
    """The processes under the board's interpreter that have called pyneat, and still run."""
    pids = {call["pid"] for call in board.calls()}
    found = [process for process in psutil.process_iter() if process.pid in pids]
    return [process for process in found if not has_ended(process)]


@pytest.fixture
def board(tmp_path_factory):
    yield (board := FakeBoard(tmp_path_factory.mktemp("board")))
    waiting = {call["pid"] for call in board.calls() if call.get("fault") in ("hang", "timeout")}
    for host in hosts_of(board):
        if host.pid in waiting:  # for an answer that never comes
            host.kill()


@pytest.fixture
def start(board, start_daemon):
    return lambda *flags, **options: start_daemon(*flags_for(board), *flags, **options)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A daemon with both targets on the board, and its pipelines on the soft device."""
    board, folder = FakeBoard(tmp_path_factory.mktemp("board")), tmp_path_factory.mktemp("site")
    (models := folder / "models").mkdir()
    board.save_model(models / "double.tar.gz")
    board.save_model(models / "batched.tar.gz", batch_size=4)
    board.save_model(models / "colour.v2.tar.gz", outputs=[(1, 3)])
    (models / "colour.v2.toml").write_text(COLOURS)
    (models / "broken.tar.gz").write_bytes(b"not a model")
    flags = "--mla=neat", f"--models={models}", "--pipeline-ev74=soft"
    with Daemon(folder, *flags_for(board), *flags) as running:
        running.board = board
        yield running


@pytest.fixture
async def client(site):
    async with evrun.connect(site.address) as connected:
        yield connected


async def counted(client, level):
    return level_counted((await client.run(ops.Histogram(), flat(level)))[0])


def qualify(board, *arguments):
    env = os.environ | {"EVRUN_EV74": "neat", "EVRUN_NEAT_PYTHON": str(board.python)}
    return forks.run([*EVRUN, "qualify", "--samples=1", *arguments], env=env)


@pytest.mark.parametrize(
    "filters",
    [
        ("histogram/ranks", "stock/", "cast/layouts", "to-float32", "/grids/", "tracker*int32"),
        pytest.param(("/",), marks=pytest.mark.slow),
    ],
)
def test_each_case_is_exact_or_refused(board, filters):
    board.control(version="0.6.0")
    ended = qualify(board, "--json", "--correctness-only", *(f"--filter={f}" for f in filters))
    cases = [case for case in json.loads(ended.stdout)["cases"] if case["target"] == "ev74"]
    assert [case for case in cases if case["outcome"] not in ("passed", "refused")] == []
    passed = [case["name"] for case in cases if case["outcome"] == "passed"]
    operations = {"histogram", "fast", "fast_brief", "tracker", "preproc", "cast", "dequant"}
    assert {name.split("/")[0] for name in passed} == operations
    assert {case["name"] for case in cases if "/stock/" in case["name"]} <= set(passed)
    assert ended.returncode == 0


def test_qualify_sizes_a_difference_and_times_soft_beside_it(board):
    (board.site_packages / "sitecustomize.py").write_text(
        "import numpy as np, reference.histogram as model\n"
        "exact = model.counts_of\n"
        "model.counts_of = lambda image: exact(image) + np.int32(3) * (np.arange(256) < 2)\n"
    )
    chosen = "--filter=histogram/workloads/640x480", "--filter=720p-to-8-crops"
    ended = qualify(board, "--json", *chosen)
    different, refused = json.loads(ended.stdout)["cases"]
    assert (different["outcome"], refused["outcome"]) == ("different", "refused")
    assert different["differences"] == [
        {"job": 0, "output": "counts", "elements": 2, "of": 256, "largest": 3}
    ]
    assert all([different["latency"], different["soft_latency"], refused["soft_latency"]])
    assert refused["problem"].startswith("source_rois: on the neat device")
    assert (ended.returncode, "1 different, 1 refused" in ended.stderr) == (1, True)
    shown = qualify(board, *chosen).stdout
    assert "2 of 256 in counts, by at most 3" in " ".join(shown.split())


@pytest.mark.parametrize(
    ("op", "inputs", "output", "field"),
    [
        (ops.Histogram(), [((65, 4, 4, 1), "uint8")], None, "inputs[0].shape"),
        (ops.Histogram(), [((1, 4099, 1), "uint8")], None, "inputs[0].shape"),
        (ops.Fast(capacity=9), [((32, 32, 1), "uint8")], None, "grid_columns"),
        (ops.Fast(**GRID | {"grid_rows": 33}), [((99, 99, 1), "uint8")], None, "grid_columns"),
        (
            ops.Tracker(),
            [*[((32, 32, 1), "uint8")] * 2, ((4, 2), "float32"), ((1,), "int32")],
            None,
            "inputs[2].dtype",
        ),
        (
            ops.Tracker(publish_error=True),
            [*[((32, 32, 1), "uint8")] * 2, ((4, 2), "int32"), ((1,), "int32")],
            None,
            "publish_error",
        ),
        (
            replace(WHOLE, quantization=ops.Quantization(multiplier=2)),
            None,
            replace(CANVAS, dtype="int8"),
            "quantization.multiplier",
        ),
        (ops.Dequant(scale=0.5), [((4,), "int8")], None, "operation"),
        (
            replace(WHOLE, multiplier=(1e-44, 1, 1)),
            None,
            replace(CANVAS, dtype="bfloat16"),
            "multiplier",
        ),
        (ops.Quant(multiplier=2), [((4,), "float32")], None, "operation"),
        (WHOLE, None, replace(CANVAS, dtype="float32"), "outputs[0].dtype"),
        (WHOLE, None, replace(CANVAS, layout=evrun.Planar()), "outputs[0].layout"),
        (replace(WHOLE, source_roi=(0, 0, 9, 9)), None, CANVAS, "source_roi"),
        (replace(WHOLE, interpolation="bilinear_antialias"), None, CANVAS, "interpolation"),
        (replace(WHOLE, destination=(0, 14, 64, 35)), None, CANVAS, "destination"),
        (replace(WHOLE, destination=(0, 14, 64, 36), padding=(1, 2, 3)), None, CANVAS, "padding"),
        (
            replace(WHOLE, input_format="nv12", color_matrix="bt709_limited"),
            [((72, 128, 1), "uint8"), ((36, 64, 2), "uint8")],
            CANVAS,
            "color_matrix",
        ),
    ],
)
async def test_what_a_node_cannot_express_is_refused(site, client, op, inputs, output, field):
    specs, calls = (
        [TensorSpec(*each) for each in inputs or [(PHOTO.shape, "uint8")]],
        site.board.calls(),
    )
    with pytest.raises(Unsupported) as refusal:
        await client.prepare(op, specs, output and [output])
    assert refusal.value.field == field
    assert [c for c in site.board.calls()[len(calls) :] if c["call"] != "close"] == []


async def test_a_graph_crosses_all_three_targets(client):
    graph, model = evrun.Graph(), await client.model("double")
    image = graph.input("image", TensorSpec((8, 8, 3), "uint8"))
    op, spec = replace(WHOLE, destination=(0, 0, 8, 8)), TensorSpec((8, 8, 3), "bfloat16")
    (floats,) = graph.add(ops.Cast(), *graph.add(op, image, outputs=[spec]), target="a65")
    graph.output(result=graph.add(ops.Infer(model=model), floats)[0])
    result = await client.run(graph, PHOTO[:8, :8])
    assert np.array_equal(np.asarray(result[0])[0], PHOTO[:8, :8] * 2.0 + 1)
    assert result.device == "neat+soft"


async def test_a_compiled_model_takes_a_batch_and_a_bad_one_says_why(client):
    models = {model.name: model for model in await client.models()}
    assert "a batch of 1, got 4" in models["batched"].problem
    assert models["broken"].state == "refused"
    assert "/" not in models["broken"].problem
    images = np.arange(3 * 192, dtype=np.float32).reshape(3, 8, 8, 3)
    result = await client.run(ops.Infer(model=models["double"]), images)
    assert np.array_equal(result[0], images * 2 + 1)
    assert (result.device, result.emulated) == ("neat", False)


async def test_pipelines_prepare_on_soft_and_run_their_models_on_the_mla(client):
    pipeline = Pipeline(kind=stages.Classify("colour.v2"), corners=ops.Fast(capacity=8))
    seen = await client.apply(pipeline, np.full((32, 32, 3), (0, 255, 0), np.uint8))
    assert seen["kind"].labels == [["green"]]
    assert seen.devices == {"kind": "soft+neat", "corners": "soft"}
    with pytest.raises(Unsupported, match="grid_columns"):  # the same plan, from a client
        await client.run(pipeline.stages["corners"], np.zeros((32, 32, 1), np.uint8))


async def test_a_refused_stage_names_the_way_out(start):
    async with evrun.connect(start().address) as client:
        assert (await client.apply(Pipeline(it=ops.Histogram()), PHOTO)).devices == {"it": "neat"}
        with pytest.raises(Unsupported, match=r"on the neat device.*--pipeline-ev74 soft"):
            await client.apply(Pipeline(it=media.ModelInput.imagenet()), PHOTO)
        with pytest.raises(Unsupported, match="on the neat device") as refused:
            await media.ModelInput.imagenet().preprocess(client, PHOTO)
        assert "--pipeline-ev74" not in str(refused.value)


@pytest.mark.parametrize(("channels", "most"), [(16, 2), (1, 1)])
async def test_few_graphs_are_kept(board, start, channels, most):
    board.control(channels=channels)
    async with evrun.connect(start().address) as client:
        for side in (*range(8, 16), 15, 15):
            (counts,) = await client.run(ops.Histogram(), np.zeros((side, side, 1), np.uint8))
            assert np.asarray(counts)[0] == side * side
    changes = [c.get("built", 0) - (c["call"] == "close") for c in board.calls()]
    assert (max(np.cumsum(changes)), changes.count(1)) == (most, 1 + 8)  # and the daemon's trial


@pytest.mark.parametrize("fault", ["error", "crash", "timeout", "hang"])
async def test_a_fault_costs_one_job(board, start, fault):
    daemon = start("--watchdog-seconds=5")
    async with evrun.connect(daemon.address) as client:
        assert await counted(client, 1) == 1
        board.control(fault=fault)
        with pytest.raises(DeviceFault):
            await counted(client, 2)
        assert await counted(client, 3) == 3  # and not the late result of the one before
    daemon.wait_until_empty()
    assert daemon.is_healthy()


async def test_a_failed_jobs_memory_is_kept_until_a_later_job_succeeds(board, start):
    async with evrun.connect(start().address) as client:
        board.control(fault="error")
        with pytest.raises(DeviceFault, match="the device failed"):
            await counted(client, 1)
        (failed,) = hosts_of(board)
        assert board.calls()[-1]["call"] == "run"  # and no close
        assert await counted(client, 2) == 2
        await eventually(lambda: has_ended(failed))


async def test_the_host_is_replaced_before_its_pools_grow_large(board, start):
    async with evrun.connect(start().address) as client:
        for width in range(1, 70):
            (counts,) = await client.run(ops.Histogram(), np.zeros((1, width, 1), np.uint8))
            assert np.asarray(counts)[0] == width
    assert len({call["pid"] for call in board.calls()}) == 1 + 2  # and the daemon's trial
    await eventually(lambda: len(hosts_of(board)) == 1)


async def test_memory_stays_with_a_device_that_has_not_answered(board, start):
    daemon = start("--watchdog-seconds=5")
    async with evrun.connect(daemon.address) as client:
        for _ in range(2):
            assert await counted(client, 1) == 1
            board.control(fault="hang")
            with pytest.raises(DeviceFault, match="hung"):
                await counted(client, 2)
        hung = [call["pid"] for call in board.calls() if call.get("fault") == "hang"]
        assert set(hung) <= {host.pid for host in hosts_of(board)}
        with pytest.raises(Unavailable, match="has yet to answer 2 earlier jobs"):
            await counted(client, 3)
        assert not daemon.is_healthy()
        os.kill(hung[0], signal.SIGKILL)
        await eventually(daemon.is_healthy)
        assert await counted(client, 4) == 4


@pytest.mark.parametrize("fault", ["error", "crash", "hang"])
async def test_a_models_fault_costs_one_job(board, start, tmp_path, fault):
    board.save_model(tmp_path / "double.tar.gz")
    (tmp_path / "double.toml").write_text("timeout_seconds = 5")
    ones = np.ones((1, 8, 8, 3), np.float32)
    async with evrun.connect(start("--mla=neat", f"--models={tmp_path}").address) as client:
        op = ops.Infer(model=await client.model("double"))
        board.control(fault=fault)
        with pytest.raises(DeviceFault):
            await client.run(op, ones)
        results = await asyncio.gather(client.run(op, 2 * ones), counted(client, 7))
    assert (np.unique(results[0][0]).tolist(), results[1]) == ([5], 7)


async def test_the_boards_interpreter_gets_no_secret_and_ends_with_the_daemon(board, start):
    daemon = start(env={"CAMERA_PASSWORD": "hunter2", "SIMA_DEBUG": "1"})
    async with evrun.connect(daemon.address) as client:
        assert await counted(client, 1) == 1
    (host,) = hosts_of(board)
    assert {"CAMERA_PASSWORD", "SIMA_DEBUG"} & host.environ().keys() == {"SIMA_DEBUG"}
    daemon.process.kill()
    eventually_sync(lambda: not hosts_of(board), "the host to end")
    assert board.calls()[-1]["call"] == "close"


def replace_pyneat(board, source=None):
    (board.site_packages / "pyneat").unlink()
    if source is not None:
        (board.site_packages / "pyneat.py").write_text(source)


@pytest.mark.parametrize(
    ("spoil", "cause", "way_out"),
    [
        (lambda b: b.python.unlink(), "cannot be run (No such file", "--neat-python"),
        (replace_pyneat, "has no pyneat", "do not install PyPI's"),
        (lambda b: replace_pyneat(b, "class Genome: ..."), "is unrelated", "--neat-python"),
        (lambda b: replace_pyneat(b, "import _core"), "cannot import pyneat", "installer"),
        (lambda b: replace_pyneat(b, "import os; os._exit(3)"), "status 3", "--neat-python"),
        (lambda b: b.control(version="0.40.0"), "has pyneat '0.40.0'", "--ev74 soft"),
        (lambda b: b.control(channels=0), "no channel to the device is free", "stop another"),
        (lambda b: b.control(fault="error"), "a trial job failed", "restart the board"),
    ],
)
def test_a_bad_set_up_ends_in_one_line(board, tmp_path, spoil, cause, way_out):
    spoil(board)
    ended = forks.run([*EVRUN, "serve", f"--listen=unix:{tmp_path}/s", *flags_for(board)])
    (line,) = ended.stderr.splitlines()
    assert (ended.returncode, cause in line, way_out in line) == (1, True, True), line
