"""The addresses and gRPC options that both ends agree on."""

import ipaddress
import re

from evkernels.errors import InvalidRequest, shown

KEEPALIVE_SECONDS = 30
MAX_SOCKET_PATH = 107

# Without its brackets, gRPC would read an IPv6 host and its port as one other host.
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[\w:.%-]+\]):([0-9]{1,5})", re.ASCII)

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


def server_options(keepalive_seconds: float, largest_message: int) -> Options:
    return (
        *_keepalive(keepalive_seconds),
        ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
        # Otherwise a second daemon would silently share the port.
        ("grpc.so_reuseport", 0),
        ("grpc.max_receive_message_length", largest_message),
    )


def socket_path(address: str) -> str | None:
    if not address.startswith("unix:"):
        return None
    return address.removeprefix("unix://").removeprefix("unix:")


def host_and_port(address: str, flag: str = "--listen") -> tuple[str, int]:
    match = _HOST_AND_PORT.fullmatch(address)
    if not match or int(match[2]) > 65535:
        forms = "unix:PATH or HOST:PORT" if flag == "--listen" else "HOST:PORT"
        raise InvalidRequest(flag, f"must be {forms}, got {shown(address)}")
    return match[1].strip("[]"), int(match[2])


def is_loopback(host: str) -> bool:
    try:
        parsed = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host == "localhost"
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def is_this_host(address: str) -> bool:
    return address.startswith("unix:") or is_loopback(address.rpartition(":")[0])
