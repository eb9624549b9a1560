"""gRPC over HTTP/2, and the bounds on what a peer can make the daemon hold."""

import contextlib
import gzip
import os
import struct
import time
from pathlib import Path

import grpc
import pytest
from grpc import StatusCode
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from h2.errors import ErrorCodes

import evrun
from evrun.v1 import session_pb2 as pb
from evrun.v1.runtime_pb2 import ExecuteResponse
from reference.histogram import counts_of
from tests.daemon.rpc.raw_client import (
    CHECK,
    EXECUTE,
    WATCH,
    RawClient,
    connected,
    frame,
    framed,
    prefix,
)
from tests.daemon.rpc.test_execute import call, histogram, u8
from tests.support.credentials import TOKEN
from tests.support.images import noise
from tests.support.waiting import eventually_sync

SESSION = "/evrun.v1.RuntimeService/Session"
SERVING, NOT_SERVING, UNKNOWN = (
    framed(HealthCheckResponse(status=status))
    for status in ("SERVING", "NOT_SERVING", "SERVICE_UNKNOWN")
)
DATA, HEADERS, SETTINGS, PING, WINDOW_UPDATE, CONTINUATION = 0, 1, 4, 6, 8, 9
PADDED = 8


@pytest.fixture
def raw(daemon):
    with RawClient(daemon.address) as client:
        yield client


def copy_of(image):
    height, width, _ = image.shape
    same = {"destination": {"width": width, "height": height}}
    return call({"preproc": same}, image, outputs=[u8(*image.shape)])


def is_served(raw):
    return raw.status(raw.start(CHECK, framed(b""))) == (StatusCode.OK, "")


@pytest.mark.parametrize(
    ("path", "limit", "name"),
    [
        (EXECUTE, 64 << 20, "execute_message_bytes"),
        (SESSION, 2 << 20, "message size"),
        (CHECK, 4096, "message size"),
    ],
)
def test_a_size_is_refused_from_its_prefix(raw, path, limit, name):
    code, said = raw.status(raw.start(path, prefix(limit + 1)))
    assert code == StatusCode.RESOURCE_EXHAUSTED
    assert said.startswith(f"{name}: the message has {limit + 1} bytes, and the limit is {limit}")
    assert is_served(raw)


def test_a_refusal_reaches_a_client_that_is_still_sending(daemon):
    with pytest.raises(grpc.RpcError) as refusal:
        daemon.channel.unary_unary(CHECK)(bytes(20 << 20))
    assert refusal.value.details().startswith("message size")


def test_a_peer_that_ignores_a_window_loses_that_stream(raw):
    stream = raw.start(WATCH, framed(b""))
    raw.until(lambda: raw.bodies[stream])
    assert raw.window(stream) <= 32 << 10
    raw.socket.sendall(frame(DATA, stream, bytes(raw.window(stream) + 1)))
    raw.until(lambda: raw.resets)
    assert raw.resets == {stream: ErrorCodes.FLOW_CONTROL_ERROR}
    assert is_served(raw)


def test_a_client_may_send_before_it_knows_the_settings(daemon):
    image = noise((200, 300, 1))
    with RawClient(daemon.address, waits_for_settings=False) as raw:
        stream = raw.start(EXECUTE, framed(histogram(image)))
        assert raw.status(stream)[0] == StatusCode.OK
        assert counts_of(image).tobytes() in raw.bodies[stream]


def test_a_response_waits_for_its_window_and_blocks_no_other(raw):
    image = noise((400, 400, 3))
    stream = raw.start(EXECUTE, framed(copy_of(image)))
    raw.until(lambda: len(raw.bodies[stream]) == 65535)
    assert is_served(raw)
    raw.h2.update_settings({4: 1 << 20})  # the first window, which changes those that are open
    assert raw.status(stream)[0] == StatusCode.OK
    assert ExecuteResponse.FromString(raw.bodies[stream][5:]).outputs[0].data == image.tobytes()


