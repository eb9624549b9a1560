"""What `GetStatus` reports."""

from dataclasses import dataclass

from evkernels.plan import Target

_MIB = 1 << 20


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    memory_bytes: int = 1024 * _MIB
    session_memory_bytes: int = 512 * _MIB
    session_jobs: int = 256
    session_buffers: int = 1024
    session_plans: int = 1024
    sessions: int = 64
    execute_message_bytes: int = 64 * _MIB
    execute_calls: int = 256
    buffers: int = 16_000
    watchdog_seconds: float = 20
    graph_steps: int = 64


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceStatus:
    target: Target
    name: str
    emulated: bool
    isa: str
    workers: int
    operations: tuple[str, ...]
    busy: bool
    queued_jobs: int
    restarts: int


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionStatus:
    id: str
    shared_memory: bool
    buffers: int
    plans: int
    jobs_in_flight: int
    memory_bytes: int
    device_seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolStatus:
    block_bytes: int
    idle_blocks: int
    hits: int
    misses: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    """A daemon's devices, limits, sessions and use of memory at one moment."""

    version: str
    devices: tuple[DeviceStatus, ...]
    limits: Limits
    leased_bytes: int
    allocated_bytes: int
    pooled_bytes: int
    jobs_in_flight: int
    staging_bytes: int
    quarantined_bytes: int
    sessions: tuple[SessionStatus, ...]
    pools: tuple[PoolStatus, ...]

    @property
    def capabilities(self) -> dict[str, tuple[str, ...]]:
        """The operations that each target runs."""
        return {str(device.target): device.operations for device in self.devices}
