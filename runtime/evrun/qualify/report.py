"""What a run found. The JSON is these dataclasses, field for field."""

from dataclasses import dataclass
from enum import StrEnum

from evrun.wire.status import DeviceStatus, Limits


class Mode(StrEnum):
    BOTH = "both"
    CORRECTNESS = "correctness"
    LATENCY = "latency"


class Outcome(StrEnum):
    PASSED = "passed"
    DIFFERENT = "different"
    REFUSED = "refused"
    WRONG = "wrong"
    FAULT = "fault"
    ERROR = "error"
    NOT_RUN = "not_run"


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOTHING_CHECKED = "nothing_checked"


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    mode: Mode
    filters: tuple[str, ...]
    samples: int
    warmups: int = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseStorage:
    input_bytes: int
    output_bytes: int
    workspace_bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Latency:
    median_seconds: float
    median_queue_seconds: float
    median_kernel_seconds: float
    client_cpu_seconds_per_job: float
    samples_seconds: tuple[float, ...]  # these three are in the order taken
    queue_seconds: tuple[float, ...]
    kernel_seconds: tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Difference:
    job: int
    output: str
    elements: int  # that differ
    of: int
    largest: float | None  # None if one of them is not finite


@dataclass(frozen=True, slots=True, kw_only=True)
class CaseResult:
    name: str
    target: str
    outcome: Outcome
    problem: str | None = None
    storage: CaseStorage | None = None
    latency: Latency | None = None
    differences: tuple[Difference, ...] = ()
    soft_latency: Latency | None = None


@dataclass(frozen=True, slots=True)
class Unchecked:
    operation: str
    target: str
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientIdentity:
    version: str
    python: str
    platform: str
    libraries: dict[str, str]
    suite_sha256: str


@dataclass(frozen=True, slots=True, kw_only=True)
class DaemonIdentity:
    address: str
    version: str
    shared_memory: bool
    other_sessions: int
    limits: Limits


@dataclass(frozen=True, slots=True, kw_only=True)
class Qualification:
    verdict: Verdict
    emulated: bool  # whether any case ran on an emulated device
    started: str
    seconds: float
    options: Options
    client: ClientIdentity
    daemon: DaemonIdentity
    devices: tuple[DeviceStatus, ...]
    unchecked: tuple[Unchecked, ...]
    cases: tuple[CaseResult, ...]
