"""What a case is made of."""

from dataclasses import dataclass

from evkernels.contract import Operation
from evkernels.ops import contract_of
from evkernels.plan import Target
from evkernels.spec import TensorSpec
from evrun.qualify.patterns import Pattern, noise


@dataclass(frozen=True, slots=True)
class Step:
    """One job."""

    op: Operation
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    pattern: Pattern = noise

    def input_bytes(self) -> list[bytes]:
        """Each input's whole span, so the gaps of a pitched plane are filled too."""
        return [
            self.pattern(f"input {index} of {spec.nbytes} bytes", spec.nbytes)
            for index, spec in enumerate(self.inputs)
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
