"""What a finished job gives back."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, overload

from evkernels.ops import CONTRACTS
from evrun.v1 import session_pb2
from evrun.wire.convert import decode_case

_FACTS = tuple(contract.facts for contract in CONTRACTS if contract.facts)


@dataclass(frozen=True, slots=True)
class Timing:
    """Seconds that the job waited in the daemon, and that the firmware took."""

    queue: float
    kernel: float


class Result(Sequence[Any]):
    """A job's outputs, by position or port name.

    Each is a `Tensor` that owns its bytes, or the device tensor that was given for that port.
    """

    __slots__ = ("_completed", "_facts", "_ports", "_tensors")

    def __init__(
        self,
        ports: Sequence[str],
        tensors: Sequence[Any],
        completed: session_pb2.Completed,
        facts: Any,
    ) -> None:
        self._ports = ports
        self._tensors = tuple(tensors)
        self._completed = session_pb2.Completed()
        self._completed.CopyFrom(completed)  # the original would keep its whole message alive
        self._facts = facts

    @property
    def device(self) -> str:
        return self._completed.report.device

    @property
    def emulated(self) -> bool:
        return self._completed.report.emulated

    @property
    def timing(self) -> Timing:
        report = self._completed.report
        return Timing(report.queue_seconds, report.kernel_seconds)

    @property
    def skipped(self) -> tuple[str, ...]:
        """A graph's outputs that no step wrote: device tensors are untouched, and others zero."""
        return tuple(self._completed.report.skipped)

    @property
    def facts(self) -> Any:
        """What admission decided, or None if the operation publishes nothing."""
        self._facts = self._facts or facts_in(self._completed)
        return self._facts

    def __iter__(self) -> Iterator[Any]:
        return iter(self._tensors)

    @overload
    def __getitem__(self, key: int | str) -> Any: ...

    @overload
    def __getitem__(self, key: slice) -> Sequence[Any]: ...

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


def facts_in(message: session_pb2.Prepared | session_pb2.Completed) -> Any:
    if not message.HasField("facts"):
        return None
    return decode_case(_FACTS, message.facts, "facts", strict=False)
