"""Reads a session's commands from its stream, and pays for each part before it holds it."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from google.protobuf.message import DecodeError

from evkernels.ports import MAX_INPUTS
from evrun.daemon.memory.budget import CommandCharge
from evrun.daemon.message_reader import (
    PARSED_BYTES_PER_BYTE,
    Field,
    MessageReader,
    MessageSource,
    parse_into,
)
from evrun.daemon.session.channel import Channel, StartNow
from evrun.daemon.session.commands import COMMAND_BYTES
from evrun.daemon.turns import Share
from evrun.errors import InvalidRequest, ResourceExhausted
from evrun.v1 import session_pb2 as pb
from evrun.wire.errors import encode_error
from evrun.wire.records import length_head
from evrun.wire.session_stream import Payload

SMALL_FRAME_BYTES = 2048  # a frame of this size, once parsed, fits in a session's allowance
_TINY_FIELD_BYTES = 16
_MOST_FIELDS = 16  # a frame has four
_MOST_SALVAGED_FIELDS = 2 * MAX_INPUTS + _MOST_FIELDS
_PORT_BYTES = 32  # more than a serialised Binding or View
_COMMANDS = pb.SessionRequest.COMMANDS_FIELD_NUMBER
_PAYLOAD = pb.Command.PAYLOAD_FIELD_NUMBER
_LISTS_OF_PORTS = {
    (pb.Command.SUBMIT_FIELD_NUMBER, pb.Submit.INPUTS_FIELD_NUMBER),
    (pb.Command.SUBMIT_FIELD_NUMBER, pb.Submit.OUTPUTS_FIELD_NUMBER),
    (pb.Command.INVALIDATE_FIELD_NUMBER, pb.Invalidate.INPUTS_FIELD_NUMBER),
    (pb.Command.INVALIDATE_FIELD_NUMBER, pb.Invalidate.OUTPUTS_FIELD_NUMBER),
}


@dataclass(slots=True, eq=False)
class Incoming:
    """A command, from its first byte until it starts."""

    charge: CommandCharge
    message: pb.Command = field(init=False)  # its first frame
    payload: Payload = field(default_factory=list)
    parsed_bytes: int = 0  # the part of the charge that is for `message`
    refusal: pb.Error | None = None  # not an exception, whose traceback would keep the frames

    async def pay(self, nbytes: int) -> bool:
        """Whether that many more bytes may be held. If not, the command will be refused."""
        if not self.refusal:
            try:
                await self.charge.add_when_room(nbytes)
            except ResourceExhausted as error:
                self.refuse(encode_error(error))
        return not self.refusal

    def refuse(self, error: pb.Error) -> None:
        self.refusal = self.refusal or error
        self.charge.subtract(sum(map(len, self.payload)))
        self.payload = []

    def keep(self, piece: bytes) -> None:
        """Joins small pieces, or each would cost many times its size."""
        if self.payload and len(self.payload[-1]) + len(piece) <= SMALL_FRAME_BYTES:
            self.payload[-1] += piece
        elif piece:
            self.payload.append(piece)


class Receiver(ABC):
    """An error from any method ends the stream."""

    _reader: MessageReader

    def __init__(self, share: Share) -> None:
        self._share = share
        self._small_frame = b""

    async def next_command_size(self, start_now: StartNow) -> int | None:
        """Waits for a command that `start_now` does not take, and gives its first frame's size."""
        while (size := await self._next_frame_size(start_now)) is not None:
            if size > SMALL_FRAME_BYTES:
                return size
            self._small_frame = await self._reader.take(size)
            if not start_now(self._small_frame):
                return size
        return None

    async def first_frame(self, incoming: Incoming, size: int) -> int:
        """Reads the frame that begins a command. Returns how much of the payload it had."""
        if size > SMALL_FRAME_BYTES:
            await incoming.charge.add_when_room(COMMAND_BYTES)
            incoming.message, received = await self._large_frame(incoming, size)
            return received
        incoming.parsed_bytes = size * (PARSED_BYTES_PER_BYTE - 1)
        await incoming.charge.add_when_room(COMMAND_BYTES + size * PARSED_BYTES_PER_BYTE)
        incoming.message = pb.Command.FromString(self._small_frame)
        incoming.keep(piece := incoming.message.payload)
        return len(piece)

    async def rest_of_payload(self, incoming: Incoming, received: int) -> bool:
        """False if the client stops sending, or closes the session, before it is whole."""
        whole = incoming.message.payload_size
        while received < whole:
            if (size := await self._next_frame_size(None)) is None:
                return False
            frame, more = await self._large_frame(incoming, size)
            if frame.HasField("close"):
                incoming.message = frame
                return True
            if frame.WhichOneof("kind"):
                missing = whole - received
                raise InvalidRequest("payload", f"a command came {missing} bytes too early")
            received += more
        if received > whole:
            raise InvalidRequest("payload", f"goes past payload_size {whole}")
        return True

    @abstractmethod
    async def _next_frame_size(self, start_now: StartNow | None) -> int | None:
        """Waits for a frame to begin, and for our turn. None if the client has finished sending."""

    async def _large_frame(self, incoming: Incoming, size: int) -> tuple[pb.Command, int]:
        """The frame without its piece of payload, which `incoming` keeps, and that piece's size."""
        reader = self._reader
        end, rest, received = reader.position + size, list[bytes](), 0
        salvaged = Counter[object]()
        for _ in range(_MOST_FIELDS):
            if reader.position == end:
                frame = pb.Command()
                await parse_into(frame, b"".join(rest), self._share)
                return frame, received
            head = await self._field_before(end)
            if head.number == _PAYLOAD:
                received += head.size
                if await incoming.pay(head.size):
                    for part in await reader.take_parts(head.size):
                        incoming.keep(part)
                else:
                    await reader.skip(head.size)
            elif head.size <= _TINY_FIELD_BYTES:
                rest += head.head, await reader.take(head.size)
            elif await incoming.pay(parsed := head.size * PARSED_BYTES_PER_BYTE):
                incoming.parsed_bytes += parsed
                rest += head.head, await reader.take(head.size)
            else:
                kept = await self._salvage(head, salvaged)
                rest += length_head(head.number, len(kept)), kept
        raise DecodeError

    async def _salvage(self, kind: Field, salvaged: Counter[object]) -> bytes:
        """The small fields of a refused command, which name the outputs to mark as invalid.

        Nobody pays for them, so `salvaged` limits each list of ports, and all else together.
        """
        reader = self._reader
        end, kept = reader.position + kind.size, bytearray()
        for _ in range(_MOST_SALVAGED_FIELDS):
            if reader.position == end:
                break
            await self._share.turn()
            head = await self._field_before(end)
            is_port = (key := (kind.number, head.number)) in _LISTS_OF_PORTS
            group, most = (key, _PORT_BYTES * MAX_INPUTS) if is_port else (None, SMALL_FRAME_BYTES)
            if (total := salvaged[group] + max(head.size, _PORT_BYTES)) <= most:
                salvaged[group] = total
                kept += head.head + await reader.take(head.size)
            else:
                await reader.skip(head.size)
        await reader.skip(end - reader.position)
        return bytes(kept)

    async def _field_before(self, end: int) -> Field:
        head = await self._reader.field()
        if not head or self._reader.position + head.size > end:
            raise DecodeError
        return head


class StreamReceiver(Receiver):
    """For frames that come in SessionRequest messages."""

    def __init__(self, source: MessageSource, share: Share, on_message: Callable[[], None]) -> None:
        super().__init__(share)
        self._source, self._on_message = source, on_message
        self._is_in_message = False

    async def _next_frame_size(self, start_now: StartNow | None) -> int | None:
        while True:
            if not self._is_in_message:
                if not await self._source.next_message():
                    return None
                self._on_message()
                self._reader, self._is_in_message = MessageReader(self._source), True
            if self._share.must_wait:
                await self._share.next_turn()
            if not (head := await self._reader.field()):
                self._is_in_message = False
            elif head.number == _COMMANDS:
                return head.size
            else:
                await self._reader.skip(head.size)


class ChannelReceiver(Receiver):
    def __init__(self, channel: Channel, share: Share) -> None:
        super().__init__(share)
        self._channel = channel

    async def _next_frame_size(self, start_now: StartNow | None) -> int | None:
        if not await self._channel.next_message(start_now):
            return None
        await self._share.turn()
        self._reader = MessageReader(self._channel)
        return self._channel.frame_size
