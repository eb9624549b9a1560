"""The Execute call, which keeps no state: a request and bytes go in, and bytes come out."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from functools import partial

from google.protobuf.message import DecodeError

from evkernels.ports import MAX_INPUTS
from evkernels.spec import require_storage
from evrun.daemon.executor.binding import require_port_count
from evrun.daemon.executor.job import Job
from evrun.daemon.executor.needs import needs_of
from evrun.daemon.memory.budget import CommandCharge
from evrun.daemon.plans import CachedPlan, operation_in
from evrun.daemon.rpc.call import Call
from evrun.daemon.state import DaemonState
from evrun.errors import DeadlineExceeded, Error, InvalidRequest, ResourceExhausted
from evrun.v1.job_pb2 import JobReport
from evrun.v1.runtime_pb2 import ExecuteRequest, ExecuteResponse
from evrun.wire.convert import encode
from evrun.wire.identity import Identity
from evrun.wire.session_stream import PIECE_BYTES, scatter

_InputBytes = Sequence[bytes | memoryview]

_SLOTS = 4  # the calls whose messages may be in memory at once
_MAX_REQUEST_BYTES = PIECE_BYTES
_INPUTS_FIELD = ExecuteRequest.INPUTS_FIELD_NUMBER
_LENGTH_DELIMITED = 2


class ExecuteCalls:
    """Serves every Execute call. Together they count as one session, for fairness and memory."""

    def __init__(self, state: DaemonState, transfer_seconds: float) -> None:
        self._state = state
        self._transfer_seconds = transfer_seconds
        self._tenant = state.add_tenant("execute", Identity(), "")
        self._tenant.is_one_client = False
        self._slots = asyncio.Semaphore(_SLOTS)
        self._calls = 0  # running, or waiting for a slot
        self._unanswered = 0  # those whose request has been read
        self._answered = asyncio.Event()

    async def serve(self, call: Call) -> None:
        self._state.health.require_serving()
        if self._calls >= (limit := self._state.limits.execute_calls):
            raise ResourceExhausted(f"execute_calls: {limit} are already running or waiting")
        self._calls += 1
        try:
            async with self._slots:
                await self._answer(call)
        finally:
            self._calls -= 1

    async def drained(self) -> None:
        """Waits until every response has left."""
        while self._unanswered:
            self._answered.clear()
            await self._answered.wait()

    async def _answer(self, call: Call) -> None:
        async with self._transferring("request"):
            data = await call.small_message()
        if data is None:
            raise InvalidRequest("request", "is required")
        message, inputs = _parse(data)
        self._unanswered += 1
        try:
            with CommandCharge(self._tenant.account) as charge:
                response = await self._run(message, inputs, charge)
                async with self._transferring("response"):
                    await call.send(response.SerializeToString())
        finally:
            self._unanswered -= 1
            self._answered.set()

    async def _run(
        self, message: ExecuteRequest, inputs: _InputBytes, charge: CommandCharge
    ) -> ExecuteResponse:
        state = self._state
        try:
            state.health.require_serving()
            if not message.WhichOneof("source"):
                raise InvalidRequest("request", "is required, unless there is a graph")
            cached = await state.plans.admit(message, self._tenant)
            job = await self._submit(cached, inputs, charge)
        except Error as error:
            state.on_refused(self._tenant, operation_in(message), error)
            raise
        finished = asyncio.Event()
        job.last_work.when_retired(finished.set)
        job.last_work.when_retired(charge.retain().release)
        try:
            await finished.wait()
        except asyncio.CancelledError:
            state.executor.abandon(job)
            raise
        response = ExecuteResponse(report=JobReport(**job.result()._asdict()))
        cached.add_facts(response)
        plan, outputs = cached.plan, job.inline_outputs()
        for need, spec, data in zip(plan.outputs, plan.output_specs, outputs, strict=True):
            encode(spec, response.outputs.add(port=need.name, data=data).spec)
        return response

    async def _submit(self, cached: CachedPlan, inputs: _InputBytes, charge: CommandCharge) -> Job:
        plan = cached.plan
        _, output_bytes = plan.port_bytes
        if output_bytes > (limit := self._state.limits.execute_message_bytes):
            raise ResourceExhausted(
                f"execute_message_bytes: the outputs take {output_bytes} bytes, and the limit is "
                f"{limit}; use a session"
            )
        require_port_count("inputs", plan.inputs, len(inputs))
        payload = []
        for index, (spec, data) in enumerate(zip(plan.input_specs, inputs, strict=True)):
            require_storage(spec, len(data), f"inputs[{index}]")
            payload.append(data[: spec.nbytes])
        return await self._state.executor.submit(
            cached.bound_inline,
            needs_of(cached.bound_inline),
            self._tenant,
            charge,
            upload=partial(scatter, payload),
            download=lambda outputs: [output.tobytes() for output in outputs],
        )

    @contextlib.asynccontextmanager
    async def _transferring(self, what: str) -> AsyncIterator[None]:
        """A stalled caller must not keep its slot."""
        try:
            async with asyncio.timeout(self._transfer_seconds):
                yield
        except TimeoutError:
            raise DeadlineExceeded(
                f"keepalive_seconds: the {what} took over {self._transfer_seconds:g} s to travel"
            ) from None


def _parse(data: bytes) -> tuple[ExecuteRequest, _InputBytes]:
    """Cuts the inputs out of a large message, and parses the rest only if that is small.

    Copying the inputs would stall the event loop, and parsing the rest can multiply its size.
    """
    if len(data) <= _MAX_REQUEST_BYTES:
        message = ExecuteRequest.FromString(data)
        return message, message.inputs
    whole, rest, inputs, end = memoryview(data), bytearray(), list[memoryview](), 0
    for _ in range(MAX_INPUTS):
        tag, position = _varint(data, start := end)
        size, position = _varint(data, position)
        if tag & 7 != _LENGTH_DELIMITED or (end := position + size) > len(data):
            raise DecodeError
        if tag >> 3 == _INPUTS_FIELD:
            inputs.append(whole[position:end])
        elif len(rest) + size > _MAX_REQUEST_BYTES:
            raise InvalidRequest("request", f"must be at most {_MAX_REQUEST_BYTES} bytes")
        else:
            rest += whole[start:end]
        if end == len(data):
            return ExecuteRequest.FromString(bytes(rest)), inputs
    raise InvalidRequest("inputs", f"must have fewer than {MAX_INPUTS} entries")


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise DecodeError
