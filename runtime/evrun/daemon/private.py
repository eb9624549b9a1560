"""A daemon that belongs to the program that started it."""

import asyncio
import contextlib
import dataclasses
import socket
import tempfile
from collections.abc import Callable

from evrun.daemon.server import serving, stop_on_signals
from evrun.daemon.settings import Settings
from evrun.errors import Error

_MAX_TEMP_FOLDER = 60  # a socket's whole path must fit in 107 bytes


async def serve_owner(load_settings: Callable[[], Settings], owner_fd: int) -> None:
    """Tells the owner its address, or why it has none, and exits when the owner's socket closes."""
    stop = stop_on_signals()
    loop = asyncio.get_running_loop()
    with socket.socket(fileno=owner_fd) as owner, _private_folder() as folder:

        def tell(line: str) -> None:
            with contextlib.suppress(OSError):  # it has gone already
                owner.sendall(line.encode() + b"\n")

        try:
            settings = dataclasses.replace(load_settings(), listen=(f"unix:{folder}/evrun.sock",))
            async with serving(settings) as (address,):
                tell(address)
                loop.add_reader(owner, stop.set)
                await stop.wait()
                loop.remove_reader(owner)
        except Error as error:
            tell(str(error))


def _private_folder() -> tempfile.TemporaryDirectory[str]:
    parent = tempfile.gettempdir()
    fits = len(parent.encode()) <= _MAX_TEMP_FOLDER
    return tempfile.TemporaryDirectory(prefix="evrun-", dir=parent if fits else "/tmp")
