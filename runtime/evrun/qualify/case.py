"""What a case is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from evkernels.contract import Operation
from evkernels.ops import contract_of
from evkernels.plan import Target
from evkernels.spec import TensorSpec
from evrun.qualify.patterns import Pattern, noise

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Step:
    """One job."""

    op: Operation
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    pattern: Pattern | tuple[Pattern, ...] = noise  # for all inputs, or for each
    optional_ports: tuple[str, ...] = ()  # the names of the last inputs

    def by_port(self, inputs: Sequence[T]) -> tuple[Sequence[T], dict[str, T]]:
        """One thing for each input, as the SDK takes them: by position, and by name."""
        required = len(self.inputs) - len(self.optional_ports)
        return inputs[:required], dict(zip(self.optional_ports, inputs[required:], strict=True))

    def input_bytes(self) -> list[bytes]:
        """Each input's whole span, so the gaps of a pitched plane are filled too."""
        patterns = self.pattern
        if not isinstance(patterns, tuple):
            patterns = (patterns,) * len(self.inputs)
        return [
            pattern(f"input {index} of {spec.nbytes} bytes", spec.nbytes)
            for index, (pattern, spec) in enumerate(zip(patterns, self.inputs, strict=True))
        ]


@dataclass(frozen=True, slots=True)
class Case:
    """Jobs of one operation that take turns on the same buffers."""

    label: str  # "group/detail"
    steps: tuple[Step, ...]
    is_timed: bool = False  # only its last step
    input_shift: int = 0  # bytes past a well-aligned address
    output_shift: int = 0

    @property
    def operation(self) -> str:
        return contract_of(self.steps[0].op).name

    @property
    def targets(self) -> tuple[Target, ...]:
        return contract_of(self.steps[0].op).targets

    @property
    def name(self) -> str:
        return f"{self.operation}/{self.label}"


def case(
    label: str, *steps: Step, is_timed: bool = False, input_shift: int = 0, output_shift: int = 0
) -> Case:
    return Case(label, steps, is_timed, input_shift, output_shift)
