"""What each operation supplies, so that everything else can treat operations alike."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from evkernels.chunks import Columns
from evkernels.descriptor import Span
from evkernels.plan import ModelKey, Target
from evkernels.ports import Inputs
from evkernels.regions import Regions
from evkernels.spec import TensorSpec
from evkernels.values import Value

Specs = Sequence[TensorSpec]


class Operation(Value):
    """The parameters of one kernel."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Encoding:
    """A descriptor without its header, and the spans inside it that belong to each port."""

    descriptor: ctypes.LittleEndianStructure
    inputs: Sequence[Span]  # of those that were given, and are not chunked
    outputs: Sequence[Span]
    worst_seconds: float  # for any data, on one slow core with no SIMD
    output_alignment: int = 1  # where the operation asks for more than the layout does
    workspace: Span | None = None  # with its size filled in
    facts: Value | None = None
    extensions: tuple[str, ...] = ()
    columns: Columns | None = None  # inside the descriptor, if it has chunked ports
    advice_on_time: str = "split it into smaller jobs"  # if `worst_seconds` is too long
    model: ModelKey | None = None


OperationT = TypeVar("OperationT", bound=Operation)


class Contract(ABC, Generic[OperationT]):
    """One operation's rules: its ports, what it refuses, and how its descriptor is filled."""

    name: ClassVar[str]
    opcode: ClassVar[int]
    abi_version: ClassVar[int]
    targets: ClassVar[tuple[Target, ...]]  # the first is the default
    inputs: ClassVar[tuple[str, ...]]  # the required input ports
    outputs: ClassVar[tuple[str, ...]]
    optional_ports: ClassVar[tuple[str, ...]] = ()  # inputs that follow the required ones
    chunked_ports: ClassVar[tuple[str, ...]] = ()  # inputs that may be a list of tensors
    is_variadic: ClassVar[bool] = False  # its one input port takes any number of whole tensors
    facts: ClassVar[type[Value] | None] = None
    parameters: type[OperationT]

    def input_ports(self, op: OperationT) -> tuple[str, ...]:
        """Override this, or `output_ports`, where the parameters decide which ports there are."""
        return self.inputs

    def output_ports(self, op: OperationT) -> tuple[str, ...]:
        return self.outputs

    def advice_on_inputs(self, op: OperationT) -> str:
        """Ends the refusal of a request with the wrong number of inputs."""
        return ""

    def regions_read(self, op: OperationT, inputs: Specs, outputs: Specs) -> Sequence[Regions]:
        """For each input of an admitted request. Override this if a job may read little of one."""
        return [None] * len(inputs)

    @abstractmethod
    def infer_outputs(self, op: OperationT, inputs: Inputs) -> Specs:
        """The outputs of a request that gives none, or a refusal that asks for them."""

    @abstractmethod
    def encode(self, op: OperationT, inputs: Inputs, outputs: Specs) -> Encoding:
        """Admits the request. Its ports and their numbers of tensors are already right."""
