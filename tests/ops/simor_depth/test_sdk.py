"""SimorDepth on a real scene, and what bad calibration does to a job."""

import cv2
import grpc
import numpy as np
import pytest
from google.protobuf import json_format

import evrun
from evrun import DeviceFault, InvalidRequest, TensorSpec, ops
from evrun.v1.runtime_pb2 import ExecuteRequest
from examples.depth import camera_frame
from tests.ops.simor_depth.frames import depth_bytes, stereo_frame
from tests.support.scraping import scrape

GOOD, BAD = stereo_frame(8, 18), stereo_frame(8, 18, f=-2.5)
REASON = "projection's f must be positive and finite, got -2.5"


def joined(tensors):
    return b"".join(tensor.tobytes() for tensor in tensors)


def restarts(status):
    return [device.restarts for device in status.devices]


async def test_a_real_scene_agrees_with_opencv(near):
    y, u, v, disparity, (bf,), (f, cx, cy) = frame = camera_frame()
    result = await near.run(ops.SimorDepth(), *frame)
    assert joined(result) == depth_bytes(frame)
    rgb, depth, xyz = (np.asarray(result[port]) for port in ("rgb", "depth", "xyz"))

    q = np.float64([[1, 0, 0, -cx], [0, 1, 0, -cy], [0, 0, 0, f], [0, 0, 1000 * f / bf, 0]])
    known = disparity > 0
    points = cv2.reprojectImageTo3D(np.float32(disparity / 32), q)[known]
    np.testing.assert_allclose(xyz[known], points, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(depth[known], 1000 * points[:, 2], rtol=0, atol=0.502)
    assert 0.9 < known.mean() < 1
    assert np.isnan(xyz[~known]).all()
    assert not depth[~known].any()
    i420 = np.concatenate([y, u, v], axis=None).reshape(-1, y.shape[1])
    assert np.abs(rgb.astype(int) - cv2.cvtColor(i420, cv2.COLOR_YUV2RGB_I420)).max() <= 1


@pytest.mark.every_device
async def test_bad_calibration_costs_only_its_own_job(client):
    before = restarts(await client.status())
    inputs = [await client.empty(TensorSpec(array.shape, array.dtype)) for array in GOOD]
    for tensor, array in zip(inputs, GOOD, strict=True):
        await tensor.write(array)
    outputs = [await client.empty(one.spec) for one in await client.run(ops.SimorDepth(), *GOOD)]
    plan = await client.prepare(ops.SimorDepth(), inputs, outputs)

    for _ in range(4):  # three faults would close the session, and lose these tensors
        await inputs[-1].write(BAD[-1])
        job = await plan.submit(inputs, outputs)
        with pytest.raises(InvalidRequest) as raised:
            await job
        assert (raised.value.field, raised.value.reason) == ("inputs[5][0]", REASON)
        for output in outputs:
            with pytest.raises(DeviceFault, match=REASON):
                await output.read()

        await inputs[-1].write(GOOD[-1])
        await (await plan.submit(inputs, outputs))
        assert joined([await output.read() for output in outputs]) == depth_bytes(GOOD)
    assert restarts(await client.status()) == before


@pytest.mark.every_device
async def test_a_graph_names_the_step_whose_calibration_is_bad(client):
    graph = evrun.Graph()
    *images, bf = (
        graph.input(f"in{at}", TensorSpec(array.shape, array.dtype))
        for at, array in enumerate(GOOD[:-1])
    )
    codes = graph.input("codes", TensorSpec((3,), "int8"))
    (projection,) = graph.add(ops.Dequant(scale=0.5), codes)  # so no host ever sees it
    rgb, depth, xyz = graph.add(ops.SimorDepth(), *images, bf, projection)
    graph.output(rgb=rgb, depth=depth, xyz=xyz)

    with pytest.raises(InvalidRequest) as raised:
        await client.run(graph, *GOOD[:-1], np.int8([-5, 6, 4]))
    assert str(raised.value) == f"steps[1].inputs[5][0]: (simor_depth) {REASON}"
    result = await client.run(graph, *GOOD[:-1], np.int8([5, 6, 4]))
    assert joined(result) == depth_bytes(stereo_frame(8, 18, f=2.5))


def execute(daemon, frame):
    specs = [{"shape": list(a.shape), "dtype": f"D_TYPE_{a.dtype}".upper()} for a in frame]
    request = {"operation": {"simor_depth": {}}, "inputs": specs}
    message = json_format.ParseDict({"request": request}, ExecuteRequest())
    message.inputs.extend(array.tobytes() for array in frame)
    return b"".join(output.data for output in daemon.stub.Execute(message).outputs)


@pytest.mark.every_device
def test_execute_reports_bad_calibration_and_the_metrics_call_it_refused(start_daemon):
    daemon = start_daemon("--metrics", "127.0.0.1:0")
    with pytest.raises(grpc.RpcError) as raised:
        execute(daemon, BAD)
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert raised.value.details() == f"inputs[5][0]: {REASON}"
    assert execute(daemon, GOOD) == depth_bytes(GOOD)
    figures = scrape(daemon)
    outcomes = ("ok", "refused", "failed")
    assert [figures[f"evrun_jobs_total simor_depth {name}"] for name in outcomes] == [1, 1, 0]
    assert figures["evrun_restarts_total ev74"] == 0
