"""Callers of Execute are told apart, and none holds what another needs."""

import contextlib
import itertools
import os

import psutil
import pytest
from grpc import StatusCode

from reference.histogram import counts_of
from tests.daemon.rpc.raw_client import EXECUTE, RawClient, framed
from tests.daemon.rpc.test_execute import histogram
from tests.daemon.rpc.test_protocol import copy_of
from tests.support.daemon import Daemon
from tests.support.images import noise
from tests.support.waiting import eventually_sync

MIB = 1 << 20
CALLS, SHARE = 24, 8 * MIB
TINY = framed(histogram())

_hosts = (f"127.0.1.{number}" for number in itertools.count(1))


@pytest.fixture(scope="module")
def tight_daemon(tmp_path_factory):
    flags = "--memory-bytes=64MiB", f"--session-memory-bytes={SHARE}", f"--execute-calls={CALLS}"
    with Daemon(tmp_path_factory.mktemp("tight"), *flags) as running:
        yield running


@pytest.fixture
def tight(tight_daemon):
    yield tight_daemon
    eventually_sync(lambda: not held(tight_daemon), "every call's memory to return")


@pytest.fixture
def new_host(tight):
    with contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(RawClient(tight.tcp_address, next(_hosts)))


def held(daemon):
    return sum(client.command_bytes + client.job_bytes for client in daemon.status().clients)


def rows(daemon, raw):
    return [row for row in daemon.status().clients if row.peer == raw.socket.getsockname()[0]]


def upload(nbytes):
    return framed(histogram(noise((nbytes >> 10, 1024, 1))))


def succeeds(raw, data, **metadata):
    return raw.status(raw.start(EXECUTE, data, **metadata)) == (StatusCode.OK, "")


def test_a_process_is_one_caller_however_many_connections_it_has(tight):
    for _ in range(3):
        with RawClient(tight.address) as raw:
            assert succeeds(raw, TINY)
            assert not succeeds(raw, framed(b""))
    (row,) = [row for row in tight.status().clients if row.peer == f"pid {os.getpid()}"]
    assert (row.id[0], row.name) == ("e", psutil.Process().name())
    assert (row.refusals, row.device_seconds > 0) == (3, True)
    assert row.last_refusal.startswith("request: is required")


def test_names_split_a_host_into_a_few_callers(tight, new_host):
    raw = new_host()
    assert succeeds(raw, TINY, evrun_name="caf%C3%A9", evrun_priority="background")
    assert [(row.name, row.priority) for row in rows(tight, raw)] == [("café", "background")]
    assert raw.status(raw.start(EXECUTE, TINY, evrun_priority="top"))[1].startswith("priority: ")
    for number in range(12):
        raw.start(EXECUTE, evrun_name=f"n{number}", user_agent="grpc-go/1.0 more")
    expected = [*(f"n{number}" for number in range(8)), "grpc-go/1.0"]
    eventually_sync(lambda: [row.name for row in rows(tight, raw)] == expected)


def test_the_caller_with_the_most_calls_gives_way(tight, new_host):
    greedy, newcomer = new_host(), new_host()
    *_, newest, extra = [greedy.start(EXECUTE, evrun_name="a") for _ in range(CALLS + 1)]
    assert greedy.status(extra)[1].startswith(f"execute_calls: {CALLS} are already")
    assert succeeds(newcomer, TINY)
    assert "gave way" in greedy.status(newest)[1]
    newest = greedy.start(EXECUTE, evrun_name="a")
    assert succeeds(greedy, TINY, evrun_name="behind the same proxy")
    assert "gave way" in greedy.status(newest)[1]
    assert rows(tight, greedy)[0].refusals == 3


def test_paused_uploads_hold_little_more_than_they_sent(tight, new_host):
    data, paused = upload(3 * MIB), [new_host() for _ in range(8)]
    streams = [raw.start(EXECUTE, data[:20_000]) for raw in paused]
    assert succeeds(new_host(), data)
    assert held(tight) < MIB
    paused[0].send(streams[0], data[20_000:])
    assert paused[0].status(streams[0])[0] == StatusCode.OK


