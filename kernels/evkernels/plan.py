"""The result of admission: a plan of one step for an operation, or of many for a graph."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from evkernels.descriptor import CACHE_LINE
from evkernels.spec import TensorSpec
from evkernels.tiles import round_up
from evkernels.values import Value

GRAPH = "graph"  # the operation that a graph's jobs are counted and logged under


class Target(StrEnum):
    """The processor that a step runs on."""

    EV74 = "ev74"
    A65 = "a65"
    MLA = "mla"


class ModelKey(NamedTuple):
    """Which model a step runs, and what its request took that model to be."""

    name: str
    revision: str
    signature: str  # a digest of its ports and limits


@dataclass(frozen=True, slots=True)
class PortNeed:
    """What the memory of one tensor must offer, and where its address goes."""

    name: str
    size: int
    alignment: int
    slot: int = 0  # for a step's port, the offset of its address in the descriptor
    is_chunk: bool = False  # if so, `slot` is its entry in the table, which `place_chunks` fills


@dataclass(frozen=True, slots=True)
class Step:
    """One run of a kernel. `reads`, `writes` and `when` are indices of its plan's values."""

    operation: str
    opcode: int
    abi_version: int
    target: Target
    descriptor: bytes  # complete, with zero in every address slot
    inputs: tuple[PortNeed, ...]
    outputs: tuple[PortNeed, ...]
    workspace: PortNeed | None
    buffers_slot: int | None  # where the spans of the chunks' buffers start
    facts: Value | None
    extensions: tuple[str, ...]
    worst_seconds: float
    advice_on_time: str
    reads: tuple[int, ...]  # one for each input
    writes: tuple[int, ...]  # one for each output
    when: int | None = None  # the step is skipped if this value is zero
    label: str = ""  # what its errors start with, such as "steps[2]"
    model: ModelKey | None = None  # if it has one, `worst_seconds` is that model's time limit


@dataclass(frozen=True)
class Plan:
    """An admitted request. It owns no storage, so any number of jobs may share it.

    Its values are the tensors that its steps use: the inputs, the outputs, then the intermediates.
    """

    operation: str
    steps: tuple[Step, ...]
    input_specs: tuple[TensorSpec, ...]
    output_specs: tuple[TensorSpec, ...]
    inputs: tuple[PortNeed, ...]
    outputs: tuple[PortNeed, ...]
    intermediates: tuple[TensorSpec, ...] = ()

    @property
    def extensions(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for step in self.steps for name in step.extensions))

    @cached_property
    def port_bytes(self) -> tuple[int, int]:
        """The size of all the inputs, and that of all the outputs."""
        return sum(need.size for need in self.inputs), sum(need.size for need in self.outputs)

    @property
    def intermediate_bytes(self) -> int:
        """No two intermediates share a cache line."""
        return sum(round_up(spec.nbytes, CACHE_LINE) for spec in self.intermediates)

    @property
    def workspace_bytes(self) -> int:
        """The largest workspace, since steps borrow theirs in turn."""
        return max((step.workspace.size for step in self.steps if step.workspace), default=0)
