"""A command that is under way."""

from collections.abc import Callable
from typing import Any, NamedTuple

from evrun.daemon.executor.job import Job
from evrun.daemon.executor.timeline import Work
from evrun.errors import InvalidRequest
from evrun.v1 import session_pb2 as pb
from evrun.wire.session_stream import Payload

Answer = tuple[pb.Reply, Payload]
ReserveReply = Callable[[int], None]  # is told the size of a reply's payload, and may refuse it


class Accepted(NamedTuple):
    """Once `last_step` has retired, `answer` returns the reply or raises the command's error."""

    last_step: Work[Any]
    answer: Callable[[], Answer]
    job: Job | None = None


def require_payload(command: pb.Command, size: int) -> None:
    if command.payload_size != size:
        raise InvalidRequest("payload_size", f"must be {size}, got {command.payload_size}")
