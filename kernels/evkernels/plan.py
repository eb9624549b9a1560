"""The result of admission."""

from dataclasses import dataclass
from enum import StrEnum

from evkernels.spec import TensorSpec
from evkernels.values import Value


class Target(StrEnum):
    EV74 = "ev74"
    A65 = "a65"


@dataclass(frozen=True, slots=True)
class PortNeed:
    """What one buffer of a job must offer, and where its address goes."""

    name: str
    size: int
    alignment: int
    slot: int  # the offset of its address in the descriptor
    is_chunk: bool = False  # if so, `slot` is its entry in the table, which `place_chunks` fills


@dataclass(frozen=True, slots=True)
class Plan:
    """An admitted request. It owns no storage, so any number of jobs may share it."""

    operation: str
    opcode: int
    abi_version: int
    target: Target
    descriptor: bytes  # complete, with zero in every address slot
    input_specs: tuple[TensorSpec, ...]
    output_specs: tuple[TensorSpec, ...]
    inputs: tuple[PortNeed, ...]
    outputs: tuple[PortNeed, ...]
    workspace: PortNeed | None
    facts: Value | None
    extensions: tuple[str, ...]
    worst_seconds: float
    advice_on_time: str
    buffers_slot: int | None = None  # where the spans of the chunks' buffers start
