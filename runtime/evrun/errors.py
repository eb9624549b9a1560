"""Every error that a caller can get."""

from evkernels.errors import Error, FieldError, InvalidRequest, Unsupported

__all__ = [
    "Cancelled",
    "ClientClosed",
    "DeadlineExceeded",
    "DeviceFault",
    "Error",
    "FieldError",
    "InvalidRequest",
    "ResourceExhausted",
    "Unauthenticated",
    "Unavailable",
    "Unsupported",
    "WrongFirmware",
]


class ResourceExhausted(Error):
    """A limit or quota was reached. The message names it."""


class DeviceFault(Error):
    """The device failed, or an input is the output of a job that did not succeed."""


class DeadlineExceeded(Error, TimeoutError):
    """The wait ended. The job may still finish."""


class Unauthenticated(Error):
    """The daemon got no valid token or certificate."""


class Unavailable(Error):
    """There is no daemon, it is draining, or the session was lost."""


class ClientClosed(Unavailable):
    """Trying again cannot help: the client was closed, or its private daemon has died."""


class WrongFirmware(Unavailable):
    """The EV74 did not answer as our entry does. Asking again and again could do it harm."""


class Cancelled(Error):
    """The completion of a job that was cancelled in time. The SDK's caller has stopped waiting."""
