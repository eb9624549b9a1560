"""Every operation's sample requests, which the checks and the benchmarks filter by kind.

An operation lists its own in `ops/<name>/cases.py`. Nothing loads those files, and no input is
made, until a tool asks.
"""

import functools
import hashlib
import importlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Flag, auto

from evkernels.admission import Request, admit
from evkernels.contract import Operation
from evkernels.layouts import Contiguous, Strided
from evkernels.ops import FIRMWARE_CONTRACTS, contract_of
from evkernels.spec import TensorSpec


class CaseKind(Flag):
    """What a case is used for. One case may be of several kinds."""

    EXACT = auto()  # `evrun qualify` and the kernel tests check its bytes
    TIMED = auto()  # by `evrun qualify` if it is exact too, and by `make bench` if it has a title
    SEED = auto()  # `make fuzz` starts from its requests, and `make races` runs them
    WORST = auto()  # it is as slow as can be, and `make bench` compares it with its plan's bound


EXACT, TIMED, SEED, WORST = CaseKind

# Makes an input's bytes from a seed and a length, alike on every platform and with any NumPy.
Pattern = Callable[[str, int], bytes]


def noise(seed: str, nbytes: int) -> bytes:
    return hashlib.shake_128(seed.encode()).digest(nbytes)


def noise_of(*levels: int) -> Pattern:
    table = bytes(levels[index % len(levels)] for index in range(256))
    return lambda seed, nbytes: noise(seed, nbytes).translate(table)


def constant(level: int) -> Pattern:
    return lambda _, nbytes: bytes([level]) * nbytes


def exactly(data: bytes) -> Pattern:
    return lambda _, __: data


@dataclass(frozen=True)
class CaseJob:
    """A request, and how to make its inputs."""

    op: Operation
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec] = ()  # none: the operation infers them
    pattern: Pattern | Sequence[Pattern] = noise  # for all inputs, or for each
    ports: Sequence[str] = ()  # of each input, if any is optional or is a chunk

    @property
    def request(self) -> Request:
        inputs, outputs = tuple(self.inputs), tuple(self.outputs)
        return Request(self.op, inputs, outputs, input_ports=tuple(self.ports))

    @functools.cached_property
    def output_specs(self) -> Sequence[TensorSpec]:
        return self.outputs or admit(self.request).output_specs

    def input_bytes(self) -> list[bytes]:
        """Each input's whole span, so the gaps of a pitched plane are filled too."""
        patterns = [self.pattern] * len(self.inputs) if callable(self.pattern) else self.pattern
        return [
            pattern(f"input {index} of {spec.nbytes} bytes", spec.nbytes)
            for index, (pattern, spec) in enumerate(zip(patterns, self.inputs, strict=True))
        ]


class Case:
    """Jobs of one operation. `evrun qualify` runs them in turn on the same buffers."""

    def __init__(
        self,
        label: str,  # "group/detail"
        *jobs: CaseJob,
        kinds: CaseKind = EXACT | SEED,
        title: str = "",  # of its row in `make bench`
        scene: str = "",  # a function in bench/scenes.py, whose inputs replace the patterns'
        input_shift: int = 0,  # bytes past a well-aligned address
        output_shift: int = 0,
    ) -> None:
        self.contract = contract_of(jobs[0].op)
        self.name = f"{self.contract.name}/{label}"
        self.jobs, self.kinds, self.title, self.scene = jobs, kinds, title, scene
        self.input_shift, self.output_shift = input_shift, output_shift

    @property
    def folder(self) -> str:
        """The name of its operation's folder, which the model and the peers also have."""
        return _folder(type(self.jobs[0].op))


def benchmark(title: str, job: CaseJob, scene: str) -> Case:
    """A row of `make bench`. It has no digest, since a scene may differ between platforms."""
    return Case(title, job, kinds=TIMED, title=title, scene=scene)


def column_job(
    op: Operation,
    dtype: str,
    *rows: int,
    mask: Sequence[int] = (),
    strides: Sequence[int] = (0,),
    pattern: Pattern = noise,
) -> CaseJob:
    """`rows` and `mask` are the chunks' lengths. They take turns at `strides`; 0 is packed."""
    chunks = [(count, dtype) for count in rows] + [(count, "uint32") for count in mask]
    inputs = [
        TensorSpec((count,), element, Strided((stride,)) if stride else Contiguous())
        for (count, element), stride in zip(chunks, itertools.cycle(strides))
    ]
    return CaseJob(op, inputs, pattern=pattern, ports=["values"] * len(rows) + ["mask"] * len(mask))


def cases_of(kinds: CaseKind) -> list[Case]:
    """The cases that are of all these kinds, in the order of the registry."""
    folders = dict.fromkeys(_folder(contract.parameters) for contract in FIRMWARE_CONTRACTS)
    return [case for folder in folders for case in _cases_in(folder) if kinds in case.kinds]


@functools.cache
def _cases_in(folder: str) -> tuple[Case, ...]:
    return tuple(importlib.import_module(f"evkernels.ops.{folder}.cases").cases())


def _folder(parameters: type[Operation]) -> str:
    return parameters.__module__.removeprefix("evkernels.ops.").partition(".")[0]
