import contextlib
import socket


@contextlib.contextmanager
def reserved_address():
    """A loopback address where a daemon can listen, and that the kernel gives to nobody else.

    Connections to it are refused while no daemon does.
    """
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{holder.getsockname()[1]}"
