"""The SDK's end of the command channel."""

import asyncio
import socket

import numpy as np
import pytest

import evrun
from evrun import TensorSpec, ops
from evrun.client.connection import channel
from evrun.errors import ResourceExhausted, SessionLost
from evrun.v1 import session_pb2 as pb
from evrun.wire.channel import FRAME_LENGTH
from evrun.wire.session_stream import Outbox
from tests.support.histograms import IMAGE, flat, level_counted
from tests.support.images import noise
from tests.support.transports import connect_without_channel, uses_channel
from tests.support.waiting import eventually


async def test_only_a_session_that_shares_memory_has_one(daemon):
    for connecting, expected in [
        (evrun.connect(daemon.address), (True, True)),
        (evrun.connect(daemon.tcp_address), (True, True)),
        (evrun.connect(daemon.address, shared_memory=False), (False, False)),
        (connect_without_channel(daemon.address), (True, False)),
    ]:
        async with connecting as client:
            assert (client.shared_memory, uses_channel(client)) == expected
            assert level_counted((await client.run(ops.Histogram(), flat(3)))[0]) == 3


async def test_payloads_larger_than_the_socket_keep_their_order(near):
    near._reconnector.latest.queue.staging.is_shared = False  # as when staging cannot grow
    images = [noise((1500, 1500, 1), seed) for seed in range(2)]
    tensor = await near.empty(TensorSpec(images[0].shape, "uint8"))
    calls = [call for image in images for call in (tensor.write(image), tensor.read())]
    assert np.array_equal((await asyncio.gather(*calls))[1::2], images)


async def test_a_broken_channel_loses_only_its_session(daemon, near, monkeypatch):
    monkeypatch.setattr(channel, "_STATUS_SECONDS", 0)
    plan, first = await near.prepare(ops.Histogram(), [IMAGE]), near._reconnector.latest
    with daemon.device_paused():
        job = await plan.submit([flat(1)])
        first.transport._connection.shutdown(socket.SHUT_RDWR)
        with pytest.raises(SessionLost):
            await job
    assert level_counted((await near.run(ops.Histogram(), flat(2)))[0]) == 2
    assert uses_channel(near)


class Ends:
    """Stands in for the gRPC stream and the daemon, so that a test decides the order of events."""

    address, welcome = "unix:nowhere", pb.Welcome()

    def __init__(self):
        self.outbox, self.heard = Outbox(), []
        ours, self.daemon = socket.socketpair()
        self.transport = channel.ChannelTransport(self, ours)
        self.transport.start(
            lambda reply, payload: self.heard.append((reply.id, b"".join(payload))),
            self.heard.append,
        )

    def start(self, _, on_end):
        self.end_stream = on_end

    async def aclose(self):
        self.daemon.close()


@pytest.fixture
async def ends():
    yield (made := Ends())
    await made.transport.aclose()


def framed(*replies):
    return b"".join(FRAME_LENGTH.pack(r.ByteSize()) + r.SerializeToString() for r in replies)


@pytest.mark.parametrize("first", ["stream", "channel", "send"])
async def test_replies_come_before_the_streams_status_whichever_ends_first(ends, first):
    replies, cause = [pb.Reply(id=n) for n in range(1, 12_000)], ResourceExhausted("why")
    ends.transport.outbox.put(pb.Command(id=1))  # which is never read
    ends.daemon.sendall(framed(*replies))
    if first != "stream":
        ends.daemon.close()
        if first == "send":
            ends.transport.outbox.put(pb.Command(id=2))
        await eventually(lambda: not ends.transport.is_open)
    ends.end_stream(cause)
    assert ends.heard == [*((reply.id, b"") for reply in replies), cause]


async def test_a_channel_that_ends_with_no_status_still_ends_the_session(ends, monkeypatch):
    monkeypatch.setattr(channel, "_STATUS_SECONDS", 0)
    ends.daemon.close()
    assert "its command channel closed" in str((await eventually(lambda: ends.heard))[0])


@pytest.mark.parametrize("step", [1, 3, 7, 11])
async def test_frames_may_be_cut_anywhere(ends, step):
    pieces = pb.Reply(id=2, payload_size=9, payload=b"piece"), pb.Reply(payload=b"meal")
    data = framed(pb.Reply(id=1), *pieces, pb.Reply(id=3))
    for start in range(0, len(data), step):
        ends.daemon.sendall(data[start : start + step])
        ends.transport.read()
    assert ends.heard == [(1, b""), (2, b"piecemeal"), (3, b"")]


async def test_a_command_too_large_for_a_frame_is_refused_unsent(ends):
    with pytest.raises(ResourceExhausted, match=r"^message size"):
        ends.transport.outbox.put(pb.Command(invalidate=pb.Invalidate(reason="x" * (2 << 20))))
    ends.transport.outbox.put(command := pb.Command(id=1))
    assert ends.daemon.recv(100) == framed(command)
