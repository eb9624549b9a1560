"""Admits requests from the wire, and remembers the recent ones."""

import asyncio
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from evkernels.admission import Request, admit
from evkernels.plan import Plan
from evrun.executor.executor import Executor
from evrun.v1 import job_pb2, operations_pb2
from evrun.wire.convert import decode, encode

_CACHE_BYTES = 8 << 20
_LARGE_REQUEST_BYTES = 2048  # admitting more, such as a long ROI list, would stall every session
_ENTRY_OVERHEAD = 4096  # roughly, the Python objects around a plan


@dataclass(frozen=True, slots=True)
class Admitted:
    plan: Plan
    facts: operations_pb2.Facts | None


class PlanCache:
    """Keyed on the serialised request, because as Python values 0.0 and -0.0 are one key."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self._recent: OrderedDict[bytes, Admitted] = OrderedDict()
        self._bytes = 0
        self._thread = ThreadPoolExecutor(1)

    async def admit(self, message: job_pb2.Request) -> Admitted:
        key = message.SerializeToString()
        if admitted := self._recent.get(key):
            self._recent.move_to_end(key)
            return admitted
        if len(key) <= _LARGE_REQUEST_BYTES:
            admitted = _admit(message)
        else:
            admitted = await asyncio.get_running_loop().run_in_executor(
                self._thread, _admit, message
            )
        self._executor.require_support(admitted.plan)
        if key in self._recent:  # another session has admitted it meanwhile
            return admitted
        self._recent[key] = admitted
        self._bytes += _weight(key, admitted)
        while self._bytes > _CACHE_BYTES:
            self._bytes -= _weight(*self._recent.popitem(last=False))
        return admitted


def _admit(message: job_pb2.Request) -> Admitted:
    plan = admit(decode(Request, message))
    return Admitted(plan, encode(plan.facts, operations_pb2.Facts()) if plan.facts else None)


def operation_in(message: job_pb2.Request) -> str:
    """One of the proto's own names, and so never a client's text."""
    return message.operation.WhichOneof("kind") or "unknown"


def _weight(key: bytes, admitted: Admitted) -> int:
    return len(key) + len(admitted.plan.descriptor) + _ENTRY_OVERHEAD
