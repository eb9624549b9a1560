"""Submitting jobs, and waiting for them."""

import asyncio
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evkernels.contract import Operation
from evkernels.plan import Plan as AdmittedPlan
from evkernels.spec import TensorSpec
from evkernels.values import coercer
from evrun.client.buffers import DeviceTensor, Resource, invalidate
from evrun.client.connection.commands import PendingCommand, checked, reason_for
from evrun.client.connection.session import ClientSession, Reconnector
from evrun.client.early_cancel import invalidates_if_cancelled_early
from evrun.client.graph_ports import graph_inputs, graph_outputs
from evrun.client.ports import (
    Input,
    Output,
    Outputs,
    as_inputs,
    as_outputs,
    planned_inputs,
    require_fit,
)
from evrun.client.result import Result
from evrun.client.tensor import Tensor, bytes_or_values
from evrun.client.transfer.transfer import Transfer
from evrun.errors import DeadlineExceeded, InvalidRequest
from evrun.v1 import session_pb2 as pb


@dataclass(frozen=True, slots=True)
class Signature:
    """What a job takes and gives."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    output_ports: tuple[str, ...]
    facts: Any = None
    operation: Operation | None = None  # a plan's, which names its inputs
    input_ports: tuple[str, ...] = ()
    graph: AdmittedPlan | None = None


@dataclass(frozen=True, slots=True)
class Deadline:
    at: float
    timeout: float

    @classmethod
    def after(cls, timeout: float) -> "Deadline":
        seconds = coercer(float)(timeout, "timeout")
        if not seconds >= 0:
            raise InvalidRequest("timeout", f"must be zero or more seconds, got {timeout}")
        return cls(asyncio.get_running_loop().time() + seconds, seconds)

    def error(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"the job did not finish within {self.timeout:g} s; it still may")

    def unsent_error(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"the job could not be sent within {self.timeout:g} s")


class Job:
    """A submitted job. Awaiting it gives its `Result`, or raises its error."""

    def __init__(
        self,
        session: ClientSession,
        pending: PendingCommand,
        signature: Signature,
        outputs: Sequence[Output],
        deadline: Deadline | None,
    ) -> None:
        self._session = session
        self._pending = pending
        self._signature = signature
        self._outputs = outputs
        self._result: Result | None = None
        self._expired: Callable[[], DeadlineExceeded] | None = None
        if deadline:
            timer = session.loop.call_at(deadline.at, self._expire, deadline)
            pending.reply.add_done_callback(lambda _: timer.cancel())

    def done(self) -> bool:
        """Whether awaiting the job would return at once."""
        return self._pending.reply.done()

    def cancel(self) -> None:
        """Ends the wait, with `asyncio.CancelledError`, and the job too if it has not started."""
        self._session.queue.abandon(self._pending)

    def __await__(self) -> Generator[Any, None, Result]:
        return self._wait().__await__()

    def _expire(self, deadline: Deadline) -> None:
        if not self.done():
            self._expired = deadline.error if self._pending.is_sent else deadline.unsent_error
            self._session.queue.abandon(self._pending, str(self._expired()))

    async def _wait_until_sent(self) -> None:
        try:
            await self._pending.wait_until_dequeued()
        except asyncio.CancelledError:
            self.cancel()
            raise
        if not self._pending.is_sent:
            await self  # which raises the reason

    async def _wait(self) -> Result:
        try:
            reply = await self._pending.reply
        except asyncio.CancelledError:
            self.cancel()
            waiter = asyncio.current_task()
            if self._expired and not (waiter and waiter.cancelling()):
                raise self._expired() from None
            raise
        if self._result is None:
            completed, signature = checked(reply).completed, self._signature
            tensors, transfer = self._outputs, self._pending.transfer
            if transfer:
                tensors = self._with_received(transfer, completed.report.skipped)
            self._result = Result(signature.output_ports, tensors, completed, signature.facts)
        return self._result

    def _with_received(self, transfer: Transfer, skipped: Sequence[str]) -> list[Any]:
        received = iter(transfer.received)
        tensors = [
            Tensor(output, next(received)) if isinstance(output, TensorSpec) else output
            for output in self._outputs
        ]
        for name in skipped:  # staging still has an earlier job's bytes
            at = self._signature.output_ports.index(name)
            if isinstance(spec := self._outputs[at], TensorSpec):
                tensors[at] = Tensor(spec, np.zeros(spec.nbytes, np.uint8))
        return tensors


class Plan(Resource):
    """A request that the daemon has admitted, from `client.prepare`. Jobs can share it."""

    def __init__(
        self,
        reconnector: Reconnector,
        session: ClientSession,
        prepared: pb.Prepared,
        signature: Signature,
    ) -> None:
        super().__init__(session, prepared.handle)
        self._reconnector = reconnector
        self._signature = signature
        self._workspace = prepared.workspace_bytes
        self._extensions = tuple(prepared.extensions)

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self._signature.outputs

    @property
    def workspace(self) -> int:
        """The bytes of workspace that the daemon lends each job, with a graph's intermediates."""
        return self._workspace

    @property
    def facts(self) -> Any:
        """What admission decided, or None if the operation publishes nothing."""
        return self._signature.facts

    @property
    def extensions(self) -> tuple[str, ...]:
        """What this plan uses that the vendor's kernels refuse."""
        return self._extensions

    @invalidates_if_cancelled_early
    async def submit(
        self,
        /,
        inputs: Sequence[Any] = (),
        outputs: Outputs | None = None,
        *,
        timeout: float | None = None,
        **ports: Any,
    ) -> Job:
        """Returns once the job is sent and any arrays are copied; the daemon's refusals come
        through the job. Without `outputs`, the results come back as host tensors."""
        signature, command = self._signature, pb.Command()
        try:
            sources, targets = fitted_ports(signature, inputs, ports, outputs)
            command.submit.plan = self._handle
            deadline = None if timeout is None else Deadline.after(timeout)
            self._require_not_lost("the plan")
            job = start_job(self._session, command, signature, sources, targets, deadline)
        except BaseException as error:
            self._invalidate(outputs, (inputs, ports), reason_for(error))
            raise
        if not job._pending.is_sent:
            await job._wait_until_sent()
        return job

    def _invalidate(self, outputs: Any, inputs: Any, reason: str) -> None:
        # The outputs may have been made again in a later session than the plan's.
        invalidate(self._reconnector.latest, outputs, inputs, reason)


