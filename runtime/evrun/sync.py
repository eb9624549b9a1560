"""The SDK's blocking twin, for scripts and notebooks: the same methods, without `await`."""

import os as _os
import typing as _typing

from evrun import importing as _importing
from evrun.client import opening as _opening
from evrun.client.connection import private_daemon as _private_daemon

__all__ = ["Buffer", "Client", "DeviceTensor", "Job", "Observations", "Plan", "connect", "local"]


def local(*, models: str | _os.PathLike[str] | None = None) -> "Client":
    """Starts a private daemon, as [`evrun.local`][] does, and returns its client."""
    _opening.require_not_forked()
    with _private_daemon.starting_daemon(models) as daemon:
        with _importing.interrupts_held():  # the SDK loads while the daemon does
            from evrun.client.blocking import open_private
        return open_private(daemon)


if _typing.TYPE_CHECKING:
    from evrun.client.blocking import Buffer, Client, DeviceTensor, Job, Observations, Plan, connect
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'evrun.sync' has no attribute {name!r}")
        with _importing.interrupts_held():
            from evrun.client import blocking
        globals()[name] = value = getattr(blocking, name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
