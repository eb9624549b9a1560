"""Reaches the daemon that a command uses."""

from evrun.errors import InvalidRequest, Unavailable
from evrun.sync import Client, connect, local


def open_client(address: str | None) -> Client:
    """Without an address, the daemon is a private one."""
    if address is None:
        return local()
    try:
        return connect(address)
    except InvalidRequest as error:
        raise InvalidRequest("--connect", error.reason) from None
    except Unavailable as error:
        raise Unavailable(f"{error}; check --connect, or start one with 'evrun serve'") from None