def fitted_ports(
    signature: Signature, inputs: Sequence[Any], named: Mapping[str, Any], outputs: Outputs | None
) -> tuple[Sequence[Input], Sequence[Output]]:
    """For a job whose specs are already settled."""
    if signature.graph:
        return graph_inputs(signature.graph, inputs, named), graph_outputs(signature.graph, outputs)
    if signature.operation:
        inputs = planned_inputs(signature.operation, signature.input_ports, inputs, named)
    sources = as_inputs(inputs)
    targets = signature.outputs if outputs is None else as_outputs(outputs)
    require_fit(sources, signature.inputs, "inputs")
    require_fit(targets, signature.outputs, "outputs")
    return sources, targets


def start_job(
    session: ClientSession,
    command: pb.Command,
    signature: Signature,
    inputs: Sequence[Input],
    outputs: Sequence[Output],
    deadline: Deadline | None,
) -> Job:
    """If it raises, the job was not queued. Once it is, the queue sees to its end."""
    transfer, message = Transfer(), command.submit
    for source, spec in zip(inputs, signature.inputs, strict=True):
        if isinstance(source, DeviceTensor):
            if source._buffer._session is not session:
                source._buffer._require_not_lost(f"inputs[{len(message.inputs)}]")
            message.inputs.append(source._binding)
        else:
            transfer.send(message.inputs.add().view, spec, *bytes_or_values(source))
    for target in outputs:
        if isinstance(target, DeviceTensor):
            if target._buffer._session is not session:
                target._buffer._require_not_lost(f"outputs[{len(message.outputs)}]")
            message.outputs.append(target._binding)
        else:
            transfer.receive(message.outputs.add().view, target)

    if deadline:
        message.timeout_seconds = deadline.timeout  # it holds even if this process stalls
    pending = session.post(command, None if transfer.is_empty else transfer)
    return Job(session, pending, signature, outputs, deadline)
