"""Plans, the jobs that they start, and the results of those jobs."""

import asyncio
import functools
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from evkernels.spec import TensorSpec
from evrun.client.buffers import DeviceTensor, Resource, invalidate
from evrun.client.connection.commands import Deadline, PendingCommand, checked, reason_for
from evrun.client.connection.session import ClientSession, Reconnector
from evrun.client.early_cancel import invalidates_if_cancelled_early
from evrun.client.ports import Input, Output, Outputs
from evrun.client.requests import AdmittedRequest, PlanFacts
from evrun.client.tensor import Tensor
from evrun.client.transfer.transfer import Transfer
from evrun.v1 import session_pb2 as pb

_REMEMBERED_JOBS = 64
_LISTS = (list, tuple)


@dataclass(frozen=True, slots=True)
class Timing:
    """Where a job's time went. For a graph, each figure is the sum over its steps.

    Attributes:
        queue: The seconds from when the daemon accepted the job until the device took it.
        kernel: The seconds that the firmware took.
    """

    queue: float
    kernel: float


class Result(Sequence[Any]):
    """A finished job's outputs, by position or by port name: `result[0]` or `result["counts"]`.

    Each is a [`Tensor`][evrun.Tensor] that owns its bytes, or the device tensor that was given for
    that port. A name that is not a port raises `KeyError`.
    """

    def __init__(
        self, ports: Sequence[str], facts: PlanFacts, tensors: Sequence[Any], reply: pb.Completed
    ) -> None:
        self._ports, self._expected_facts = ports, facts
        self._tensors = tuple(tensors)
        self._reply = reply

    @property
    def device(self) -> str:
        """The name of the device that ran the job. If a graph used several, `+` joins them."""
        return self._reply.report.device

    @property
    def emulated(self) -> bool:
        """Whether the device stood in for the target's own processor."""
        return self._reply.report.emulated

    @property
    def timing(self) -> Timing:
        """How long the job waited and ran."""
        return Timing(self._reply.report.queue_seconds, self._reply.report.kernel_seconds)

    @property
    def skipped(self) -> tuple[str, ...]:
        """A graph's outputs that no step wrote. Device tensors are untouched, and others zero."""
        return tuple(self._reply.report.skipped)

    @property
    def facts(self) -> Any:
        """The same as its plan's [`facts`][evrun.Plan.facts]."""
        return self._facts.whole

    @property
    def step_facts(self) -> tuple[Any, ...]:
        """The same as its plan's [`step_facts`][evrun.Plan.step_facts]."""
        return self._facts.steps

    @functools.cached_property
    def _facts(self) -> PlanFacts:
        return self._expected_facts.updated_from(self._reply)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._tensors)

    def __getitem__(self, key: int | str | slice) -> Any:
        if not isinstance(key, str):
            return self._tensors[key]
        if key not in self._ports:
            raise KeyError(f"no output is named {key!r}; there is {', '.join(self._ports)}")
        return self._tensors[self._ports.index(key)]

    def __len__(self) -> int:
        return len(self._tensors)

    def __repr__(self) -> str:
        outputs = ", ".join(f"{port}={self[port]}" for port in self._ports)
        return f"<Result {outputs} from {self.device}>"


class Job:
    """A submitted job. Awaiting it gives its [`Result`][evrun.Result], and may be repeated.

    It raises the job's error instead, which may be any that [`Client.run`][evrun.Client.run] does.
    Cancelling the task that awaits it cancels the job.
    """

    def __init__(
        self,
        session: ClientSession,
        pending: PendingCommand,
        request: AdmittedRequest,
        outputs: Sequence[Output],
    ) -> None:
        self._queue = session.queue
        self._pending = pending
        self._request = request
        self._outputs = outputs
        self._result: Result | None = None

    def done(self) -> bool:
        """Whether awaiting the job would return at once."""
        return self._pending.reply.done()

    def cancel(self) -> None:
        """Ends the wait for the job, with `asyncio.CancelledError`.

        A job that has not reached the device never runs, and its device outputs become invalid.
        One that has reached it goes on to its end.
        """
        self._queue.abandon(self._pending)

    def __await__(self) -> Generator[Any, None, Result]:
        try:
            reply = yield from self._pending.reply.__await__()
        except asyncio.CancelledError:
            self.cancel()
            raise
        if self._result is None:
            completed, transfer = checked(reply).completed, self._pending.transfer
            tensors = self._with_received(transfer, completed) if transfer else self._outputs
            request = self._request
            self._result = Result(request.output_ports, request.facts, tensors, completed)
        return self._result

    async def _wait_until_sent(self) -> None:
        try:
            await self._pending.wait_until_dequeued()
        except asyncio.CancelledError:
            self.cancel()
            raise
        if not self._pending.is_sent:
            await self  # which raises the reason

    def _with_received(self, transfer: Transfer, completed: pb.Completed) -> Sequence[Any]:
        tensors: Sequence[Any] = transfer.received
        if len(tensors) < len(self._outputs):
            received = iter(tensors)
            tensors = [next(received) if isinstance(o, TensorSpec) else o for o in self._outputs]
        for name in completed.report.skipped if self._request.message_field == "graph" else ():
            if isinstance(tensor := tensors[self._request.output_ports.index(name)], Tensor):
                tensor._storage.fill(0)  # staging still had an earlier job's bytes
        return tensors


