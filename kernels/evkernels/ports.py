"""Which port each of a request's tensors belongs to, and how an error names it."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Self, TypeVar

from evkernels.errors import Error, FieldError, InvalidRequest, field_path, shown
from evkernels.pacing import paced
from evkernels.spec import TensorSpec

MAX_CHUNKS = 4096  # in one port
MAX_INPUTS = 2 * MAX_CHUNKS + 64  # values, a mask, and one for each relocation

_MOST_LISTED = 24  # a graph may have thousands of ports

ErrorT = TypeVar("ErrorT", bound=Error)

_TENSOR_FIELD = re.compile(r"(inputs|outputs)\[(\d+)\]")


class Inputs(tuple[TensorSpec, ...]):
    """A request's input specs, in the order of the operation's ports."""

    ports: tuple[str, ...]

    def __new__(cls, specs: Iterable[TensorSpec], ports: tuple[str, ...]) -> Self:
        inputs = super().__new__(cls, specs)
        inputs.ports = ports
        return inputs

    def indices(self, port: str) -> range:
        """Where a port's tensors are. It is empty for an optional port that was left out."""
        count = self.ports.count(port)
        first = self.ports.index(port) if count else 0
        return range(first, first + count)


def port_of(error: FieldError, inputs: Sequence[str], outputs: Sequence[str] = ()) -> str:
    """The port that a field such as `inputs[1].dtype` belongs to, or "" if there is none.

    `inputs` and `outputs` hold the port's name for each tensor.
    """
    if not (match := _TENSOR_FIELD.match(error.field)):
        return ""
    ports, index = inputs if match[1] == "inputs" else outputs, int(match[2])
    return ports[index] if index < len(ports) else ""


def labelled(error: ErrorT, step: str = "", operation: str = "", port: str = "") -> ErrorT:
    """A copy of the error that says where it happened, leaving out whatever is empty.

    In full, it reads `steps[1].inputs[0].dtype: (Quant, port input) must be...`.
    """
    where = ", ".join(filter(None, [operation, port and f"port {port}"]))
    note = where and f"({where}) "
    if isinstance(error, FieldError):
        return type(error)(field_path(step, error.field), note + error.reason)
    # A subclass's constructor may take other arguments, so it is not called.
    copy = type(error).__new__(type(error))
    copy.args = (f"{step and f'{step}: '}{note}{error}",)
    vars(copy).update(vars(error))
    return copy


def list_ports(names: Iterable[str]) -> str:
    """For a message: one name for each tensor becomes `values in 3 chunks, mask`."""
    runs = _runs(names)
    listed = ", ".join(
        name if count == 1 else f"{name} in {count} chunks"
        for name, count in itertools.islice(runs, _MOST_LISTED)
    )
    return f"{listed}, ..." if next(runs, None) else listed


def require_ports(
    names: Sequence[str], required: Sequence[str], optional: Sequence[str], chunked: Sequence[str]
) -> None:
    known = (*required, *optional)
    index, earliest = 0, 0
    for name, count in _runs(names):
        field = f"input_ports[{index}]"
        if name not in known:
            raise InvalidRequest(field, f"must be one of {', '.join(known)}; got {shown(name)}")
        if known.index(name) < earliest:
            raise InvalidRequest(
                field, f"ports must be in the order {', '.join(known)}; got {name} too late"
            )
        if count > 1 and name not in chunked:
            raise InvalidRequest(name, f"takes one tensor, got {count}")
        if count > MAX_CHUNKS:
            raise InvalidRequest(name, f"takes at most {MAX_CHUNKS} chunks, got {count}")
        index, earliest = index + count, known.index(name) + 1
    for name in required:
        if name not in names:
            raise InvalidRequest(name, f"is required, got only {list_ports(names)}")


def _runs(names: Iterable[str]) -> Iterator[tuple[str, int]]:
    return ((name, len(list(run))) for name, run in itertools.groupby(paced(names)))
