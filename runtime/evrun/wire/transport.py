"""The addresses and gRPC options that both ends agree on."""

DEFAULT_ADDRESS = "127.0.0.1:50074"

# gRPC's keepalive is off by default, so a peer that is unplugged would never be noticed.
_KEEPALIVE = (
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
)

CLIENT_OPTIONS = (
    *_KEEPALIVE,
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 2_000),
    # Otherwise a new client inherits the backoff of an earlier one that found no daemon.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_retries", 0),
    ("grpc.enable_http_proxy", 0),
)

SERVER_OPTIONS = (
    *_KEEPALIVE,
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    # Otherwise a second daemon would silently share the port.
    ("grpc.so_reuseport", 0),
)
