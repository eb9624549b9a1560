"""A message that is read or parsed in parts is the message that protobuf would parse whole."""

import pytest
from google.protobuf.message import DecodeError

from evrun.daemon import message_reader
from evrun.daemon.message_reader import parse_into
from evrun.daemon.turns import Share, Turns
from evrun.v1 import session_pb2 as pb

ROIS = {"preproc": {"source_rois": {"values": [{"x": -n, "width": n} for n in range(300)]}}}
STEPS = [{"operation": ROIS, "inputs": ["x" * n for n in range(40)]}, {}, {"operation": ROIS}]
COMMAND = pb.Command(
    id=2**64 - 1, submit={"graph": {"steps": STEPS}, "inputs": [{}] * 999, "timeout_seconds": 1.5}
)


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    monkeypatch.setattr(message_reader, "_LARGEST_PARSE", 30)
    monkeypatch.setattr(message_reader, "_RUN_BYTES", 10)


async def parsed(data):
    await parse_into(command := pb.Command(), data, Share(Turns()))
    return command


async def test_parts_make_the_whole():
    data = COMMAND.SerializeToString()
    other_kind = pb.Command(prepare={"request": {"operation": ROIS}}).SerializeToString()
    unknown_field = b"\xfa\x06\x40" + bytes(64)
    for whole in (data, data + data, data + other_kind, unknown_field + data):
        assert await parsed(whole) == pb.Command.FromString(whole)


@pytest.mark.parametrize("missing", [1, 9, 500, 5000])
async def test_a_message_that_is_cut_short_is_refused(missing):
    with pytest.raises(DecodeError):
        await parsed(COMMAND.SerializeToString()[:-missing])
