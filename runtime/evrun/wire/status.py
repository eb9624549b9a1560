"""What `GetStatus` reports."""

from dataclasses import dataclass

from evkernels.plan import Target
from evrun.config.rules import SECONDS, count, setting, size

MOST_SESSION_GIB = 3  # one job's buffers must fit in the device's 32-bit address space
_MOST_BUFFERS = 16_000
MAX_CLIENTS = 4096  # in a status, as no longer list can be decoded
MAX_REFUSAL = 200  # characters


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """The most that a daemon gives to its clients. Each attribute is the setting of that name."""

    memory_bytes: int = setting(
        size(1024),
        "All that clients make the daemon hold: buffers, workspaces, plans, queued commands and "
        "unread replies.",
        "1GiB",
        described="1GiB, or less to fit the cgroup",
    )
    session_memory_bytes: int = setting(
        size(MOST_SESSION_GIB),
        "One session's share of that memory.",
        "512MiB",
        described=f"half, up to {MOST_SESSION_GIB}GiB",
    )
    session_jobs: int = setting(count(4096), "A session's commands in flight.", 256)
    session_buffers: int = setting(count(_MOST_BUFFERS), "Buffers in a session.", 1024)
    session_plans: int = setting(count(65536), "Plans in a session.", 1024)
    sessions: int = setting(count(4096), "Open sessions.", 64)
    execute_message_bytes: int = setting(size(1), "An Execute request, or its outputs.", "64MiB")
    execute_calls: int = setting(count(65536), "Execute calls that run or wait.", 256)
    buffers: int = setting(count(_MOST_BUFFERS), "Buffers in all sessions.", _MOST_BUFFERS)
    watchdog_seconds: float = setting(SECONDS, "The longest that a job may hold the device.", 20)
    graph_steps: int = setting(count(1024), "Steps in a graph.", 64)
    camera_count: int = setting(count(1024), "Cameras in the settings file.", 64)
    publishers: int = setting(count(1024), "Sources that clients send, named or private.", 64)
    watchers: int = setting(count(2048), "Watchers. A watch has one for each camera.", 256)
    picture_pixels: int = setting(
        count(16384**2), "The pixels of a photograph or a frame that a client sends.", 8192**2
    )
    packet_bytes: int = setting(size(1), "A packet or a raw frame that a client sends.", "32MiB")
    model_memory_bytes: int = setting(
        size(1024),
        "The loaded models together, beside memory_bytes; and any one while it runs.",
        "4GiB",
        described="4GiB, or half of the host's or the cgroup's memory",
    )
    model_load_seconds: float = setting(SECONDS, "The longest that a model may take to load.", 120)


@dataclass(frozen=True, slots=True, kw_only=True)
class DeviceStatus:
    """The device that serves one target.

    Attributes:
        target: `"ev74"`, `"a65"` or `"mla"`.
        name: The kind of device, such as `"soft"`, `"cvu"` or `"onnx"`.
        emulated: Whether it stands in for the target's own processor.
        isa: The instruction set that its kernels use.
        workers: The threads that share each job.
        operations: What both its firmware and the daemon can run.
        busy: Whether it holds a job.
        queued_jobs: The jobs that wait for it.
        restarts: How often its firmware has been started again.
        load: The part of the status's window for which it worked, from 0 to 1.
        device_seconds: All the time that clients have been charged for it, even those that left.
    """

    target: Target
    name: str
    emulated: bool
    isa: str
    workers: int
    operations: tuple[str, ...]
    busy: bool
    queued_jobs: int
    restarts: int
    load: float
    device_seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class SessionStatus:
    """What one client's session holds and has used.

    Attributes:
        id: Its name in the daemon's log.
        shared_memory: Whether it shares memory with the daemon.
        buffers: How many buffers it has.
        plans: How many plans it has.
        jobs_in_flight: Its jobs that have been accepted and have not ended.
        memory_bytes: What counts against the limit `session_memory_bytes`.
        device_seconds: How long its jobs have held a device.
    """

    id: str
    shared_memory: bool
    buffers: int
    plans: int
    jobs_in_flight: int
    memory_bytes: int
    device_seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientStatus:
    """How one session, or one caller of `Execute`, is faring and what it uses.

    Its rates, percentiles and shares cover the status's window. A percentile is within 6% of the
    true one, or zero if there was no job. Escape `name` and `last_refusal` before you show them.

    Attributes:
        id: Its name in the daemon's log. A session has the same one in `Status.sessions`.
        name: What it calls itself.
        peer: Its process, or its address.
        priority: `"normal"` or `"background"`.
        jobs_per_second: Its jobs that succeeded.
        bytes_per_second: Their inputs and outputs, whether shared or sent.
        queue_p50_seconds: The median wait for a device, of its jobs that ended in any way.
        queue_p99_seconds: The 99th percentile of that wait.
        kernel_p50_seconds: The median of the firmware's time, for its jobs that succeeded.
        kernel_p99_seconds: The 99th percentile of that time.
        device_share: Its seconds on the devices, for each second of the window.
        loop_share: The same for the daemon's event loop, which reads and checks all requests.
        device_seconds: All the device time that it has been charged for.
        jobs_in_flight: Its jobs that have been accepted and have not ended.
        waiting_seconds: The oldest of those has been in flight for at least this long.
        claimed_bytes: What counts against the limit `memory_bytes`. It includes the room that is
            reserved for its next job, and leaves out a small allowance of plans and commands.
        buffer_bytes: The memory of its buffers and staging.
        job_bytes: That of its jobs' workspaces and scratch.
        plan_bytes: That of its plans.
        command_bytes: That of its queued commands and unread replies.
        refusals: How many of its commands or calls the daemon has refused.
        recent_refusals: How many of those were in the window.
        last_refusal: The first 200 characters of the reason for the last one.
    """

    id: str
    name: str
    peer: str
    priority: str
    jobs_per_second: float
    bytes_per_second: float
    queue_p50_seconds: float
    queue_p99_seconds: float
    kernel_p50_seconds: float
    kernel_p99_seconds: float
    device_share: float
    loop_share: float
    device_seconds: float
    jobs_in_flight: int
    waiting_seconds: float
    claimed_bytes: int
    buffer_bytes: int
    job_bytes: int
    plan_bytes: int
    command_bytes: int
    refusals: int
    recent_refusals: int
    last_refusal: str


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolStatus:
    """The blocks of one size that the daemon keeps for reuse.

    Attributes:
        block_bytes: The size of each.
        idle_blocks: How many are waiting to be reused.
        hits: The allocations that found an idle block.
        misses: The allocations that did not.
    """

    block_bytes: int
    idle_blocks: int
    hits: int
    misses: int


