"""The list of commands, and how a failure becomes one line and an exit status."""

import contextlib
import importlib
import inspect
import os
import sys
from collections.abc import Container
from typing import Annotated, Any, NoReturn

import typer

from evrun.cli.common.flags import with_flag_groups
from evrun.cli.common.terminal import note
from evrun.errors import Error, WrongFirmware
from evrun.importing import interrupts_held

# Here, so that listing the commands loads none of them. A command's docstring continues its help.
SUMMARIES = {
    "histogram": "Chart an image's 256 gray levels. A colour image is converted to gray first.",
    "preproc": "Resize an image into a picture to look at, or into a model's input.",
    "stream": "Turn cameras, videos and photographs into a model's input, or run a pipeline.",
    "models": "Show what is understood of each model, or what is missing and what to write.",
    "serve": "Run the daemon until SIGINT or SIGTERM.",
    "status": "Show a running daemon's clients, devices, memory and limits.",
    "top": "Watch a running daemon's clients, the busiest first. Press q to leave.",
    "qualify": "Check a daemon's devices byte for byte, and time them.",
    "doctor": "Show what this machine has, which devices would work, and what to run next.",
}

_DO_NOT_RESTART = 69  # deploy/evrun.service knows it
_PIPE_CLOSED = 141  # a shell's status for SIGPIPE


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"evrun {version('evrun')}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
)


def _evrun(version: Annotated[bool, _VERSION] = False) -> None:
    """Runs vision kernels through a daemon that owns the device's memory and queues."""


def load_commands(wanted: Container[str]) -> Any:
    """Returns Click's form of the app. A command that is not wanted is only listed."""
    app = typer.Typer(
        add_completion=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_evrun)
    for name, summary in SUMMARIES.items():
        if name in wanted:
            command = importlib.import_module(f"evrun.cli.{name}").command
            details = inspect.getdoc(command) or ""
            app.command(name, help=f"{summary}\n\n{details}".strip())(with_flag_groups(command))
        else:
            app.command(name, help=summary)(lambda: None)
    # Calling the app itself would let Typer report failures in its own way.
    return typer.main.get_command(app)


def run(commands: Any, words: list[str]) -> None:
    """A failure is one line on stderr and a `SystemExit`."""
    try:
        # --help and --version end by raising `Exit`.
        with contextlib.suppress(typer.Exit), commands.make_context("evrun", words) as context:
            commands.invoke(context)
        if sys.stdout:
            sys.stdout.flush()
    except Error as error:
        _fail(str(error), _DO_NOT_RESTART if isinstance(error, WrongFirmware) else 1)
    except MemoryError:
        _fail("out of memory; use a smaller image")
    except OSError as error:
        _fail_on_os_error(error)
    except SystemExit as stop:
        if isinstance(stop.__context__, BrokenPipeError):  # Rich exits on one while printing --help
            _fail_on_os_error(stop.__context__)
        raise
    except Exception as error:
        # Usage errors have no public base class that all supported versions of Typer share.
        if not hasattr(error, "format_message"):
            raise
        name = getattr(getattr(error, "ctx", None), "command_path", "evrun")
        message = " ".join(error.format_message().split()).rstrip(".")
        _fail(f"{message} (see '{name} --help')", 2)


def _fail_on_os_error(error: OSError) -> NoReturn:
    try:
        sys.stdout.flush()
    except OSError:
        # Otherwise Python tries again as it exits, and reports that as well.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, BrokenPipeError):
        sys.exit(_PIPE_CLOSED)  # the reader, such as `head`, has all that it wants
    _fail(str(error) if error.filename else error.strerror or str(error))


def _fail(message: str, exit_status: int = 1) -> NoReturn:
    with interrupts_held():
        from evrun.media.video.passwords import is_url_like, without_password, without_passwords

    # The message may repeat a camera's URL. Only the arguments show where one with a space ends.
    for word in filter(is_url_like, sys.argv[1:]):
        message = message.replace(word, without_password(word))
    note(without_passwords(message))
    sys.exit(exit_status)
