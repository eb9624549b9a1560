"""The stateless call, as a client with nothing but the proto would use it."""

import grpc
import numpy as np
import pytest
from google.protobuf import json_format
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import proto_reflection_descriptor_database as reflection

from evrun.v1.runtime_pb2 import ExecuteRequest
from reference.histogram import counts_of
from tests.support.images import PreprocJob, noise
from tests.support.waiting import eventually_sync

pytestmark = pytest.mark.every_device

INVALID = grpc.StatusCode.INVALID_ARGUMENT


def u8(*shape):
    return {"shape": list(shape), "dtype": "D_TYPE_UINT8"}


def call(operation, image, **more):
    request = {"operation": operation, "inputs": [u8(*image.shape)], **more}
    message = json_format.ParseDict({"request": request}, ExecuteRequest())
    message.inputs.append(image.tobytes())
    return message


def histogram(image=None):
    return call({"histogram": {}}, noise((4, 4, 1)) if image is None else image)


def shrink(image=None, **params):
    operation = {"preproc": {"destination": {"width": 8, "height": 6}, **params}}
    return call(operation, noise((9, 9, 3)) if image is None else image, outputs=[u8(6, 8, 3)])


def test_histogram(daemon, device_name):
    image = noise((2, 30, 40, 1))
    response = daemon.stub.Execute(histogram(image))
    (output,) = response.outputs
    assert (output.port, list(output.spec.shape)) == ("counts", [2, 256])
    assert output.data == counts_of(image).tobytes()
    assert (response.report.device, response.report.emulated) == (
        device_name,
        device_name == "soft",
    )
    assert daemon.status().allocated_bytes == 0


def test_the_daemon_applies_every_default_to_a_4k_frame(daemon):
    image = noise((2160, 3840, 3))
    case = PreprocJob([image], (6, 8, 3), "uint8", "contiguous", {"destination": (0, 0, 8, 6)})
    assert daemon.stub.Execute(shrink(image)).outputs[0].data == case.expected()


def test_facts_come_with_the_response(daemon):
    rois = [{"width": 0, "height": 4}, {"x": -2, "width": 4, "height": 4}]
    facts = daemon.stub.Execute(shrink(source_rois={"values": rois})).facts.roi_facts
    assert ([roi.index for roi in facts.accepted_rois], facts.dropped_invalid) == ([1], 1)


@pytest.mark.parametrize(
    ("make", "damage", "code", "said"),
    [
        (histogram, lambda m: m.Clear(), INVALID, "request: is required"),
        (histogram, lambda m: m.request.ClearField("operation"), INVALID, "operation: is required"),
        (histogram, lambda m: m.request.operation.Clear(), INVALID, "operation: needs one of"),
        (histogram, lambda m: m.inputs.pop(), INVALID, "inputs: the plan takes 1 (image), got 0"),
        (histogram, lambda m: m.request.inputs[0].shape.insert(0, 2), INVALID, "32 bytes, got 16"),
        (histogram, lambda m: m.request.inputs[0].ClearField("dtype"), INVALID, "inputs[0].dtype"),
        (histogram, lambda m: m.request.inputs[0].shape.append(-1), INVALID, "inputs[0].shape"),
        (
            histogram,
            lambda m: m.request.inputs[0].shape.extend([1] * 9999),
            INVALID,
            "at most 64",
        ),
        (histogram, lambda m: setattr(m.request, "target", 9), INVALID, "target: 9 is not a value"),
        (
            shrink,
            lambda m: m.request.operation.preproc.ClearField("destination"),
            INVALID,
            "destination: is required",
        ),
        (
            shrink,
            lambda m: m.request.operation.preproc.offset.values.append(1),
            INVALID,
            "offset: must be a sequence of 3 values",
        ),
        (
            shrink,
            lambda m: m.request.operation.preproc.MergeFromString(b"\xf8\x06\x01"),
            grpc.StatusCode.UNIMPLEMENTED,
            "Preproc has a field numbered 111",
        ),
        (
            lambda: histogram(noise((70_000, 1, 1, 1))),
            lambda m: None,
            grpc.StatusCode.RESOURCE_EXHAUSTED,
            "execute_message_bytes",
        ),
    ],
)
def test_a_malformed_call_is_refused(daemon, make, damage, code, said):
    message = make()
    damage(message)
    with pytest.raises(grpc.RpcError) as refusal:
        daemon.stub.Execute(message)
    assert refusal.value.code() == code
    assert said in refusal.value.details()
    assert np.frombuffer(daemon.stub.Execute(histogram()).outputs[0].data, np.int32).sum() == 16


def test_bytes_that_are_no_message_are_refused(daemon):
    with pytest.raises(grpc.RpcError) as refusal:
        daemon.channel.unary_unary("/evrun.v1.RuntimeService/Execute")(b"\xff\xff\xff")
    assert refusal.value.code() == INVALID


def test_an_abandoned_call_keeps_its_buffers_until_the_device_is_done(daemon):
    daemon.stub.Execute(histogram())
    with daemon.device_paused():
        calls = []
        for count in (1, 2):
            calls.append(daemon.stub.Execute.future(histogram()))
            eventually_sync(lambda count=count: daemon.status().jobs_in_flight == count)
        for pending in calls:
            pending.cancel()
        eventually_sync(lambda: daemon.status().jobs_in_flight == 1)
        assert daemon.status().leased_bytes == 2 * 4096  # its staging and its workspace


@pytest.mark.parametrize("service", ["", "evrun.v1.RuntimeService", "evrun.v1.PipelineService"])
def test_health(daemon, service):
    check = health_pb2_grpc.HealthStub(daemon.channel).Check
    response = check(health_pb2.HealthCheckRequest(service=service))
    assert response.status == response.SERVING


def test_reflection(daemon):
    database = reflection.ProtoReflectionDescriptorDatabase(daemon.channel)
    assert "evrun.v1.RuntimeService" in database.get_services()
    (service,) = database.FindFileContainingSymbol("evrun.v1.RuntimeService").service
    streams = {method.name: method.client_streaming for method in service.method}
    assert streams == {"Execute": False, "Session": True, "GetStatus": False}
    fresh = reflection.ProtoReflectionDescriptorDatabase(daemon.channel)
    assert fresh.FindFileContainingSymbol("evrun.v1.RuntimeService.Execute").service == [service]


def test_reflection_of_the_pipeline_service(daemon):
    database = reflection.ProtoReflectionDescriptorDatabase(daemon.channel)
    assert "evrun.v1.PipelineService" in database.get_services()
    # A pool of its own must be given every file that the service imports.
    service = DescriptorPool(database).FindServiceByName("evrun.v1.PipelineService")
    assert {m.name: (m.client_streaming, m.server_streaming) for m in service.methods} == {
        "Apply": (False, False),
        "ListCameras": (False, False),
        "ListPipelines": (False, False),
        "ListModels": (False, False),
        "GetModel": (False, False),
        "Watch": (True, True),
        "Follow": (False, True),
        "Publish": (True, True),
    }
