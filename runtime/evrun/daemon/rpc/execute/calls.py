"""Runs each Execute call: reads its request, submits its job, and writes its response."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

from google.protobuf.message import DecodeError

from evkernels.spec import require_storage
from evrun.daemon.executor.binding import require_port_count
from evrun.daemon.executor.job import Job
from evrun.daemon.executor.needs import needs_of
from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.memory.budget import Charge, CommandCharge, Use
from evrun.daemon.plans import CachedPlan, operation_in
from evrun.daemon.rpc.call import NOT_A_MESSAGE, Call
from evrun.daemon.rpc.execute.callers import Caller, Callers
from evrun.daemon.rpc.execute.memory import Claim, ExecuteMemory
from evrun.daemon.rpc.execute.messages import (
    OUTPUT_HEAD_BYTES,
    Request,
    first_bytes,
    read_request,
    write_response,
)
from evrun.daemon.state import DaemonState
from evrun.daemon.turns import Share
from evrun.errors import DeadlineExceeded, Error, InvalidRequest, ResourceExhausted
from evrun.wire.errors import wire_text
from evrun.wire.session_stream import Payload

Work = Callable[[Call, Tenant], Awaitable[None]]

_CALL_BYTES = 32 << 10  # its objects, and what its reader looks ahead at
_INFLATER_BYTES = 56 << 10
# Admission charges for its own memory. This is a guess at it, which keeps many from adding up.
_QUICK_DESCRIPTION, _ADMISSION_BYTES_PER_BYTE, _MOST_ADMISSION_BYTES = 4096, 256, 16 << 20
_CHECK_SECONDS = 0.25
_MOST_ENDED_AT_ONCE = 16


class ExecuteCalls:
    """Serves every Execute call, each as the work of its caller's tenant."""

    def __init__(self, state: DaemonState, stall_seconds: float) -> None:
        self._state = state
        self._stall_seconds = stall_seconds
        self._callers = Callers(state)
        self._memory = ExecuteMemory(state.limits.session_memory_bytes, state.limits.execute_calls)
        # However many callers send large requests, receiving them counts as one client's work.
        self._uploads = Share(state.turns)
        self._check: asyncio.TimerHandle | None = None
        self._unanswered = 0  # those whose jobs have been accepted
        self._answered = asyncio.Event()

    async def serve(self, call: Call, work: Work | None = None) -> None:
        """With `work`, it serves another method's call under the same limits."""
        caller = self._callers.find(call)
        call.share = call.stream.carrier.work_share = caller.tenant.share
        try:
            serve = partial(self._serve_other, work) if work else self._serve
            await call.share.metered(serve, call, caller)
        finally:
            self._callers.leave(caller, call)

    async def drained(self) -> None:
        """Waits until the response of every accepted job has left."""
        while self._unanswered:
            self._answered.clear()
            await self._answered.wait()

    async def _serve(self, call: Call, caller: Caller) -> None:
        execution = _Execution(self._state, self._memory, Claim(call, caller))
        try:
            try:
                self._state.health.require_serving()
                self._callers.enter(caller, call)
                self._check_soon()
                await execution.start(self._uploads)
            except (Error, DecodeError) as error:
                caller.tenant.count_refusal(
                    wire_text(str(error)) if isinstance(error, Error) else NOT_A_MESSAGE
                )
                raise
            self._unanswered += 1
            try:
                await execution.respond()
            finally:
                self._unanswered -= 1
                self._answered.set()
        finally:
            execution.close()

    async def _serve_other(self, work: Work, call: Call, caller: Caller) -> None:
        self._unanswered += 1
        try:
            self._state.health.require_serving()
            self._callers.enter(caller, call)
            self._check_soon()
            await work(call, caller.tenant)
        except Error as error:
            caller.tenant.count_refusal(wire_text(str(error)))
            raise
        finally:
            self._unanswered -= 1
            self._answered.set()

    def _check_soon(self) -> None:
        if not self._check and self._callers.of_calls:
            self._check = asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._end_stalled)

    def _end_stalled(self) -> None:
        late = DeadlineExceeded(
            f"keepalive_seconds: this call stalled for {self._stall_seconds:g} s"
        )
        ending = self._memory.hoarders() + [
            (call, late)
            for call in self._callers.of_calls
            if call.stream.stalled_seconds > self._stall_seconds
        ]
        for call, error in ending[:_MOST_ENDED_AT_ONCE]:
            self._callers.expel(call, error)
        self._check = None
        self._check_soon()