class PlanProperties:
    """What the async and the blocking `Plan` have in common."""

    _request: AdmittedRequest

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        """The spec of each output, in port order."""
        return self._request.output_specs

    @property
    def workspace(self) -> int:
        """The bytes of workspace that the daemon lends each job, with a graph's intermediates."""
        return self._request.workspace_bytes

    @property
    def facts(self) -> Any:
        """What checking the operation decided: for a Preproc with `source_rois`, its `RoiFacts`.

        It is None for any other operation, and for a graph.
        """
        return self._request.facts.whole

    @property
    def step_facts(self) -> tuple[Any, ...]:
        """The `facts` of each step, in the order they were added. An operation is one step."""
        return self._request.facts.steps

    @property
    def extensions(self) -> tuple[str, ...]:
        """The features in this plan that the vendor's kernels would refuse."""
        return self._request.extensions


class Plan(Resource, PlanProperties):
    """An operation or a graph that the daemon has checked, from [`prepare`][evrun.Client.prepare].

    Any number of jobs may use it at once. It lasts until it is freed or garbage-collected, or its
    session ends.
    """

    def __init__(
        self,
        reconnector: Reconnector,
        session: ClientSession,
        prepared: pb.Prepared,
        request: AdmittedRequest,
    ) -> None:
        super().__init__(session, prepared.handle)
        self._reconnector = reconnector
        self._commands: dict[tuple[int, ...], bytes] = {}  # of recent jobs on device tensors
        self._request = replace(
            request,
            facts=request.facts.updated_from(prepared),
            workspace_bytes=prepared.workspace_bytes,
            extensions=tuple(prepared.extensions),
        )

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
        """Starts a job, and returns once it is sent, without waiting for it to run.

        Arrays have been copied by then. It waits only if too much is in flight already.

        Args:
            inputs: An array, tensor or device tensor for each input, in port order.
            outputs: A device tensor or a spec for each output; for a graph, also a dict of some of
                them by name. By default, all come back as host tensors.
            timeout: The seconds after which waiting for the job raises `DeadlineExceeded`.
            **ports: Inputs by name.

        Returns:
            The job. The daemon's own refusals are raised when it is awaited.

        Raises:
            InvalidRequest: A tensor does not match the plan.
            ResourceExhausted: The arrays are larger than the session's quota.
            DeadlineExceeded: The job could not be sent in time.
            Unavailable: The session of the plan, or of a device tensor, has ended.
        """
        session = self._session
        try:
            key = None if ports else _device_key(inputs, outputs)
            if key and not session.is_lost and (known := self._commands.get(key)):
                command, transfer = pb.Command.FromString(known), None
                targets: Sequence[Any] = tuple(outputs or ())
            else:
                command, transfer, targets = self._new_command(inputs, outputs, ports, key)
            deadline = None if timeout is None else Deadline(timeout)
            job = start_job(session, command, transfer, self._request, targets, deadline)
        except BaseException as error:
            self._invalidate(outputs, (inputs, ports), reason_for(error))
            raise
        if not job._pending.is_sent:
            await job._wait_until_sent()
        return job

    def _new_command(
        self, inputs: Any, outputs: Any, ports: Mapping[str, Any], key: tuple[int, ...] | None
    ) -> tuple[pb.Command, Transfer | None, Sequence[Output]]:
        request, command = self._request, pb.Command()
        sources, targets = request.fit_inputs(inputs, ports), request.fit_outputs(outputs)
        self._require_not_lost("the plan")
        (message := command.submit).plan = self._handle
        transfer = bind_ports(self._session, message, request, sources, targets)
        if key and all(t._buffer._session is self._session for t in (*inputs, *outputs)):
            if len(self._commands) >= _REMEMBERED_JOBS:
                self._commands.clear()
            self._commands[key] = command.SerializeToString()
        return command, transfer, targets

    def _invalidate(self, outputs: Any, inputs: Any, reason: str) -> None:
        # The outputs may have been made again in a later session than the plan's.
        invalidate(self._reconnector.latest, outputs, inputs, reason)


def _device_key(inputs: Any, outputs: Any) -> tuple[int, ...] | None:
    """Tells one set of device tensors from any other. None if anything else is given."""
    if type(outputs) not in _LISTS or type(inputs) not in _LISTS:
        return None
    key = [len(inputs)]
    for tensor in (*inputs, *outputs):
        if type(tensor) is not DeviceTensor:
            return None
        key.append(tensor._serial)
    return tuple(key)


def bind_ports(
    session: ClientSession,
    message: pb.Submit,
    request: AdmittedRequest,
    inputs: Sequence[Input],
    outputs: Sequence[Output],
) -> Transfer | None:
    """Adds a binding for each port. Returns what moves the host tensors, if there are any."""
    transfer, bindings = None, message.inputs
    for place, source in enumerate(inputs):
        if isinstance(source, DeviceTensor):
            if source._buffer._session is not session:
                source._buffer._require_not_lost(f"inputs[{place}]")
            bindings.append(source._binding)
        else:
            transfer, spec = transfer or Transfer(), request.input_specs[place]
            transfer.send(bindings.add().view, spec, source, request.reads, place)
    bindings = message.outputs
    for place, target in enumerate(outputs):
        if isinstance(target, DeviceTensor):
            if target._buffer._session is not session:
                target._buffer._require_not_lost(f"outputs[{place}]")
            bindings.append(target._binding)
        else:
            transfer = transfer or Transfer()
            transfer.receive(bindings.add().view, target)
    return transfer


def start_job(
    session: ClientSession,
    command: pb.Command,
    transfer: Transfer | None,
    request: AdmittedRequest,
    outputs: Sequence[Output],
    deadline: Deadline | None,
) -> Job:
    """Queues a job. If this raises, the caller must invalidate the job's outputs."""
    if deadline:
        command.submit.timeout_seconds = deadline.timeout  # it holds even if this process stalls
    return Job(session, session.queue.post(command, transfer, deadline=deadline), request, outputs)
