"""Asks a daemon for its status again and again, and shows each answer."""

import asyncio
import contextlib
import os
import signal
import sys
import time
from collections.abc import AsyncGenerator, Callable, Iterator

from rich.live import Live
from rich.text import Text

from evrun.cli.common.connection import StatusFlags
from evrun.cli.common.overview import overview, print_overview
from evrun.cli.common.terminal import note, plain_console, print_line, print_status_json, printable
from evrun.errors import Error
from evrun.wire.status import Status

_Reading = tuple[str, Status] | Error  # with the daemon's address
_Readings = AsyncGenerator[_Reading, None]


def has_screen() -> bool:
    console = plain_console()
    return console.is_terminal and not console.is_dumb_terminal and sys.stdout.isatty()


async def readings(daemon: StatusFlags, interval: float) -> _Readings:
    """Raises only if the first fails. Later, it keeps looking for a daemon that has gone."""
    has_answered = False
    while True:
        try:
            async with contextlib.aclosing(daemon.statuses()) as statuses:
                async for reading in statuses:
                    has_answered = True
                    yield reading
                    await asyncio.sleep(interval)
        except Error as error:
            if not has_answered:
                raise
            yield error
        await asyncio.sleep(interval)


async def print_each(readings: _Readings, as_json: bool) -> None:
    async with contextlib.aclosing(readings):
        async for reading in readings:
            if isinstance(reading, Error):
                note(str(reading))
            elif as_json:
                print_status_json(*reading)
            else:
                print_line(time.strftime("%Y-%m-%d %H:%M:%S"))
                print_overview(*reading)
                print_line("")


async def show(readings: _Readings) -> None:
    """Fills the terminal, until q is pressed."""
    async with contextlib.aclosing(readings):
        screen = _Screen(await anext(readings))  # first, so that a failure is an ordinary line
        following = asyncio.create_task(screen.follow(readings))
        try:
            with screen.live, _keys_and_signals(following.cancel, screen.draw):
                screen.draw()
                await asyncio.wait([following])
        finally:
            following.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await following


class _Screen:
    def __init__(self, first: _Reading) -> None:
        self._console = plain_console()
        self.live = Live(console=self._console, screen=True, auto_refresh=False)
        self._reading, self._read_at = first, time.strftime("%H:%M:%S")

    async def follow(self, readings: _Readings) -> None:
        async for self._reading in readings:
            self._read_at = time.strftime("%H:%M:%S")
            self.draw()

    def draw(self) -> None:
        width, height = self._console.size
        if isinstance(self._reading, Error):
            lost = Text("Waiting for the daemon to return", "bold yellow")
            lines = [lost, *Text(printable(str(self._reading))).wrap(self._console, width)]
        else:
            lines = overview(*self._reading, width, height)
        corner = f"  {self._read_at}  q quits"
        lines[0].truncate(max(0, width - len(corner)), pad=True)
        lines[0] = Text.assemble(lines[0], (corner, "dim"))
        page = Text("\n", no_wrap=True, overflow="crop").join(lines)
        self.live.update(page, refresh=True)


@contextlib.contextmanager
def _keys_and_signals(leave: Callable[[], object], draw: Callable[[], None]) -> Iterator[None]:
    if sys.platform == "win32":  # only Ctrl-C works there
        yield
        return
    import termios
    import tty

    def read_keys() -> None:
        keys = b""
        with contextlib.suppress(OSError):  # the terminal has closed
            keys = os.read(0, 64)
        if not keys or b"q" in keys.lower():
            leave()

    def resume() -> None:
        """The shell resets the terminal's modes while Ctrl-Z has us stopped."""
        if os.isatty(0):
            tty.setcbreak(0, termios.TCSANOW)
        draw()

    loop = asyncio.get_running_loop()
    with contextlib.ExitStack() as undo:
        if os.isatty(0):
            modes = termios.tcgetattr(0)
            undo.enter_context(contextlib.suppress(termios.error))
            undo.callback(termios.tcsetattr, 0, termios.TCSAFLUSH, modes)
            tty.setcbreak(0, termios.TCSANOW)
            loop.add_reader(0, read_keys)
            undo.callback(loop.remove_reader, 0)
        handlers = {signal.SIGTERM: leave, signal.SIGWINCH: draw, signal.SIGCONT: resume}
        for number, handler in handlers.items():
            loop.add_signal_handler(number, handler)
            undo.callback(loop.remove_signal_handler, number)
        yield
