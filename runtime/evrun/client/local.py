"""Starts a private daemon, and loads the rest of the SDK while that daemon loads its own code."""

import functools
import os
from typing import TYPE_CHECKING

from evrun.client.connection.private_daemon import starting_daemon
from evrun.client.opening import Connecting, require_not_forked
from evrun.importing import interrupts_held

if TYPE_CHECKING:
    from evrun.client.client import Client


def local(*, models: str | os.PathLike[str] | None = None) -> Connecting:
    """Starts a private daemon, which ends with its client or with this process.

    Args:
        models: The folder of the models that it may run. By default, `EVRUN_MODELS` or none.

    Returns:
        An object that gives a [`Client`][evrun.Client], as from [`connect`][evrun.connect].

    Raises:
        InvalidRequest: `models` is not a folder.
        Unavailable: The daemon could not start. It needs Linux, and an install with the firmware.
    """
    return Connecting(functools.partial(_open, models))


async def _open(models: str | os.PathLike[str] | None) -> "Client":
    require_not_forked()
    with starting_daemon(models) as daemon, interrupts_held():
        from evrun.client.connecting import open_private
    return await open_private(daemon)