def test_frames_may_be_tiny_padded_and_cut_anywhere(raw):
    image = noise((5, 5, 1))
    stream = raw.start(EXECUTE)
    for byte in framed(histogram(image)):
        for part in frame(DATA, stream, b"") + frame(DATA, stream, bytes([2, byte, 0, 0]), PADDED):
            raw.socket.sendall(bytes([part]))
    assert raw.status(stream)[0] == StatusCode.OK
    assert counts_of(image).tobytes() in raw.bodies[stream]


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_compressed_requests(daemon, compression):
    image = noise((700, 700, 1)) // 64
    response = daemon.stub.Execute(histogram(image), compression=compression)
    assert response.outputs[0].data == counts_of(image).tobytes()
    command = pb.Command(id=7, invalidate={"reason": "x" * 500})
    requests = [pb.SessionRequest(commands=[command])] * 2
    responses = daemon.stub.Session(iter(requests), compression=compression)
    assert [reply.id for response in responses for reply in response.replies] == [7, 7]


@pytest.mark.parametrize(
    ("packed", "encoding", "code", "said"),
    [
        (gzip.compress(bytes(1 << 20)), "gzip", StatusCode.RESOURCE_EXHAUSTED, "message size"),
        (gzip.compress(b"")[:-1], "gzip", StatusCode.INVALID_ARGUMENT, "the message is not"),
        (gzip.compress(b"") + b"x", "gzip", StatusCode.INVALID_ARGUMENT, "the message is not"),
        (b"plain", "deflate", StatusCode.INVALID_ARGUMENT, "the message is not"),
        (b"plain", "snappy", StatusCode.UNIMPLEMENTED, "grpc-encoding"),
    ],
    ids=["large", "short", "long", "plain", "unknown"],
)
def test_bad_compression(raw, packed, encoding, code, said):
    status = raw.status(
        raw.start(CHECK, prefix(len(packed), True) + packed, grpc_encoding=encoding)
    )
    assert (status[0], status[1][: len(said)]) == (code, said)


def test_a_message_that_is_cut_short(raw):
    stream = raw.start(EXECUTE, framed(histogram())[:-1])
    raw.h2.end_stream(stream)
    assert raw.status(stream)[0] == StatusCode.INVALID_ARGUMENT


def test_an_unknown_method(daemon):
    with pytest.raises(grpc.RpcError) as refusal:
        daemon.channel.unary_unary("/evrun.v1.RuntimeService/100%25é")(b"")
    assert refusal.value.code() == StatusCode.UNIMPLEMENTED
    assert refusal.value.details().endswith("/100%25é'")


def test_the_daemon_keeps_a_calls_timeout(raw):
    assert raw.status(raw.start(WATCH, grpc_timeout="1m"))[0] == StatusCode.DEADLINE_EXCEEDED
    assert raw.status(raw.start(CHECK, grpc_timeout="soon"))[1].startswith("grpc-timeout: must")


def test_what_is_not_grpc_is_told_so(daemon, raw):
    stream = raw.start(CHECK, content_type="text/plain")
    raw.until(lambda: stream in raw.ended)
    assert raw.headers[stream] == {":status": "415"}
    with connected(daemon.tcp_address) as link, link.makefile("rb") as answer:
        link.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert answer.read().endswith(b"needs HTTP/2")


def test_health_of_an_unknown_service(raw):
    request = framed(HealthCheckRequest(service="other"))
    assert raw.status(raw.start(CHECK, request))[0] == StatusCode.NOT_FOUND
    stream = raw.start(WATCH, request)
    raw.until(lambda: raw.bodies[stream] == UNKNOWN)


