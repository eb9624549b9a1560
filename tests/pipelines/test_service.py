"""PipelineService without the SDK, for requests that the SDK would never send."""

import contextlib
import queue

import grpc
import pytest

from evrun.pipelines.observation import observation_in
from evrun.v1 import pipeline_service_pb2 as pb
from evrun.v1.pipeline_service_pb2_grpc import PipelineServiceStub
from tests.media.videos import PHOTO, h264_packets
from tests.pipelines.cameras import LEVELS, assert_own_frames, flat_frames, packets
from tests.support.images import noise
from tests.support.raw_session import RawSession
from tests.support.waiting import eventually_sync

HEADER = {"codec": "CODEC_H264", "width": 64, "height": 48}
HISTOGRAM = {"name": "levels", "operation": {"histogram": {}}}
GRAY = {"format": "INPUT_FORMAT_GRAY", "width": 2, "height": 2, "data": bytes(4)}


@pytest.fixture
def stub(site):
    return PipelineServiceStub(site.channel)


@contextlib.contextmanager
def streaming(method, *first):
    requests = queue.SimpleQueue()
    call = method(iter(requests.get, None), timeout=45)
    for request in first:
        requests.put(request)
    try:
        yield call, requests.put
    finally:
        call.cancel()
        requests.put(None)


@contextlib.contextmanager
def published_and_followed(stub):
    with streaming(stub.Publish, pb.PublishRequest(start={"name": "raw"})) as (publishing, put):
        assert next(publishing).camera == "raw"
        following = stub.Follow(pb.FollowRequest(pipeline_name="levels", camera="raw"), timeout=45)
        next(following)
        yield publishing, lambda **fields: put(pb.PublishRequest(**fields)), following
        following.cancel()


def observations(call):
    return (observation_in(r.observation, "") for r in call if r.HasField("observation"))


def refusal_of(call):
    with pytest.raises(grpc.RpcError) as error:
        list(call())
    return error.value.details()


def test_following_needs_no_credits(stub):
    call = stub.Follow(pb.FollowRequest(pipeline={"stages": [HISTOGRAM]}, camera="door"))
    seen = observations(call)
    assert_own_frames([next(seen) for _ in range(8)], LEVELS["door"])
    call.cancel()


def test_credit_cannot_be_given_in_advance(site, stub):
    start = pb.WatchRequest(start={"pipeline_name": "levels", "camera": "door", "in_flight": 3})
    with streaming(stub.Watch, start) as (call, put):
        for _ in range(3):
            next(call)
        put(pb.WatchRequest(taken=1_000_000))
        eventually_sync(lambda: (it := site.status().watchers[0]).dropped > 10 and it.done >= 3)
        assert site.status().watchers[0].done <= 6


def test_bare_packets_need_only_a_codec(stub):
    with published_and_followed(stub) as (_, send, following):
        send(header={"codec": "CODEC_H264"})
        for data, is_key in packets(100)[3:7]:  # it starts at the key frame
            send(packet={"data": data, "is_key": is_key})
        seen = observations(following)
        assert_own_frames([next(seen), next(seen)], 105)


def test_a_camera_that_has_worked_outlasts_a_long_run_of_bad_packets(stub):
    with published_and_followed(stub) as (_, send, following):
        send(header=HEADER)
        send(packet={"data": packets(100)[0][0], "is_key": True})
        assert_own_frames([next(seen := observations(following))], 100)
        for _ in range(310):
            send(packet={"data": noise((30,)).tobytes(), "is_key": True})
        next(response for response in following if response.state == "retrying")
        send(packet={"data": packets(150)[0][0], "is_key": True})
        assert_own_frames([recovered := next(seen)], 150)
        assert recovered.discontinuity


def test_any_number_of_lost_frames_is_counted_at_once(stub):
    with published_and_followed(stub) as (_, send, following):
        send(frame=GRAY | {"dropped_before": 2**32 - 1, "failed_before": 2**31})
        response = next(each for each in following if each.HasField("observation"))
        assert (response.dropped, response.failed) == (2**32 - 1, 2**31)
        assert response.observation.id == 2**32 - 1 + 2**31


def garbage(send):
    send(header=HEADER)
    for _ in range(40):
        send(packet={"data": noise((3000,)).tobytes(), "is_key": True})


