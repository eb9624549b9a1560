"""The command channel, as a client without the SDK meets it."""

import contextlib
import os
import socket

import grpc
import numpy as np
import pytest

from evkernels.admission import Request
from evrun import ops
from evrun.v1 import job_pb2
from evrun.v1 import session_pb2 as pb
from evrun.wire.channel import ASK_FOR_CHANNEL, FRAME_LENGTH
from evrun.wire.convert import encode
from evrun.wire.session_stream import MAX_SESSION_MESSAGE, PIECE_BYTES
from tests.support.histograms import IMAGE, flat, level_counted
from tests.support.raw_session import RawSession, framed, knock
from tests.support.waiting import eventually_sync

REQUEST = encode(Request(ops.Histogram(), (IMAGE,)), job_pb2.Request())
DEADLINE_EXCEEDED, INVALID_ARGUMENT, RESOURCE_EXHAUSTED, UNAVAILABLE = 4, 3, 8, 14


@pytest.fixture
def session(daemon):
    with RawSession(daemon.stub, "channel") as opened:
        yield opened


def repeated_job(session, **options):
    """A Submit that has run once, so that the daemon starts the next without its reading task."""
    image, counts = ({"buffer": session.allocate(1024), "size": 1024} for _ in range(2))
    session.ask(write={"view": image}, payload=flat(7).tobytes())
    plan = session.ask(prepare={"request": REQUEST}).prepared.handle
    job = {"plan": plan, "inputs": [{"view": image}], "outputs": [{"view": counts}], **options}
    assert session.ask(submit=job).HasField("completed")
    return job


def ending(session):
    with pytest.raises(grpc.RpcError) as error:
        list(iter(session.reply, None))
    return error.value.code().value[0], error.value.details()


@pytest.mark.parametrize("piece", [1, 3, 61, 10**6])
def test_frames_may_arrive_in_any_pieces(session, piece):
    job = repeated_job(session)
    commands = [pb.Command(id=100 + n, submit=job) for n in range(20)]
    data = b"".join(map(framed, [*commands, pb.Command(id=120, read=job["outputs"][0])]))
    for start in range(0, len(data), piece):
        session.channel.sendall(data[start : start + piece])
    replies = [session.reply() for _ in range(21)]
    assert [reply.id for reply in replies] == list(range(100, 121))
    assert all(reply.HasField("completed") for reply in replies[:-1])
    assert level_counted(np.frombuffer(replies[-1].payload, np.int32)) == 7


def test_payloads_larger_than_the_socket_pass_whole(session):
    data = np.random.default_rng(1).bytes(3 * PIECE_BYTES)
    view = {"buffer": session.allocate(len(data)), "size": len(data)}
    session.send(write={"view": view}, payload_size=len(data), payload=data[:PIECE_BYTES])
    session.send(payload=data[PIECE_BYTES : 2 * PIECE_BYTES])
    session.send(payload=data[2 * PIECE_BYTES :])
    session.send(read={"view": view})
    session.finish_sending()
    assert b"".join(reply.payload for reply in iter(session.reply, None)) == data


def test_a_repeated_job_is_held_to_every_rule(daemon, session):
    job = repeated_job(session)
    assert session.ask(submit=job, payload=b"stray").error.field == "payload_size"
    with daemon.device_paused():
        ids = [session.send(submit=job) for _ in range(session.welcome.command_credits)]
        assert session.ask(submit=job).error.message.startswith("session_jobs")
    assert [session.reply().id for _ in ids] == ids
    session.ask(free={"handle": job["inputs"][0]["view"]["buffer"]})
    assert session.ask(submit=job).error.field == "inputs[0]"