@dataclass(frozen=True, slots=True, kw_only=True)
class CameraStatus:
    """One of the daemon's cameras. It never holds a location.

    Its figures are up to a second old. Its counts start again whenever its decoding does.

    Attributes:
        name: What `watch` calls it.
        kind: `configured` in the daemon's settings, `published` by a client, or `private` to the
            watch that sends it.
        state: `idle` while nobody watches it, and otherwise as in `SourceStats`.
        error: Why the state is `retrying` or `failed`. It may be a client's text.
        watchers: How many watch it.
        width: Of its last frame, or 0 before the first.
        height: The same.
        fps: Frames decoded a second, as in `SourceStats`.
        age_seconds: The age of its last frame, once that was decoded.
        done: Frames that were decoded.
        dropped: Frames that its publisher or its decoder left out to keep up.
        failed: Frames that could not be decoded.
        reconnects: How often frames came again after a stall or a lost connection.
        decode_seconds: The time in decoding, for each recent frame.
    """

    name: str
    kind: str
    state: str
    error: str
    watchers: int
    width: int
    height: int
    fps: float
    age_seconds: float
    done: int
    dropped: int
    failed: int
    reconnects: int
    decode_seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class StageStatus:
    """One stage of a watcher's pipeline.

    Attributes:
        name: Its name in the pipeline.
        seconds: The time from its start to its result, for each recent frame.
    """

    name: str
    seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class WatcherStatus:
    """How one camera of one watch is faring. Its figures are up to a second old.

    Attributes:
        client: The `id` of its entry in `Status.clients`, which the watch's cameras share.
        name: What that client calls itself. Escape it before you show it.
        camera: The camera's name.
        pipeline: The pipeline's name in the daemon's settings, or empty for the client's own.
        fps: Results a second, as in `SourceStats`.
        age_seconds: The age of its last frame, when the result left.
        done: Frames whose results have left.
        dropped: Frames that made way for newer ones.
        failed: Frames that could not be decoded, or for which a stage failed.
        stages: The time in each stage.
    """

    client: str
    name: str
    camera: str
    pipeline: str
    fps: float
    age_seconds: float
    done: int
    dropped: int
    failed: int
    stages: tuple[StageStatus, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelStatus:
    """A model that is loaded.

    Attributes:
        name: What the stages call it.
        memory_bytes: What counts against the limit `model_memory_bytes`.
        busy: Whether it is running a job.
        queued_jobs: The jobs that wait for it.
        device_seconds: How long it has run, since the daemon started.
    """

    name: str
    memory_bytes: int
    busy: bool
    queued_jobs: int
    device_seconds: float


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    """A daemon's devices, limits, clients and use of memory at one moment.

    `allocated_bytes`, `staging_bytes` and `pooled_bytes` add up to all its device memory.

    Attributes:
        version: The daemon's release of evrun.
        devices: One for each target. Only a daemon that can run models has `mla`.
        limits: The limits in force.
        leased_bytes: The part of allocated memory and staging that accepted work still needs.
        allocated_bytes: The memory in buffers that are owned or in use, apart from staging.
        pooled_bytes: The idle memory that is kept for reuse.
        jobs_in_flight: The jobs that have been accepted and have not ended.
        staging_bytes: The memory through which clients on the daemon's host pass their arrays.
        quarantined_bytes: The memory that jobs still hold on a device that could not be stopped.
        sessions: One for each open session.
        pools: One for each size of pooled block.
        clients: One for each session and each caller of `Execute`, the oldest first, up to 4096.
        claimed_bytes: What counts against the limit `memory_bytes`.
        window_seconds: How far back the recent figures look, which is 4 to 6 s after the start.
        loop_lag_seconds: The longest that the event loop kept work waiting in that window.
        loop_load: The part of that window for which the event loop used a CPU, from 0 to 1.
        cameras: One for each camera, whether configured, published or private.
        watchers: One for each camera of each watch.
        models: One for each model that is loaded.
    """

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
    clients: tuple[ClientStatus, ...]
    claimed_bytes: int
    window_seconds: float
    loop_lag_seconds: float
    loop_load: float
    cameras: tuple[CameraStatus, ...]
    watchers: tuple[WatcherStatus, ...]
    models: tuple[ModelStatus, ...]

    @property
    def capabilities(self) -> dict[str, tuple[str, ...]]:
        """The operations that each target runs."""
        return {str(device.target): device.operations for device in self.devices}
