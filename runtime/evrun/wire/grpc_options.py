"""How a client sets up gRPC. This module does not load it."""

import os

KEEPALIVE_SECONDS = 30

_THIRD_MS = KEEPALIVE_SECONDS * 1000 // 3

CLIENT_OPTIONS: tuple[tuple[str, int | str], ...] = (
    # These end a connection whose daemon is silent. By default, gRPC never would.
    ("grpc.keepalive_time_ms", _THIRD_MS),
    ("grpc.keepalive_timeout_ms", 2 * _THIRD_MS),
    ("grpc.http2.ping_timeout_ms", 2 * _THIRD_MS),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    # Otherwise a new client inherits the backoff of an earlier one that found no daemon.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.max_receive_message_length", 1 << 30),  # an observation is one message
    ("grpc.enable_http_proxy", 0),
)


def quieten_grpc() -> None:
    """Turns off the log that gRPC's C core writes to standard error. Call it before gRPC starts.

    That log repeats a peer's text unescaped, which would break a one-line failure.
    """
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
