"""Admits and encodes the requests of `run`, and remembers the recent ones."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

from evkernels.admission import Request, admit
from evkernels.contract import Operation
from evkernels.plan import Target
from evkernels.values import coercer
from evrun.client.jobs import Signature
from evrun.client.ports import specs_of
from evrun.v1 import job_pb2
from evrun.wire.convert import encode

_REMEMBERED = 64


def request_of(
    op: Operation, inputs: Any, outputs: Any, target: str | None, input_ports: tuple[str, ...] = ()
) -> Request:
    return Request(
        op,
        specs_of(inputs, "inputs"),
        specs_of(outputs, "outputs"),
        coercer(Target | None)(target, "target"),
        input_ports,
    )


class Requests:
    """The daemon admits them again. Doing it here too means that nothing is copied or sent for a
    request that would be refused."""

    def __init__(self) -> None:
        self._recent: OrderedDict[Hashable, tuple[job_pb2.Request, Signature]] = OrderedDict()

    def admit(self, request: Request) -> tuple[job_pb2.Request, Signature]:
        # By its text, because operations that differ only in 0.0 and -0.0 are equal.
        key = repr(request.operation), request
        if not (known := self._recent.pop(key, None)):
            plan = admit(request)
            ports = tuple(need.name for need in plan.outputs)
            signature = Signature(plan.input_specs, plan.output_specs, ports)
            known = encode(request, job_pb2.Request()), signature
        self._recent[key] = known
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
        return known
