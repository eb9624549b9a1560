"""What the daemon keeps of a command that it cannot pay for."""

import io

from evkernels.ports import MAX_INPUTS
from evrun.daemon.memory.budget import CommandCharge
from evrun.daemon.session.receiver import Incoming, StreamReceiver
from evrun.v1 import session_pb2 as pb
from evrun.wire.records import length_head
from tests.support.tenants import lone_tenant


class OneMessage:
    def __init__(self, data):
        self._data = io.BytesIO(data)

    async def next_message(self):
        return not self._data.tell()

    async def read(self, size):
        return [self._data.read(size)]


async def kept_of(*parts):
    """The parts are merged, as they are in a frame that repeats a field."""
    frame = b"".join(pb.Command(submit=part).SerializeToString() for part in parts)
    tenant = lone_tenant(memory=8192)
    message = length_head(pb.SessionRequest.COMMANDS_FIELD_NUMBER, len(frame)) + frame
    receiver = StreamReceiver(OneMessage(message), tenant.share, lambda: None)
    incoming = Incoming(CommandCharge(tenant.account))
    await receiver.first_frame(incoming, await receiver.next_command_size(lambda _: False))
    assert incoming.refusal
    return incoming.message.submit


async def test_the_outputs_of_a_refused_command_outlast_the_longest_list_of_inputs():
    port = {"view": {"buffer": 1, "offset": 1 << 30, "size": 1 << 30}}
    kept = await kept_of({"inputs": [port] * MAX_INPUTS, "outputs": [port] * MAX_INPUTS})
    assert (len(kept.inputs), len(kept.outputs)) == (MAX_INPUTS, MAX_INPUTS)


async def test_empty_entries_of_a_refused_command_cannot_fill_the_heap():
    nested = {"request": {"inputs": [{}] * 1000}}
    kept = await kept_of(*[nested] * 8, *[{"inputs": [{}] * MAX_INPUTS}] * 3)
    assert len(kept.request.inputs) <= 1000
    assert len(kept.inputs) <= MAX_INPUTS
