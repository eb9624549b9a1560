"""What the handlers of a session's commands have in common."""

import secrets
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

from evrun.daemon.executor.job import Job
from evrun.daemon.executor.timeline import Work
from evrun.errors import InvalidRequest, ResourceExhausted
from evrun.v1 import session_pb2 as pb
from evrun.wire.session_stream import Payload

T = TypeVar("T")

COMMAND_BYTES = 4096  # the most heap that a command's record and a reply without facts take


class Reserve(Protocol):
    """Takes what a command needs in order to move `nbytes` more, or refuses it."""

    def credits(self, nbytes: int) -> None: ...

    async def memory(self, nbytes: int) -> None: ...


class DeferredReply(NamedTuple):
    """Once `work` has retired, `make` returns the reply and its payload, or raises its error."""

    work: Work[Any]
    make: Callable[[], tuple[pb.Reply, Payload]]
    job: Job | None = None  # for a Submit, so that it can be cancelled
    timeout: float | None = None  # for that job to reach a device


def require_payload(command: pb.Command, size: int) -> None:
    if command.payload_size != size:
        raise InvalidRequest("payload_size", f"must be {size}, got {command.payload_size}")


class Handles(dict[int, T]):
    """A session's buffers or plans.

    Handles are random, so one from another session or an earlier daemon matches nothing.
    """

    def __init__(self, kind: str, limit: int) -> None:
        self._kind = kind
        self._limit = limit

    def require_room(self) -> None:
        if len(self) >= self._limit:
            raise ResourceExhausted(
                f"session_{self._kind}s: this session already has {self._limit}; free some"
            )

    def add(self, item: T) -> int:
        handle = secrets.randbits(64) | 1
        self[handle] = item
        return handle

    def lookup(self, handle: int, field: str) -> T:
        if handle not in self:
            raise InvalidRequest(
                field, f"this session has no {self._kind} {handle:#x}; it may have been freed"
            )
        return self[handle]
