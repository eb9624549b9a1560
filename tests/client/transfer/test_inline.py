"""Payloads that travel inside a session's messages."""

import numpy as np
import pytest

import evrun
from evrun import ops
from evrun.v1 import session_pb2 as pb
from evrun.wire.session_messages import replies_in
from reference.histogram import counts_of
from tests.support.images import noise


@pytest.mark.parametrize("is_local", [True, False])
async def test_a_large_array_may_change_once_it_is_submitted(daemon, is_local):
    image = noise((2000, 2000, 1))
    expected = counts_of(image)
    async with evrun.connect(daemon.address, shared_memory=is_local) as client:
        client._reconnector.latest.queue.staging.is_shared = False  # as if it had no room
        job = await (await client.prepare(ops.Histogram(), [image])).submit([image])
        image[...] = 0
        assert np.array_equal((await job)[0], expected)


@pytest.mark.parametrize("size", [1, 1 << 20])
def test_replies_are_read_as_protobuf_reads_them(size):
    response = pb.SessionResponse(
        welcome={"command_credits": 1},
        replies=[
            {"id": 1, "payload_size": size + 1, "payload": b"a" * size, "completed": {"facts": {}}},
            {"payload": b"b"},
            {"id": 300, "error": {"message": "no"}},
            {},
        ],
    )
    frames = []
    for frame, piece in replies_in(response.SerializeToString()):
        frame.payload = bytes(piece)
        frames.append(frame)
    assert frames == list(response.replies)