def test_a_stalled_call_gives_way_and_a_moving_one_does_not(tight, new_host):
    image = noise((2048, 1024, 1))
    data, slow, stalled, waiting = framed(histogram(image)), new_host(), new_host(), new_host()
    moving = slow.start(EXECUTE, data[: MIB // 4])
    deaf = stalled.start(EXECUTE, framed(copy_of(noise((1100, 1100, 3)))))
    stalled.until(lambda: stalled.bodies[deaf])
    blocked = waiting.start(EXECUTE, data[: MIB // 8])
    assert succeeds(new_host(), TINY)

    sent, other_sent = MIB // 4, MIB // 8

    def has_given_way():
        nonlocal sent, other_sent
        for raw in (slow, stalled, waiting):
            raw.sync()
        size = min(4096, slow.window(moving))
        slow.send(moving, data[sent : sent + size])
        sent += size
        size = waiting.window(blocked) if blocked not in waiting.ended else 0
        waiting.send(blocked, data[other_sent : other_sent + size])
        other_sent += size
        return deaf in stalled.ended

    eventually_sync(has_given_way)
    code, said = stalled.status(deaf)
    assert code == StatusCode.RESOURCE_EXHAUSTED
    assert said.startswith("session_memory_bytes: this call stalled")
    waiting.send(blocked, data[other_sent:])
    assert waiting.status(blocked)[0] == StatusCode.OK
    slow.send(moving, data[sent:])
    assert slow.status(moving)[0] == StatusCode.OK
    assert counts_of(image).tobytes() in slow.bodies[moving]


@pytest.mark.parametrize("excuse", ["only it waits", "its other call moves"])
def test_a_caller_that_is_not_in_the_way_may_stall(tight, new_host, excuse):
    def stall(raw):
        stream = raw.start(EXECUTE, framed(copy_of(noise((300, 300, 3)))))
        raw.until(lambda: raw.bodies[stream])
        return stream

    def another_connection(raw):
        return stack.enter_context(RawClient(tight.tcp_address, raw.socket.getsockname()[0]))

    excused, witness, data = new_host(), new_host(), upload(700 << 10)
    with contextlib.ExitStack() as stack:
        spared, sent = stall(excused), 100_000
        if moves := excuse == "its other call moves":
            moving = excused.start(EXECUTE, data[:sent])
        waiter = another_connection(excused) if moves else excused
        waiter.start(EXECUTE, upload(MIB)[:90_000])
        doomed = stall(witness)
        another_connection(witness).start(EXECUTE, upload(MIB)[:90_000])

        def has_given_way():
            nonlocal sent
            if moves:
                excused.send(moving, data[sent : sent + 2048])
                sent += 2048
            witness.sync()
            return doomed in witness.ended

        eventually_sync(has_given_way)
        excused.h2.update_settings({4: MIB})  # it opens every stream's window
        assert excused.status(spared) == (StatusCode.OK, "")


def test_many_large_calls_keep_to_one_sessions_share(tight):
    request = histogram(noise((1024, 1024, 1)))
    with tight.device_paused():
        calls = [
            tight.stub.Execute.future(request, metadata=[("evrun-name", f"n{number % 8}")])
            for number in range(CALLS - 1)
        ]
        eventually_sync(lambda: tight.status().jobs_in_flight)
        peak = max(held(tight) for _ in range(20))
    assert all(call.result().outputs for call in calls)
    assert 2 * MIB < peak <= SHARE + 2 * MIB


def test_a_stalled_call_gives_way_when_every_caller_has_one(tight, new_host):
    hosts = [new_host() for _ in range(CALLS)]
    for raw in hosts:
        stream = raw.start(EXECUTE)
        raw.sync()
    newcomer = new_host()
    eventually_sync(lambda: succeeds(newcomer, TINY))
    assert "gave way" in hosts[0].status(stream)[1]
