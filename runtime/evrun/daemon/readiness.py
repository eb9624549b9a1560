"""Tells a service manager such as systemd when the daemon serves, and when it stops."""

import os
import socket

import structlog

from evrun.wire.side_socket import socket_address

_SEND_SECONDS = 1

_log = structlog.get_logger()


class ServiceManager:
    def __init__(self) -> None:
        # Removed, so that no child can speak for the daemon.
        self._path = os.environ.pop("NOTIFY_SOCKET", "")

    def notify(self, state: str) -> None:
        """A manager that cannot be reached is no reason to stop serving, or to skip the drain."""
        if not self._path:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.settimeout(_SEND_SECONDS)
                sender.sendto(state.encode(), socket_address(self._path))
        except OSError as error:
            _log.warning("service manager not notified", socket=self._path, reason=str(error))
