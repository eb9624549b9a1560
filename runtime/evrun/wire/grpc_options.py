"""How a client sets up gRPC. This module does not load it."""

import os

KEEPALIVE_SECONDS = 30

Options = tuple[tuple[str, int | str], ...]


def _keepalive(seconds: float) -> Options:
    """Ends a connection whose peer is silent for that long. By default, gRPC never would."""
    third = max(1, round(seconds * 1000 / 3))
    return (
        ("grpc.keepalive_time_ms", third),
        ("grpc.keepalive_timeout_ms", 2 * third),
        ("grpc.http2.ping_timeout_ms", 2 * third),
        ("grpc.http2.max_pings_without_data", 0),
    )


CLIENT_OPTIONS: Options = (
    *_keepalive(KEEPALIVE_SECONDS),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    # Otherwise a new client inherits the backoff of an earlier one that found no daemon.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
)


def quieten_grpc() -> None:
    """Turns off the log that gRPC's C core writes to standard error. Call it before gRPC starts.

    That log repeats a client's text unescaped, which would break a JSON log or a one-line failure.
    """
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
