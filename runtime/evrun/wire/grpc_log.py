"""gRPC's own log, which its C core writes straight to standard error."""

import os


def quieten_grpc() -> None:
    """It has lines for failed handshakes, some with a client's text unescaped, which would break a
    JSON log or a one-line failure. Call this before the first channel or server."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