def playlist(send):
    send(header=HEADER | {"codec": "CODEC_MJPEG"})
    for _ in range(40):
        send(packet={"data": b"#EXTM3U\n#EXTINF:1,\nfile:///a.ts\n", "is_key": True})


def larger_than_declared(send):
    send(header=HEADER)
    ((data, _),) = h264_packets(flat_frames(0, (4096, 2400), 1))
    for _ in range(40):
        send(packet={"data": data, "is_key": True})


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (garbage, "source: 'raw' sends packets that are not H264 video"),
        (playlist, "source: 'raw' sends packets that are not MJPEG video"),
        (larger_than_declared, "are far larger than the 64x48 that it declares"),
        (lambda send: send(header={"codec": 9}), "must be H.264, H.265 or MJPEG, got the codec 9"),
        (lambda send: send(header=HEADER | {"width": 9 << 20}), "and picture_pixels is 67108864"),
        (lambda send: send(header=HEADER | {"display_matrix": b"x"}), "36 bytes of display_matrix"),
        (lambda send: send(header=HEADER | {"extradata": bytes(1 << 15)}), "message size: "),
        (lambda send: send(packet={"data": b"x"}), "packet: must follow a header"),
        (lambda send: send(frame=GRAY | {"height": 3}), "frame.data: must be the 6 bytes of 2x3"),
        (lambda send: send(end={}), "sent a 'end' where none belongs"),
        (lambda send: send(), "kind: each request must have exactly one"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_stream_ends_its_publisher_and_its_watchers(stub, mistake, said):
    with published_and_followed(stub) as (publishing, send, following):
        mistake(send)
        assert said in refusal_of(lambda: publishing)
        assert refusal_of(lambda: following)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"pipeline_name": "levels"}, "image: is required, unless there is a frame"),
        ({"frame": GRAY}, "pipeline: is required, unless there is a pipeline_name"),
        ({"pipeline": {}, "frame": GRAY}, "stages: must be from 1 to 16, got 0"),
        ({"pipeline": {"stages": [{}] * 9000}, "frame": GRAY}, "pipeline: the message has 18000"),
        ({"pipeline": {"stages": [HISTOGRAM] * 2}, "frame": GRAY}, "stages.name: must all differ"),
        ({"pipeline": {"stages": [{"name": "a"}]}, "frame": GRAY}, "a: needs one of model_input"),
        (
            {"pipeline": {"stages": [{"name": "a", "operation": {"cast": {}}}]}, "frame": GRAY},
            "a: must be one of evrun.stages, a ModelInput, or the operation",
        ),
        (
            {"pipeline": {"stages": [{"name": "a", "model_input": {"size": [1]}}]}, "frame": GRAY},
            "a.size: must be a sequence of 2 values",
        ),
        ({"pipeline_name": "levels", "frame": GRAY | {"format": 0}}, "frame.format: is required"),
        ({"pipeline_name": "levels", "frame": GRAY | {"width": 0}}, "frame: must have from 1 to"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_request_to_apply(stub, fields, said):
    assert refusal_of(lambda: stub.Apply(pb.ApplyRequest(**fields))).startswith(said)


def test_bytes_that_are_no_request(site):
    apply = site.channel.unary_unary("/evrun.v1.PipelineService/Apply")
    request = pb.ApplyRequest(pipeline_name="levels", image=PHOTO.read_bytes()).SerializeToString()
    for data in request[:-1], request + request, b"\xff" * 30, b"\x0a\x01\xff\x1a\x00":
        assert refusal_of(lambda data=data: apply(data)) == "the message is not valid"
    assert "a field numbered 9" in refusal_of(lambda: apply(b"\x48\x01" + request))


def test_a_private_camera_cannot_be_watched_by_the_name_in_the_status(site, stub):
    start = pb.PublishRequest(start={"name": "mine", "is_private": True})
    with streaming(stub.Publish, start) as (publishing, _):
        key, shown = next(publishing).camera, site.status().cameras[-1].name
        assert key not in str(site.status())
        for name in ("mine", shown, shown.removeprefix("#")):
            follow = pb.FollowRequest(pipeline_name="levels", camera=name)
            assert refusal_of(lambda follow=follow: stub.Follow(follow)).startswith("camera")


def test_no_session_may_spend_anothers_turns(site):
    with RawSession(site.stub) as session:
        assert session.ask(submit={"tenant": "w1", "plan": 1}).error.field == "tenant"
