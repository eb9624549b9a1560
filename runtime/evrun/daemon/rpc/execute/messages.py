"""Reads and writes Execute's messages in pieces, as copying one whole would hold up the loop."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from evkernels.ports import MAX_INPUTS
from evrun.daemon.executor.job import JobReport
from evrun.daemon.message_reader import (
    PARSED_BYTES_PER_BYTE,
    MessageReader,
    parse_into,
)
from evrun.daemon.plans import CachedPlan
from evrun.daemon.rpc.call import Call
from evrun.daemon.turns import Share
from evrun.errors import InvalidRequest
from evrun.v1 import job_pb2
from evrun.v1.runtime_pb2 import ExecuteRequest, ExecuteResponse, Output
from evrun.wire.convert import encode
from evrun.wire.records import length_head
from evrun.wire.session_stream import PIECE_BYTES, Payload

OUTPUT_HEAD_BYTES = 512  # an output's name and spec, as a response holds them

_LARGEST_DESCRIPTION = PIECE_BYTES
_FIRST_PIECE_BYTES = 64 << 10
_INPUT_BYTES = 256  # the objects around an input's bytes
_INPUTS = ExecuteRequest.INPUTS_FIELD_NUMBER
_LENGTH_DELIMITED = 2


class Request(NamedTuple):
    message: ExecuteRequest  # without its inputs
    description_bytes: int  # the size of that
    inputs: list[Payload]


async def read_request(call: Call, pay: Callable[[int], Awaitable[None]]) -> Request:
    """Pays for each part before it asks for it."""
    reader, share = MessageReader(call), call.share
    description, inputs = bytearray(), list[Payload]()
    for _ in range(MAX_INPUTS + 2):  # with the request, and the end
        if share.must_wait:
            await share.next_turn()
        if not (field := await reader.field()):
            message = ExecuteRequest()
            await parse_into(message, memoryview(description), share)
            return Request(message, len(description), inputs)
        if field.number == _INPUTS and field.head[0] & 7 == _LENGTH_DELIMITED:
            inputs.append(await _read_input(reader, field.size, pay, share))
        elif len(description) + field.size > _LARGEST_DESCRIPTION:
            raise InvalidRequest("request", f"must be at most {_LARGEST_DESCRIPTION} bytes")
        else:
            await pay(size := len(field.head) + field.size)
            description += field.head + await reader.take(field.size)
            await pay(size * (PARSED_BYTES_PER_BYTE - 1))  # only now, in case it never comes
    raise InvalidRequest("inputs", f"must have at most {MAX_INPUTS} entries")


async def _read_input(
    reader: MessageReader, size: int, pay: Callable[[int], Awaitable[None]], share: Share
) -> Payload:
    """A piece is no larger than what came before it, so a caller that stops holds little."""
    pieces: Payload = []
    while size:
        step = min(size, PIECE_BYTES, max(_FIRST_PIECE_BYTES, reader.position))
        await pay(step + _INPUT_BYTES)
        pieces += await reader.take_parts(step)
        if size := size - step:
            await share.turn()
    return pieces


def first_bytes(pieces: Payload, size: int) -> Iterator[memoryview]:
    for piece in pieces:
        yield memoryview(piece)[:size]
        size = max(0, size - len(piece))


async def write_response(
    call: Call, cached: CachedPlan, report: JobReport, outputs: deque[bytes]
) -> None:
    """`outputs` has their bytes back to back, and is emptied as they leave."""
    plan, heads = cached.plan, []
    for need, spec in zip(plan.outputs, plan.output_specs, strict=True):
        if call.share.must_wait:
            await call.share.next_turn()
        output = Output(port=need.name)
        encode(spec, output.spec)
        head = output.SerializeToString() + length_head(Output.DATA_FIELD_NUMBER, spec.nbytes)
        size = len(head) + spec.nbytes
        heads.append(length_head(ExecuteResponse.OUTPUTS_FIELD_NUMBER, size) + head)
    tail = [ExecuteResponse(report=job_pb2.JobReport(**report._asdict())).SerializeToString()]
    if cached.facts:
        tail += length_head(ExecuteResponse.FACTS_FIELD_NUMBER, len(cached.facts)), cached.facts
    for facts in cached.step_facts:
        tail += length_head(ExecuteResponse.STEP_FACTS_FIELD_NUMBER, len(facts)), facts

    def pieces() -> Iterator[bytes | memoryview]:
        piece = memoryview(b"")
        for head, spec in zip(heads, plan.output_specs, strict=True):
            yield head
            left = spec.nbytes
            while left:
                piece = piece or memoryview(outputs.popleft())
                part, piece = piece[:left], piece[left:]
                left -= len(part)
                yield part
        yield from tail

    output_bytes = sum([spec.nbytes for spec in plan.output_specs])
    await call.respond(output_bytes + sum(map(len, (*heads, *tail))), pieces())
