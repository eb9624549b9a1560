"""How a daemon is set up, and the table of everything that an operator can set."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from evkernels.descriptor import ISA_NAMES, MAX_WORKERS
from evrun.daemon import setting_kinds as kinds
from evrun.wire.status import Limits
from evrun.wire.transport import KEEPALIVE_SECONDS

_GIB = 1 << 30
MOST_SESSION_BYTES = 3 * _GIB  # one job's buffers must fit in the device's 32-bit address space


def _one_worker_a_core() -> int:
    return min(MAX_WORKERS, len(os.sched_getaffinity(0)))


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    listen: tuple[str, ...] = ()
    metrics: str | None = None
    insecure: bool = False
    token: str | None = field(default=None, repr=False)
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    workers: int = field(default_factory=_one_worker_a_core)
    isa: str | None = None
    ev74: str | None = None
    cvu_graph_id: int | None = None
    cvu_allow_reset: bool = False
    cvu_timeout_seconds: float = 5
    log_level: str = "info"
    keepalive_seconds: float = KEEPALIVE_SECONDS
    drain_seconds: float = 30
    limits: Limits = field(default_factory=Limits)


class Setting(NamedTuple):
    kind: kinds.Kind
    help: str


# These say where a daemon is and who may use it, so a private one ignores them.
REACH = {
    "listen": Setting(
        kinds.ADDRESSES,
        "unix:PATH or HOST:PORT. May be repeated. Default: auto, a socket for this user alone.",
    ),
    "metrics": Setting(kinds.ADDRESS, "Serve Prometheus figures at HOST:PORT."),
    "token_file": Setting(kinds.FILE, "Require this bearer token. Or set EVRUN_TOKEN."),
    "tls_cert": Setting(kinds.FILE, "Serve TLS on TCP, with this PEM certificate chain."),
    "tls_key": Setting(kinds.FILE, "The certificate's key."),
    "tls_client_ca": Setting(kinds.FILE, "Require client certificates from this authority."),
    "insecure": Setting(kinds.SWITCH, "Allow an unprotected address that other hosts can reach."),
}

OPERATION = {
    "workers": Setting(
        kinds.count(MAX_WORKERS), "Threads that share one job. Default: one a core, up to 4."
    ),
    "isa": Setting(
        kinds.choice(*ISA_NAMES),
        f"The kernels' tier: {', '.join(ISA_NAMES)}. Default: the CPU's best.",
    ),
    "ev74": Setting(
        kinds.choice("soft", "cvu"),
        "soft emulates the EV74; cvu uses a board's. Default: soft, unless /dev/cvu exists.",
    ),
    "cvu_graph_id": Setting(
        kinds.count(255, least=0), "Where the platform's firmware links evrun's entry."
    ),
    "cvu_allow_reset": Setting(kinds.SWITCH, "Reset a hung EV74, ending its other users' jobs."),
    "cvu_timeout_seconds": Setting(kinds.SECONDS, "When the board's driver gives up on a job."),
    "log_level": Setting(
        kinds.choice("debug", "info", "warning", "error"), "debug, info, warning or error."
    ),
    "keepalive_seconds": Setting(kinds.SECONDS, "Drop a client that is silent for this long."),
    "drain_seconds": Setting(kinds.SECONDS, "How long accepted jobs get after SIGTERM."),
}

LIMITS = {
    "memory_bytes": Setting(kinds.size(1024 * _GIB), "All device memory."),
    "session_memory_bytes": Setting(
        kinds.size(MOST_SESSION_BYTES),
        f"A session's share of it. Default: half, up to {MOST_SESSION_BYTES // _GIB}GiB.",
    ),
    "session_jobs": Setting(kinds.count(4096), "A session's commands in flight."),
    "session_buffers": Setting(kinds.count(Limits().buffers), "Buffers in a session."),
    "session_plans": Setting(kinds.count(65536), "Plans in a session."),
    "sessions": Setting(kinds.count(4096), "Open sessions."),
    "buffers": Setting(kinds.count(Limits().buffers), "Buffers in all sessions."),
    "execute_message_bytes": Setting(kinds.size(_GIB), "An Execute request, or its outputs."),
    "execute_calls": Setting(kinds.count(65536), "Execute calls that run or wait."),
    "watchdog_seconds": Setting(kinds.SECONDS, "The longest that a job may hold the device."),
    "graph_steps": Setting(kinds.count(1024), "Steps in a graph."),
}

SETTINGS = REACH | OPERATION | LIMITS