@pytest.mark.parametrize(
    ("frames", "said"),
    [
        (frame(HEADERS, 1, bytes(5000)) + frame(CONTINUATION, 1, bytes(5000))[:9], "header size"),
        (frame(0xEE, 0, bytes(1 << 20))[:9], "frame size"),
        (b"".join(frame(SETTINGS, 0, struct.pack(">HI", n, 1)) for n in range(100, 140)), "many"),
        (frame(WINDOW_UPDATE, 0, bytes(4)), "WINDOW_UPDATE"),
        (frame(DATA, 1, b"\x05", PADDED), "padding"),
        (frame(HEADERS, 1, b"\xff\xff", 4), "not followed"),
    ],
    ids=["headers", "frame", "settings", "window", "padding", "hpack"],
)
def test_a_peer_that_breaks_the_rules_is_told_which(daemon, raw, frames, said):
    raw.socket.sendall(frames)
    with raw.socket.makefile("rb") as answer:
        assert said.encode() in answer.read()
    assert daemon.is_healthy()


def test_a_peer_that_reads_no_answers_is_not_read(daemon, raw):
    pings = frame(PING, 0, bytes(8)) * 100
    raw.socket.settimeout(0.2)
    with pytest.raises(TimeoutError):  # noqa: PT012
        for _ in range(5000):
            raw.socket.sendall(pings)
    assert daemon.is_healthy()


def test_a_peer_has_all_of_keepalive_seconds_to_answer_a_ping(start_daemon):
    with RawClient(start_daemon("--keepalive-seconds=1").address) as raw:
        silent_since = time.monotonic()
        raw.start(SESSION)
        with raw.socket.makefile("rb") as rest:
            assert rest.read().endswith(b"keepalive_seconds: it answered no ping")
        assert time.monotonic() - silent_since >= 1.1  # with the silence before the ping


def test_tls_carries_more_than_a_socket_holds(token_daemon, credentials):
    image = noise((1500, 1500, 3))
    tls = grpc.ssl_channel_credentials(Path(credentials["ca.pem"]).read_bytes())
    options = [("grpc.max_receive_message_length", -1)]
    with grpc.secure_channel(token_daemon.tcp_address, tls, options) as channel:
        response = channel.unary_unary(EXECUTE)(
            copy_of(image).SerializeToString(), metadata=[("authorization", f"Bearer {TOKEN}")]
        )
    assert ExecuteResponse.FromString(response).outputs[0].data == image.tobytes()


def test_a_sessions_peer_is_its_process_or_its_port(daemon):
    with evrun.sync.connect(daemon.address), RawClient(daemon.tcp_address) as raw:
        stream = raw.start(SESSION)
        raw.until(lambda: raw.bodies[stream])
        peers = [event["peer"] for event in daemon.events("session opened")[-2:]]
        assert peers == [f"pid {os.getpid()}", f"127.0.0.1:{raw.socket.getsockname()[1]}"]


def test_one_peer_cannot_fill_the_daemon_and_a_drain_tells_every_peer(start_daemon):
    daemon, limit = start_daemon("--sessions=1", "--execute-calls=1"), 66
    with contextlib.ExitStack() as stack:
        other, greedy = (
            stack.enter_context(RawClient(daemon.tcp_address, source))
            for source in ("127.0.0.2", "127.0.0.3")
        )
        watch = other.start(WATCH, framed(b""))
        other.until(lambda: other.bodies[watch] == SERVING)
        session = greedy.start(SESSION)
        first, *_ = [greedy.start(WATCH, framed(b"")) for _ in range(limit)]
        assert greedy.status(first)[1].startswith("health, status and reflection calls: the limit")

        idle = [
            stack.enter_context(connected(daemon.tcp_address, "127.0.0.3")) for _ in range(limit)
        ]
        said = b"".join(iter(lambda: idle[0].recv(999), b""))
        assert said.endswith(b"connections: the limit is %d" % limit)
        greedy.sync()
        assert session not in greedy.ended
        assert is_served(other)

        daemon.process.terminate()
        with other.socket.makefile("rb") as rest:
            last_words = rest.read()
    assert NOT_SERVING in last_words
    assert struct.pack(">II", watch + 2, 0) + b"the daemon is shutting down" in last_words
    eventually_sync(lambda: daemon.process.poll() == 0)
