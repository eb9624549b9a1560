import grpc
import numpy as np
import pytest

from evkernels.admission import Request
from evrun import ops
from evrun.v1 import job_pb2
from evrun.wire.convert import encode
from tests.support.histograms import IMAGE, flat, level_counted
from tests.support.raw_session import RawSession
from tests.support.waiting import eventually_sync

REQUEST = encode(Request(ops.Histogram(), (IMAGE,)), job_pb2.Request())
INLINE_JOB = {"request": REQUEST, "inputs": [{}], "outputs": [{}]}
CANCELLED, INVALID_ARGUMENT, RESOURCE_EXHAUSTED, UNIMPLEMENTED = 1, 3, 8, 12


@pytest.fixture
def session(daemon, transport):
    with RawSession(daemon.stub, transport) as opened:
        yield opened


@pytest.mark.parametrize(("offset", "size"), [(2**64 - 8, 16), (4096, 1), (2**32, 16)])
def test_a_view_must_lie_in_its_buffer(session, offset, size):
    buffer = session.allocate(4096)
    view = {"buffer": buffer, "offset": offset, "size": size}
    for reply in (
        session.ask(read={"view": view}),
        session.ask(write={"view": view}, payload=bytes(size)),
        session.ask(submit={**INLINE_JOB, "inputs": [{"view": view}]}),
    ):
        assert reply.error.code == INVALID_ARGUMENT
        assert f"{size} bytes at offset {offset}" in reply.error.message
    assert session.ask(
        read={"view": {"buffer": buffer, "offset": 4080, "size": 16}}
    ).payload == bytes(16)


def test_malformed_commands_are_refused_one_by_one(session):
    short = {"buffer": session.allocate(4096), "size": 1023}
    for command, code, field in [
        ({"free": {"handle": 12345}}, INVALID_ARGUMENT, "handle"),
        ({"read": {"view": {"buffer": 12345}}}, INVALID_ARGUMENT, "view"),
        ({"submit": {"plan": short["buffer"]}}, INVALID_ARGUMENT, "plan"),
        ({"submit": {"request": REQUEST}}, INVALID_ARGUMENT, "inputs"),
        ({"submit": INLINE_JOB, "payload": b"few"}, INVALID_ARGUMENT, "payload_size"),
        (
            {"submit": {**INLINE_JOB, "inputs": [{"view": short}]}},
            INVALID_ARGUMENT,
            "inputs[0].size",
        ),
        ({"write": {"view": short}, "payload": b"few"}, INVALID_ARGUMENT, "payload_size"),
        ({"invalidate": {"outputs": [{**short, "offset": 4000}]}}, INVALID_ARGUMENT, "outputs[0]"),
        ({"invalidate": {"inputs": [short] * 8257}}, INVALID_ARGUMENT, "inputs"),
        ({"invalidate": {"outputs": [short] * 2, "strided": {}}}, INVALID_ARGUMENT, "strided"),
        ({"invalidate": {"outputs": [short], "strided": {}}}, INVALID_ARGUMENT, "strided.dtype"),
        ({"invalidate": {"outputs": [{"buffer": 12345}]}}, 0, ""),  # it may have been freed
        ({"allocate": {"size": 2**64 - 1}}, RESOURCE_EXHAUSTED, ""),
        ({}, UNIMPLEMENTED, "kind"),
    ]:
        error = session.ask(**command).error
        assert (error.code, error.field) == (code, field)
    reply = session.ask(submit=INLINE_JOB, payload=flat(3).tobytes())
    assert level_counted(np.frombuffer(reply.payload, np.int32)) == 3


def test_a_refused_invalidation_still_leaves_no_old_result(session):
    view = {"buffer": session.allocate(4096), "size": 8}
    assert session.ask(invalidate={"outputs": [view, {**view, "offset": 4096}]}).error.code
    assert "did not succeed (outputs[1]" in session.ask(read={"view": view}).error.message


def test_a_payload_may_come_in_any_pieces(session):
    pixels = flat(3).tobytes()
    session.send(submit=INLINE_JOB, payload_size=1024, payload=pixels[:1])
    session.send(payload=pixels[1:1000])
    session.send(payload=pixels[1000:])
    session.finish_sending()
    assert level_counted(np.frombuffer(session.reply().payload, np.int32)) == 3
    assert session.reply() is None
    assert session.call.code() == grpc.StatusCode.OK


def test_an_incomplete_upload_never_runs(session):
    session.send(submit=INLINE_JOB, payload_size=1024, payload=bytes(1000))
    session.finish_sending()
    assert session.reply() is None


@pytest.mark.parametrize("rest", [{"payload": bytes(25)}, {"allocate": {"size": 1}}])
def test_broken_framing_ends_the_session(session, rest):
    session.allocate(4096)
    session.send(submit=INLINE_JOB, payload_size=1024, payload=bytes(1000))
    session.send(**rest)
    with pytest.raises(grpc.RpcError) as ending:
        session.reply()
    assert ending.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_every_submission_gets_one_completion(daemon, session):
    job = {"submit": INLINE_JOB, "payload": flat(3).tobytes()}
    session.ask(**job)
    with daemon.device_paused():
        ids = [session.send(**job)]
        eventually_sync(lambda: daemon.status().devices[0].busy)
        ids += [session.send(**job) for _ in range(session.welcome.command_credits - 1)]
        over = session.ask(**job).error
        assert (over.code, over.message.split(":")[0]) == (RESOURCE_EXHAUSTED, "session_jobs")
        # With no credit left, a cancel still gets through.
        cancels = [session.send(cancel={"command": n}) for n in (ids[0], ids[1], ids[1], 10**9)]
        early = {reply.id: reply.error.code for reply in (session.reply() for _ in range(5))}
        assert early == {**dict.fromkeys(cancels, 0), ids[1]: CANCELLED}
    session.finish_sending()
    late = list(iter(session.reply, None))
    assert [reply.id for reply in late] == [ids[0], *ids[2:]]
    assert all(reply.HasField("completed") for reply in late)
