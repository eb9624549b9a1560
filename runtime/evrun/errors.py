"""Every error that a caller can get."""

from evkernels.errors import Error as Error
from evkernels.errors import FieldError as FieldError
from evkernels.errors import InvalidRequest as InvalidRequest
from evkernels.errors import Unsupported as Unsupported


class BeyondDevice(Unsupported):
    """The neat device has the operation, but not with these parameters or tensors. soft has."""


class ResourceExhausted(Error):
    """One of the daemon's limits was reached, or the host ran short. The message says which."""


class DeviceFault(Error):
    """The device failed, or the bytes asked for are the output of a job that did not succeed.

    Such bytes can be used again once they have been overwritten.
    """


class DeadlineExceeded(Error, TimeoutError):
    """The `timeout` of a job passed. If the job had reached the device, it may still finish."""


class Unauthenticated(Error):
    """The daemon got no valid token or certificate."""


class Unavailable(Error):
    """There is no daemon, it is shutting down, the session was lost, or the client is closed.

    After a loss, the client's next call opens another session. Make its plans and buffers again.
    """


class ClientClosed(Unavailable):
    """Trying again cannot help: the client was closed, or its private daemon has died."""


class SessionLost(Unavailable):
    """The daemon had accepted the session, which then broke. The next call opens another."""


class WrongFirmware(Unavailable):
    """The EV74 does not run evrun's firmware. Starting the daemon again and again could harm it."""


class Cancelled(Error):
    """A job was cancelled before it ran. The SDK never raises it, as nobody waits for that job."""
