"""A connection to a daemon."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from evkernels.contract import Operation
from evkernels.ops import contract_of
from evkernels.ports import labelled, port_of
from evkernels.spec import TensorSpec
from evkernels.values import coercer
from evrun.client.buffers import Buffer, DeviceTensor, invalidate
from evrun.client.connection.commands import reason_for
from evrun.client.connection.session import ClientSession, Reconnector
from evrun.client.early_cancel import invalidates_if_cancelled_early
from evrun.client.graph import Graph, encoded
from evrun.client.jobs import Deadline, Plan, Signature, fitted_ports, start_job
from evrun.client.ports import (
    Input,
    Output,
    Outputs,
    as_inputs,
    as_outputs,
    flatten_ports,
)
from evrun.client.requests import Requests, request_of
from evrun.client.result import Result, facts_in
from evrun.client.tensor import require_spec
from evrun.errors import InvalidRequest, ResourceExhausted, Unsupported
from evrun.v1 import session_pb2 as pb
from evrun.wire.convert import decode
from evrun.wire.status import Status


class Client:
    """A connection to a daemon, from `evrun.local()` or `evrun.connect()`.

    Any number of tasks on its event loop may use it at once. If its session is lost, the next call
    opens another; the old one's plans and buffers are gone.
    """

    def __init__(self, reconnector: Reconnector, resources: contextlib.AsyncExitStack) -> None:
        self._reconnector = reconnector
        self._requests = Requests()
        self._resources = resources

    @property
    def address(self) -> str:
        """Where other programs can reach the same daemon."""
        return self._reconnector.latest.transport.address

    @property
    def shared_memory(self) -> bool:
        """Whether pixels bypass gRPC, as they do on the daemon's host."""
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
        """Runs one operation or graph on arrays, tensors or device tensors, and waits for it."""
        try:
            submission = self._admit(op, inputs, ports, outputs, target)
            deadline = None if timeout is None else Deadline.after(timeout)
            session = await self._session_by(deadline)
            job = start_job(session, *submission, deadline)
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
        """Has the daemon admit a request once. Ports are specs, or things that have one."""
        if isinstance(op, Graph):
            if inputs is not None or outputs is not None or ports:
                raise InvalidRequest("inputs", "a graph has the specs of its ports, so give none")
            return await self._prepare_graph(op, target)
        results = contract_of(op).output_ports(op)
        values, names = flatten_ports(op, () if inputs is None else inputs, ports)
        request = request_of(op, values, () if outputs is None else outputs, target, names)
        message, _ = self._requests.admit(request)
        command = pb.Command(prepare=pb.Prepare(request=message))
        session = await self._reconnector.session()
        prepared = (await session.ask(command)).prepared
        output_specs = tuple(decode(TensorSpec, spec, strict=False) for spec in prepared.outputs)
        signature = Signature(
            request.inputs, request.outputs or output_specs, results, facts_in(prepared), op, names
        )
        return Plan(self._reconnector, session, prepared, signature)

    async def alloc(self, nbytes: int) -> Buffer:
        """Device memory, filled with zeros."""
        nbytes = coercer(int)(nbytes, "nbytes")
        if nbytes < 0:
            raise InvalidRequest("nbytes", f"must not be negative, got {nbytes}")
        session = await self._reconnector.session()
        return await _new_buffer(session, pb.Command(allocate=pb.Allocate(size=nbytes)))

    async def import_fd(self, fd: int) -> Buffer:
        """Your own dma-buf, or memfd sealed with F_SEAL_SHRINK, as a buffer. Nothing is copied,
        and `fd` stays yours to close."""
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
        """A device tensor in a buffer of its own."""
        return (await self.alloc(require_spec(spec, "spec").nbytes)).tensor(spec)

    async def status(self) -> Status:
        return await (await self._reconnector.session()).transport.status()

    async def close(self) -> None:
        """Ends the session: its memory is freed, and its jobs that have not started never do."""
        await self._resources.aclose()

    def _admit(
        self,
        op: Operation | Graph,
        inputs: Sequence[Any],
        ports: Mapping[str, Any],
        outputs: Outputs | None,
        target: str | None,
    ) -> tuple[pb.Command, Signature, Sequence[Input], Sequence[Output]]:
        if isinstance(op, Graph):
            graph, signature = encoded(op, target)
            command = pb.Command(submit=pb.Submit(graph=graph))
            return command, signature, *fitted_ports(signature, inputs, ports, outputs)
        values, names = flatten_ports(op, inputs, ports)
        targets = [] if outputs is None else as_outputs(outputs)
        try:
            sources = as_inputs(values)
            request = request_of(op, sources, targets, target, names)
        except InvalidRequest as error:
            raise labelled(error, port=port_of(error, names)) from None
        message, signature = self._requests.admit(request)
        command = pb.Command()
        command.submit.request.CopyFrom(message)
        return command, signature, sources, targets or signature.outputs

    def _invalidate(self, outputs: Any, inputs: Any, reason: str) -> None:
        invalidate(self._reconnector.latest, outputs, inputs, reason)

    async def _prepare_graph(self, graph: Graph, target: str | None) -> Plan:
        message, signature = encoded(graph, target)
        session = await self._reconnector.session()
        reply = await session.ask(pb.Command(prepare=pb.Prepare(graph=message)))
        return Plan(self._reconnector, session, reply.prepared, signature)

    async def _session_by(self, deadline: Deadline | None) -> ClientSession:
        try:
            return await self._reconnector.session(deadline.at if deadline else None)
        except TimeoutError:
            assert deadline
            raise deadline.unsent_error() from None


async def _new_buffer(session: ClientSession, command: pb.Command, fd: int | None = None) -> Buffer:
    try:
        reply = await session.ask(command, fd=fd)
    except ResourceExhausted:
        if not session.queue.staging.trim():  # our own idle staging may be all that is in the way
            raise
        reply = await session.ask(command, fd=fd)
    return Buffer(session, reply.allocated.handle, reply.allocated.size, reply.allocated.needs_sync)
