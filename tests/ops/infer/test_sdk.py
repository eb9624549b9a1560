"""Infer as a user drives it."""

import asyncio
import dataclasses
import os

import numpy as np
import pytest

import evrun
from evrun import DeviceFault, Graph, InvalidRequest, Planar, TensorSpec, ops
from evrun.memfd import F_SEAL_SHRINK, F_SEAL_WRITE
from evrun.v1 import pipeline_service_pb2, pipeline_service_pb2_grpc, runtime_pb2
from tests.support.histograms import HistogramJobs, flat, level_counted
from tests.support.memfds import memfd
from tests.support.models import node, save_model
from tests.support.processes import memfds_of
from tests.support.waiting import eventually

SIDE = 4
BOX = [2, 2, 2, 2]  # its centre, width and height


@pytest.fixture
def device_name():
    return "onnx"


@pytest.fixture(scope="module")
def _models(shared_model_daemon):
    """One model, since each costs a process. Its file fixes the batch at 1.

    It sees one box, whose classes' scores are the means of the channels.
    """
    nodes = [
        node("ReduceMean", ["pixels.1", "axes"], ["means"], keepdims=0),
        node("Concat", ["box", "means"], ["row"], axis=1),
        node("Unsqueeze", ["row", "last"], ["head"]),
        node("Gather", ["table", "index"], ["is_odd"]),
    ]
    inputs = [("pixels.1", "float32", (1, 3, SIDE, SIDE)), ("index", "int64", (1,))]
    outputs = [("head", "float32", (1, 7, 1)), ("is_odd", "bool", (1,))]
    outputs += [("index", "int64", (1,)), ("box", "float32", (1, 4))]  # which no step computes
    constants = {"axes": [2, 3], "last": [2], "box": np.float32([BOX]), "table": [False, True] * 2}
    save_model(shared_model_daemon.models / "means/model.onnx", nodes, inputs, outputs, constants)


@pytest.fixture
async def op(near, _models):
    return ops.Infer(model=await near.model("means"))


def pictures(batch):
    return np.random.default_rng(batch).random((batch, 3, SIDE, SIDE), np.float32)


@pytest.mark.parametrize("batch", [1, 3])
async def test_every_output_of_every_entry_is_written(client, op, batch):
    indices = np.arange(batch) + 1
    result = await client.run(op, pictures(batch), index=indices)
    assert (result.device, result.emulated) == ("onnx", True)
    means = np.asarray(result["head"])[:, 4:, 0]
    np.testing.assert_allclose(means, pictures(batch).mean(axis=(2, 3)), rtol=1e-5)
    assert np.asarray(result["is_odd"]).tolist() == (indices % 2 == 1).tolist()
    assert np.asarray(result["index"]).tolist() == indices.tolist()
    assert np.asarray(result["box"]).tolist() == [BOX] * batch


async def test_a_graph_goes_from_pixels_to_boxes(client, op):
    graph, photo = Graph(), np.zeros((16, 16, 3), np.uint8)
    photo[..., 1] = 204
    preproc = ops.Preproc(
        input_format="rgb", destination=(0, 0, SIDE, SIDE), multiplier=(1 / 255,) * 3
    )
    image = graph.input("image", TensorSpec(photo.shape, "uint8"))
    (tensor,) = graph.add(
        preproc, image, outputs=[TensorSpec((SIDE, SIDE, 3), "float32", Planar())]
    )
    head, *_ = graph.add(op, tensor, graph.input("index", TensorSpec((), "int64")))
    sizes = {"model_input_size": (SIDE, SIDE), "original_image_size": (16, 16)}
    decode = ops.BoxDecode(profile="yolo_export_v1", num_classes=3, resize="stretch", **sizes)
    boxes, scores, classes, count = graph.add(decode, head)
    graph.output(boxes=boxes, scores=scores, classes=classes, count=count)
    result = await client.run(graph, photo, np.array(0))
    found = [np.asarray(tensor)[0].tolist() for tensor in result]
    assert found == [[4, 4, 8, 8], pytest.approx(0.8), 1, 1]
    assert result.device == "soft+onnx"


async def test_inputs_that_the_model_rejects_cost_one_job_and_no_process(daemon, near, op):
    await near.run(op, pictures(1), np.array([0]))
    before = daemon.model_processes("means")
    with pytest.raises(DeviceFault, match=r"'means' failed on these inputs: .*idx=9"):
        await near.run(op, pictures(1), np.array([9]))
    assert np.asarray((await near.run(op, pictures(1), np.array([3])))["is_odd"]).all()
    assert daemon.model_processes("means") == before


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"outputs": [("head", "float32", (1, 7000, 1))]}, "other ports or limits"),
        ({"timeout_seconds": 1e6}, "other ports or limits"),
        ({"revision": "0"}, "other weights"),
        ({"name": "../means"}, "got a URL or a path"),
        ({"name": "absent"}, "no model 'absent'; it has .*'means'"),
    ],
)
async def test_the_daemon_checks_the_ports_again(near, op, change, said):
    wrong = ops.Infer(model=dataclasses.replace(op.model, **change))
    with pytest.raises(InvalidRequest, match=f"^model: .*{said}"):
        await near.run(wrong, pictures(1), np.array([0]))


def test_a_plain_grpc_client_passes_the_signature_on(daemon):
    service = pipeline_service_pb2_grpc.PipelineServiceStub(daemon.channel)
    model = service.GetModel(pipeline_service_pb2.GetModelRequest(name="counts")).model
    request = {
        "operation": {"infer": {"model": model.signature}},
        "inputs": [{"shape": flat(9).shape, "dtype": "D_TYPE_UINT8"}],
    }
    call = runtime_pb2.ExecuteRequest(request=request, inputs=[flat(9).tobytes()])
    response = daemon.stub.Execute(call)
    assert level_counted(np.frombuffer(response.outputs[0].data, np.int32)) == 9
    assert response.report.emulated


async def test_buffers_are_used_in_place_and_then_let_go(daemon, near):
    jobs = await HistogramJobs.prepare(near)
    with memfd(flat(7).tobytes(), seals=F_SEAL_SHRINK | F_SEAL_WRITE) as fd:
        buffer, inode = await near.import_fd(fd), str(os.fstat(fd).st_ino)
    image = buffer.tensor(TensorSpec(flat(7).shape, "uint8"))
    assert level_counted((await near.run(jobs.op, image))[0]) == 7
    assert inode in memfds_of(daemon.firmware().pid)
    await buffer.free()
    await eventually(lambda: inode not in memfds_of(daemon.firmware().pid), "it to be unmapped")


async def test_programs_share_one_process_and_none_waits_for_anothers_backlog(daemon, near):
    busy = await HistogramJobs.prepare(near)
    async with evrun.connect(daemon.address) as other:
        light = await HistogramJobs.prepare(other)
        assert len(daemon.model_processes("counts")) == 1
        with daemon.device_paused():
            backlog = [await busy.plan.submit([flat(1)]) for _ in range(100)]
            await daemon.holds_jobs(100)
            last = await light.plan.submit([flat(2)])
            await daemon.holds_jobs(101)
            daemon.forget_log()
        results, own = await asyncio.gather(*backlog), await last
    assert (level_counted(own[0]), level_counted(results[-1][0])) == (2, 1)
    order = [event["session"] for event in daemon.events("job finished")]
    assert (len(order), order.count(order[-1])) == (101, 100)