class _Execution:
    """One call, and all the memory that it holds."""

    def __init__(self, state: DaemonState, memory: ExecuteMemory, claim: Claim) -> None:
        self._state, self._memory, self._claim = state, memory, claim
        self._call, self._tenant = claim.call, claim.caller.tenant
        # Apart, because later calls may wait for a job to end but never for a response to be read.
        self._until_run = CommandCharge(self._tenant.account)
        self._until_sent = Charge(self._tenant.account, Use.COMMANDS)
        self._job: Job | None = None
        self._cached: CachedPlan | None = None

    async def start(self, uploads: Share) -> None:
        """Returns once the job is accepted."""
        call = self._call
        await self._pay(self._until_sent, _CALL_BYTES)
        if not await call.next_message():
            raise InvalidRequest("request", "is required")
        self._claim.expected = 2 * call.size  # with the copy in its job's scratch
        if self._claim.expected > self._memory.small_bytes:
            call.stream.carrier.work_share = uploads
        await self._pay(self._until_run, _INFLATER_BYTES if call.is_compressed else 0)
        request = await read_request(call, partial(self._pay, self._until_run))
        call.stream.stop_reading()
        try:
            self._cached = await self._admit(request)
            self._job = await self._submit(self._cached, request.inputs)
        except Error as error:
            self._state.on_refused(self._tenant, operation_in(request.message), error)
            raise

    async def respond(self) -> None:
        assert self._job
        assert self._cached
        if not self._job.last_work.has_retired:
            finished = asyncio.Event()
            self._job.last_work.when_retired(finished.set)
            await finished.wait()
        report, outputs = self._job.result(), deque(self._job.inline_outputs())
        self._job = None
        self._until_run.release()
        self._until_run = CommandCharge(self._tenant.account)
        self._memory.shrink(self._claim, self._claim.nbytes - self._until_sent.nbytes)
        await write_response(self._call, self._cached, report, outputs)

    def close(self) -> None:
        """A job that is on a device keeps its memory until it ends."""
        job, self._job = self._job, None
        if job and not job.last_work.has_retired:
            job.last_work.when_retired(self.close)
            if not job.has_retired:
                self._state.executor.abandon(job)
        else:
            self._until_run.release()
            self._until_sent.release()
            self._memory.release(self._claim)

    async def _pay(self, charge: Charge, nbytes: int) -> None:
        if nbytes:
            await self._memory.grow(self._claim, nbytes)
            await charge.add_when_room(nbytes)

    async def _admit(self, request: Request) -> CachedPlan:
        self._state.health.require_serving()
        if not request.message.WhichOneof("source"):
            raise InvalidRequest("request", "is required, unless there is a graph")
        if (size := request.description_bytes) > _QUICK_DESCRIPTION:
            guess = min(size * _ADMISSION_BYTES_PER_BYTE, _MOST_ADMISSION_BYTES)
            await self._memory.grow(self._claim, guess)
        cached = await self._state.plans.admit(request.message, self._tenant)
        await self._until_sent.add_when_room(cached.nbytes)
        return cached

    async def _submit(self, cached: CachedPlan, inputs: list[Payload]) -> Job:
        plan, claim = cached.plan, self._claim
        _, output_bytes = plan.port_bytes
        if output_bytes > (limit := self._state.limits.execute_message_bytes):
            raise ResourceExhausted(
                f"execute_message_bytes: the outputs take {output_bytes} bytes, and the limit is "
                f"{limit}; use a session"
            )
        require_port_count("inputs", plan.inputs, len(inputs))
        for index, (spec, pieces) in enumerate(zip(plan.input_specs, inputs, strict=True)):
            if self._tenant.share.must_wait:
                await self._tenant.share.next_turn()
            require_storage(spec, sum(map(len, pieces)), f"inputs[{index}]")
        needs = needs_of(bound := cached.bound_inline)
        needs = needs._replace(heap=needs.heap - output_bytes)
        response_bytes = output_bytes + OUTPUT_HEAD_BYTES * len(plan.outputs)
        held = self._until_run.nbytes + self._until_sent.nbytes
        more = held + needs.heap + needs.device_bytes + response_bytes - claim.nbytes
        await self._memory.grow(claim, max(0, more))
        await self._until_sent.add_when_room(response_bytes)
        self._state.health.require_serving()

        def payload() -> Iterator[memoryview]:
            for spec, pieces in zip(plan.input_specs, inputs, strict=True):
                yield from first_bytes(pieces, spec.nbytes)
                pieces.clear()

        try:
            return await self._state.executor.submit(
                bound, needs, self._tenant, self._until_run, payload()
            )
        finally:
            if claim.promised:  # or each of many callers would keep that much in reserve
                self._tenant.account.forget_recent()
