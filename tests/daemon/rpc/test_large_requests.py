"""However large a request is, it runs or it alone is refused."""

import asyncio

import numpy as np
import pytest

import evrun
from evrun import DeviceFault, ResourceExhausted, TensorSpec, ops
from evrun.v1 import session_pb2 as pb
from evrun.wire.session_messages import RequestOutbox
from evrun.wire.session_stream import MAX_SESSION_MESSAGE, PIECE_BYTES, gather
from tests.support.waiting import eventually

PHOTO, CROP = TensorSpec((600, 600, 3), "uint8"), TensorSpec((1, 4, 4, 3), "uint8")


def cropping_graph(steps):
    """Each step takes 208 KiB to describe, as a negative number takes ten bytes."""
    dropped = ops.Roi(-1, -1, -1, -1, -1, (-1, -1, -1, -1))
    op = ops.Preproc(destination=(0, 0, 4, 4), source_rois=[(0, 0, 0, 4, 4)] + [dropped] * 2500)
    graph = evrun.Graph()
    photo = graph.input("photo", PHOTO)
    graph.output(**{f"crop{n}": graph.add(op, photo, outputs=[CROP])[0] for n in range(steps)})
    return graph


async def test_a_graph_that_fits_no_message_is_refused_alone(client):
    graph, photo = cropping_graph(10), np.zeros(PHOTO.shape, np.uint8)
    kept, crop = await client.empty(CROP), await client.empty(CROP)
    for call in (client.prepare(graph), client.run(graph, photo, outputs={"crop0": crop})):
        with pytest.raises(ResourceExhausted, match=r"^message size: .* limit is 2 MiB"):
            await call
    assert not np.asarray(await kept.read()).any()
    with pytest.raises(DeviceFault, match="message size"):
        await crop.read()


async def test_a_graph_that_fits_only_without_its_pixels_runs(daemon):
    photo = np.full(PHOTO.shape, 9, np.uint8)
    async with evrun.connect(daemon.address, shared_memory=False) as client:
        result = await client.run(cropping_graph(5), photo)
    assert [np.unique(crop).tolist() for crop in result] == [[9]] * 5


@pytest.mark.parametrize("padding", range(MAX_SESSION_MESSAGE - 40, MAX_SESSION_MESSAGE, 3))
async def test_no_message_is_over_the_limit(padding):
    outbox, payload = RequestOutbox(), gather([np.zeros(PIECE_BYTES + 1, np.uint8)])
    outbox.put(pb.Command(id=1))
    try:
        outbox.put(pb.Command(id=2, invalidate={"reason": "x" * padding}), payload)
    except ResourceExhausted:
        assert padding > MAX_SESSION_MESSAGE - 30
        payload = []
    received = 0
    while len(outbox):
        request = pb.SessionRequest.FromString(outbox.next_request())
        assert request.ByteSize() <= MAX_SESSION_MESSAGE
        received += sum(len(command.payload) for command in request.commands)
    assert received == sum(map(len, payload))


def test_small_tensors_share_a_frame():
    """Or thousands of them would overrun a message, or the daemon's bound on unread frames."""
    sources = [np.full(size, n % 251, np.uint8) for n, size in enumerate([1, 0, 3] * 3000)]
    sources.insert(5000, np.arange(PIECE_BYTES, dtype=np.uint16).view(np.uint8))
    pieces = gather(sources)
    assert b"".join(pieces) == np.concatenate(sources).tobytes()
    assert len(pieces) == 4
    assert max(map(len, pieces)) == PIECE_BYTES


async def test_the_most_chunks_with_the_longest_names(client):
    graph, row = evrun.Graph(), TensorSpec((1,), "uint32")
    chunks = [graph.input(f"{'c' * 59}{n:05}", row) for n in range(4096)]
    graph.output(**{"t" * 64: graph.add(ops.Reduce(kind="sum"), chunks, mask=chunks)[0]})
    (total,) = await client.run(graph, *np.arange(4096, dtype=np.uint32)[:, None])
    assert np.asarray(total).tolist() == [4095 * 4096 // 2]


async def test_frees_owe_the_client_a_bounded_number_of_replies(start_daemon):
    daemon = start_daemon("--session-jobs=4")
    async with evrun.connect(daemon.address) as client:
        buffers = [await client.alloc(0) for _ in range(20)]
        frees = [asyncio.create_task(buffer.free()) for buffer in buffers]
        await asyncio.sleep(0)
        assert sum(not free.done() for free in frees) == 4
        await asyncio.gather(*frees)
        await eventually(lambda: not daemon.status().sessions[0].buffers)
