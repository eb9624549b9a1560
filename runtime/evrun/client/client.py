"""A connection to a daemon."""

import contextlib
from collections.abc import Sequence
from typing import Any

import grpc

from evkernels.admission import Request, admit
from evkernels.contract import Operation
from evkernels.ops import contract_of
from evkernels.plan import Target
from evkernels.spec import TensorSpec
from evkernels.values import coercer
from evrun.client.buffers import Buffer, DeviceTensor
from evrun.client.jobs import Plan, Signature, submit
from evrun.client.ports import as_inputs, as_outputs, in_port_order, specs_of
from evrun.client.result import Result, facts_in
from evrun.client.session import Session
from evrun.client.tensor import require_spec
from evrun.errors import InvalidRequest
from evrun.v1 import job_pb2, runtime_pb2
from evrun.v1 import session_pb2 as pb
from evrun.wire.convert import decode, encode
from evrun.wire.errors import from_rpc_error
from evrun.wire.status import Status


class Client:
    """One session with a daemon, from `evrun.local()` or `evrun.connect()`.

    Any number of tasks on its event loop may use it at once.
    """

    def __init__(self, stub: Any, session: Session, resources: contextlib.AsyncExitStack) -> None:
        self._stub = stub
        self._session = session
        self._resources = resources

    @property
    def address(self) -> str:
        """Where other programs can reach the same daemon."""
        return self._session.address

    async def run(
        self,
        op: Operation,
        /,
        *inputs: Any,
        outputs: Sequence[TensorSpec | DeviceTensor] | None = None,
        target: str | None = None,
        timeout: float | None = None,
        **ports: Any,
    ) -> Result:
        """Runs one job on arrays, tensors or device tensors, and waits for it."""
        contract = contract_of(op)
        sources = as_inputs(in_port_order(contract.input_ports(op), inputs, ports))
        targets = [] if outputs is None else as_outputs(outputs)
        request = _request(op, sources, targets, target)
        # Admitted here too, so that nothing is copied or sent for a request that would be refused.
        plan = admit(request)
        signature = Signature(plan.input_specs, plan.output_specs, contract.output_ports)
        command = pb.Command()
        encode(request, command.submit.request)
        return await (
            await submit(
                self._session, command, signature, sources, targets or plan.output_specs, timeout
            )
        )

    async def prepare(
        self,
        op: Operation,
        /,
        inputs: Sequence[Any],
        outputs: Sequence[Any] | None = None,
        target: str | None = None,
    ) -> Plan:
        """Has the daemon admit a request once. Ports are specs, or things that have one."""
        ports = contract_of(op).output_ports
        request = _request(op, inputs, () if outputs is None else outputs, target)
        admit(request)  # a request that is too large to send is still refused by name
        message = pb.Prepare(request=encode(request, job_pb2.Request()))
        prepared = (await self._session.ask(pb.Command(prepare=message))).reply.prepared
        output_specs = tuple(decode(TensorSpec, spec, strict=False) for spec in prepared.outputs)
        signature = Signature(request.inputs, output_specs, ports, facts_in(prepared))
        return Plan(self._session, prepared, signature)

    async def alloc(self, nbytes: int) -> Buffer:
        """Device memory, filled with zeros."""
        nbytes = coercer(int)(nbytes, "nbytes")
        if nbytes < 0:
            raise InvalidRequest("nbytes", f"must not be negative, got {nbytes}")
        answer = await self._session.ask(pb.Command(allocate=pb.Allocate(size=nbytes)))
        return Buffer(self._session, answer.reply.allocated.handle, nbytes)

    async def empty(self, spec: TensorSpec) -> DeviceTensor:
        """A device tensor in a buffer of its own."""
        return (await self.alloc(require_spec(spec, "spec").nbytes)).tensor(spec)

    async def status(self) -> Status:
        self._session.require_open()
        try:
            response = await self._stub.GetStatus(runtime_pb2.GetStatusRequest())
        except grpc.aio.AioRpcError as error:
            raise from_rpc_error(error, f"the daemon at {self.address} gave no status") from None
        return decode(Status, response, strict=False)

    async def close(self) -> None:
        """Ends the session: its memory is freed, and its jobs that have not started never do."""
        await self._resources.aclose()


def _request(op: Operation, inputs: Any, outputs: Any, target: str | None) -> Request:
    return Request(
        op,
        specs_of(inputs, "inputs"),
        specs_of(outputs, "outputs"),
        coercer(Target | None)(target, "target"),
    )
