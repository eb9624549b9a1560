"""Starts a private daemon, and loads the rest of the SDK while that daemon loads its own code."""

from typing import TYPE_CHECKING

from evrun.client.connection.private_daemon import starting_daemon
from evrun.client.opening import Connecting, require_not_forked
from evrun.importing import interrupts_held

if TYPE_CHECKING:
    from evrun.client.client import Client


def local() -> Connecting:
    """Starts a private daemon, which ends with its client or with this process.

    Returns:
        An object that gives a [`Client`][evrun.Client], as from [`connect`][evrun.connect].

    Raises:
        Unavailable: The daemon could not start. It needs Linux, and an install with the firmware.
    """
    return Connecting(_open)


async def _open() -> "Client":
    require_not_forked()
    with starting_daemon() as daemon, interrupts_held():
        from evrun.client.connecting import open_private
    return await open_private(daemon)