def test_a_repeated_job_keeps_its_timeout(daemon, session):
    patient, hasty = repeated_job(session), repeated_job(session, timeout_seconds=0.2)
    with daemon.device_paused():
        session.send(submit=patient)
        assert session.ask(submit=hasty).error.code == DEADLINE_EXCEEDED


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        (FRAME_LENGTH.pack(MAX_SESSION_MESSAGE + 1), RESOURCE_EXHAUSTED, "message size"),
        (FRAME_LENGTH.pack(3) + b"\xff" * 3, INVALID_ARGUMENT, "not valid"),
        (FRAME_LENGTH.pack(9) + b"\x08\x01", INVALID_ARGUMENT, "not valid"),
        (FRAME_LENGTH.pack(9000) + b"\x08\x01", INVALID_ARGUMENT, "not valid"),
        (b"\x01", INVALID_ARGUMENT, "not valid"),
    ],
)
def test_a_broken_frame_ends_the_session_and_the_stream_says_why(session, data, code, words):
    session.allocate(4096)
    session.channel.sendall(data)
    session.finish_sending()
    actual_code, details = ending(session)
    assert actual_code == code
    assert words in details


def test_a_descriptor_on_the_channel_is_refused_and_closed(session):
    reader, writer = os.pipe()
    socket.send_fds(session.channel, [framed(pb.Command(id=1, adopt={}))], [writer])
    os.close(writer)
    assert "side socket" in ending(session)[1]
    with open(reader, "rb") as pipe:
        assert pipe.read() == b""


def test_a_session_that_has_a_channel_may_not_use_its_stream(session):
    session.send_on_stream(pb.Command(id=1, allocate={"size": 1}))
    assert ending(session) == (
        INVALID_ARGUMENT,
        "commands: must all use the channel that this session asked for",
    )


def test_a_session_that_has_used_its_stream_gets_no_channel(daemon):
    with RawSession(daemon.stub) as session:
        session.allocate(1)
        offer = session.welcome.side_socket
        with knock(offer.path, offer.token + ASK_FOR_CHANNEL) as side:
            assert socket.recv_fds(side, 1, 1)[:2] == (b"\1", [])
        assert session.allocate(1)


def test_only_a_sessions_own_unused_token_opens_a_channel(session):
    offer = session.welcome.side_socket
    for token in (offer.token, bytes(len(offer.token))):
        with knock(offer.path, token + ASK_FOR_CHANNEL) as side:
            assert socket.recv_fds(side, 1, 1)[:2] == (b"", [])
    assert session.allocate(1)


@pytest.mark.parametrize("end", ["channel", "call", "requests"])
def test_the_end_of_either_ends_the_session(daemon, session, end):
    session.allocate(4096)
    {
        "channel": session.channel.close,
        "call": session.call.cancel,
        "requests": session.finish_stream,
    }[end]()
    daemon.wait_until_empty()
    assert end == "channel" or session.channel.recv(1) == b""


def test_a_client_that_never_reads_is_expelled(daemon, session):
    job = framed(pb.Command(id=1, submit=repeated_job(session)))
    with pytest.raises(ConnectionError):  # noqa: PT012
        for _ in range(1000):
            session.channel.sendall(job * 100)
    with pytest.raises(grpc.RpcError, match="replies unread"):
        next(session.call)


def test_a_draining_daemon_answers_every_accepted_job_although_commands_are_unread(start_daemon):
    daemon = start_daemon()
    with RawSession(daemon.stub, "channel") as session:
        job = repeated_job(session)
        with daemon.device_paused():
            ids = [session.send(submit=job) for _ in range(10)]
            eventually_sync(lambda: daemon.status().jobs_in_flight == 10)
            daemon.process.terminate()
            eventually_sync(lambda: daemon.events("draining"))
            assert session.ask(submit=job).error.code == UNAVAILABLE
        with contextlib.suppress(ConnectionError):
            while True:
                session.channel.sendall(framed(pb.Command(cancel={})) * 100)
        replies = [session.reply() for _ in ids]
        assert [reply.id for reply in replies if reply.HasField("completed")] == ids
        assert ending(session)[0] == UNAVAILABLE
