"""The client: what a program asks of a daemon."""

import contextlib
import os
from collections.abc import Sequence
from typing import Any

from evkernels.contract import Operation
from evkernels.spec import TensorSpec
from evkernels.values import coercer
from evrun.client.buffers import Buffer, DeviceTensor, invalidate
from evrun.client.connection.commands import Deadline, reason_for
from evrun.client.connection.session import ClientSession, Reconnector
from evrun.client.early_cancel import invalidates_if_cancelled_early
from evrun.client.graph import Graph
from evrun.client.jobs import Plan, Result, bind_ports, start_job
from evrun.client.ports import Outputs
from evrun.client.requests import OperationRequests
from evrun.client.tensor import require_spec
from evrun.errors import InvalidRequest, ResourceExhausted, Unsupported
from evrun.v1 import session_pb2 as pb
from evrun.wire.status import Status


class Client:
    """A connection to a daemon, from [`local`][evrun.local] or [`connect`][evrun.connect].

    Any number of tasks on its event loop may use it at once. If its session is lost, the next call
    opens another, and the old one's plans and buffers are gone. Every call that needs the daemon
    raises `Unavailable` if the client is closed or the daemon cannot be reached, and
    `Unauthenticated` if a new session is refused for its credentials.
    """

    def __init__(self, reconnector: Reconnector, resources: contextlib.AsyncExitStack) -> None:
        self._reconnector = reconnector
        self._resources = resources
        self._requests = OperationRequests()

    @property
    def address(self) -> str:
        """Where other programs can reach the same daemon."""
        return self._reconnector.latest.transport.address

    @property
    def shared_memory(self) -> bool:
        """Whether tensors bypass gRPC, as they do on the daemon's host."""
        return self._reconnector.latest.shared is not None

    @invalidates_if_cancelled_early
    async def run(
        self,
        op: Operation | Graph,
        /,
        *inputs: Any,
        outputs: Outputs | None = None,
        target: str | None = None,
        timeout: float | None = None,
        **ports: Any,
    ) -> Result:
        """Runs an operation or a graph, and waits for its result.

        If it fails or is cancelled, its device outputs are invalid until they are overwritten.

        Args:
            op: An operation from `evrun.ops`, or a [`Graph`][evrun.Graph].
            *inputs: An array, [`Tensor`][evrun.Tensor] or device tensor for each input, in port
                order. An array may have any strides, and its dtype is never converted.
            outputs: For each output, a device tensor to write, or the spec of a host tensor to get
                back. It is needed where the operation and its inputs do not determine the outputs.
                A graph also takes a dict of some of them by name.
            target: `"ev74"` or `"a65"`. By default, the operation's first. A graph takes none.
            timeout: The most seconds to wait, including any time to open a new session.
            **ports: Inputs by name. An optional port may be None.

        Returns:
            The outputs, and where and how long the job ran.

        Raises:
            InvalidRequest: The request breaks the operation's rules.
            Unsupported: It is valid, but the target cannot run it.
            ResourceExhausted: It is over one of the daemon's limits.
            DeviceFault: The device failed, or an input is the output of a job that did not succeed.
            DeadlineExceeded: The timeout passed. The job may still finish.
        """
        try:
            if isinstance(op, Graph):
                request, sources, targets = op._admit(target).for_job(inputs, ports, outputs)
            else:
                request, sources, targets = self._requests.for_job(
                    op, target, inputs, ports, outputs
                )
            command = pb.Command()
            getattr(message := command.submit, request.message_field).CopyFrom(request.message)
            deadline = None if timeout is None else Deadline(timeout)
            session = self._reconnector.session_now() or await self._reconnector.session(deadline)
            transfer = bind_ports(session, message, request, sources, targets)
            job = start_job(session, command, transfer, request, targets, deadline)
        except BaseException as error:
            self._invalidate(outputs, (inputs, ports), reason_for(error))
            raise
        return await job

    async def prepare(
        self,
        op: Operation | Graph,
        /,
        inputs: Sequence[Any] | None = None,
        outputs: Sequence[Any] | None = None,
        target: str | None = None,
        **ports: Any,
    ) -> Plan:
        """Has the daemon check an operation or a graph once, for any number of jobs.

        Args:
            op: An operation from `evrun.ops`, or a [`Graph`][evrun.Graph]. A graph already has its
                specs and targets, so it takes no other argument.
            inputs: For each input in port order, a spec, or an array or tensor that has that spec.
            outputs: The same for each output, where `op` and its inputs do not determine them.
            target: `"ev74"` or `"a65"`. By default, the operation's first.
            **ports: Inputs by name.

        Returns:
            The plan, whose `submit` starts a job.

        Raises:
            InvalidRequest: The request breaks the operation's rules.
            Unsupported: It is valid, but the target cannot run it.
            ResourceExhausted: It is over one of the daemon's limits, such as `session_plans`.
        """
        if isinstance(op, Graph):
            request = op._admit(target).for_plan(inputs, ports, outputs)
        else:
            request = self._requests.for_plan(op, target, inputs, ports, outputs)
        command = pb.Command()
        getattr(command.prepare, request.message_field).CopyFrom(request.message)
        session = await self._reconnector.session()
        reply = await session.queue.ask(command)
        return Plan(self._reconnector, session, reply.prepared, request)

    async def alloc(self, nbytes: int) -> Buffer:
        """Allocates device memory.

        Args:
            nbytes: Its size, which may be zero.

        Returns:
            A buffer that is filled with zeros.

        Raises:
            InvalidRequest: `nbytes` is negative, or not an integer.
            ResourceExhausted: The session or the daemon has too much memory or too many buffers.
        """
        nbytes = coercer(int)(nbytes, "nbytes")
        if nbytes < 0:
            raise InvalidRequest("nbytes", f"must not be negative, got {nbytes}")
        session = await self._reconnector.session()
        return await _new_buffer(session, pb.Command(allocate=pb.Allocate(size=nbytes)))

    async def import_fd(self, fd: int) -> Buffer:
        """Makes a buffer of memory that you already have, without copying it.

        Args:
            fd: A dma-buf, or a memfd that is sealed with `F_SEAL_SHRINK`. It stays yours to close.

        Returns:
            A buffer of the whole file. If the file cannot be written, it can only hold inputs.

        Raises:
            InvalidRequest: `fd` is not an open file of either kind.
            Unsupported: This client does not share memory with the daemon.
            ResourceExhausted: The file does not fit in the session's quota.
        """
        fd = coercer(int)(fd, "fd")
        session = await self._reconnector.session()
        if not session.shared:
            raise Unsupported("fd", "only a client that shares memory with the daemon can pass one")
        try:
            os.get_inheritable(fd)
        except (OSError, OverflowError):
            raise InvalidRequest("fd", f"must be an open file descriptor, got {fd}") from None
        return await _new_buffer(session, pb.Command(adopt=pb.Adopt()), fd)

    async def empty(self, spec: TensorSpec) -> DeviceTensor:
        """Allocates a device tensor.

        Args:
            spec: Its shape, dtype and layout.

        Returns:
            A tensor in a buffer of its own, which is filled with zeros.

        Raises:
            InvalidRequest: `spec` is not a `TensorSpec`.
            ResourceExhausted: The session or the daemon has too much memory or too many buffers.
        """
        return (await self.alloc(require_spec(spec, "spec").nbytes)).tensor(spec)

    async def status(self) -> Status:
        """Returns the daemon's devices, limits, sessions and use of memory at this moment."""
        return await (await self._reconnector.session()).transport.status()

    async def close(self) -> None:
        """Ends the session, and a private daemon with it. It may be repeated.

        The session's plans and buffers are freed, and its jobs that have not started never do.
        """
        await self._resources.aclose()

    def _invalidate(self, outputs: Any, inputs: Any, reason: str) -> None:
        invalidate(self._reconnector.latest, outputs, inputs, reason)


async def _new_buffer(session: ClientSession, command: pb.Command, fd: int | None = None) -> Buffer:
    trims = session.queue.staging.trims
    try:
        reply = await session.queue.ask(command, fd=fd)
    except ResourceExhausted:
        if session.queue.staging.trims == trims:  # or our own staging may have been in the way
            raise
        reply = await session.queue.ask(command, fd=fd)
    return Buffer(session, reply.allocated.handle, reply.allocated.size, reply.allocated.needs_sync)
