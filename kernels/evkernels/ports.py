"""Which port each of a request's inputs belongs to."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Self

from evkernels.errors import InvalidRequest, shown
from evkernels.spec import TensorSpec

MAX_CHUNKS = 4096  # in one port
MAX_INPUTS = 2 * MAX_CHUNKS + 64  # values, a mask, and one for each relocation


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


def list_ports(names: Iterable[str]) -> str:
    """For a message: one name for each tensor becomes `values in 3 chunks, mask`."""
    return ", ".join(
        name if count == 1 else f"{name} in {count} chunks" for name, count in _runs(names)
    )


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


def _runs(names: Iterable[str]) -> list[tuple[str, int]]:
    return [(name, len(list(run))) for name, run in itertools.groupby(names)]
