"""The `evrun` command: its entry point, and how a failure becomes one line and an exit status.

Each command is the function `command` of a module beside this one. Every private daemon imports
them all, so they import Pillow, Rich, `evrun.media` and `evrun.qualify` only inside functions.
"""

import contextlib
import os
import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from evrun.cli import histogram, preproc, qualify, serve, status, stream, top
from evrun.cli.common.flags import with_flag_groups
from evrun.cli.common.terminal import note
from evrun.errors import Error, WrongFirmware

_DO_NOT_RESTART = 69  # deploy/evrun.service knows it
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # a shell's statuses for SIGINT and SIGPIPE

_app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
for _module in (histogram, preproc, stream, serve, status, top, qualify):
    _app.command(_module.__name__.rpartition(".")[2])(with_flag_groups(_module.command))


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"evrun {version('evrun')}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
)


@_app.callback()
def _evrun(version: Annotated[bool, _VERSION] = False) -> None:
    """Runs vision kernels through a daemon that owns the device's memory and queues."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command. A failure is one line on stderr and a `SystemExit`."""
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    # Calling the app itself would let Typer report failures in its own way.
    command = typer.main.get_command(_app)
    try:
        # --help and --version end by raising `Exit`.
        with contextlib.suppress(typer.Exit), command.make_context("evrun", words) as context:
            command.invoke(context)
        if sys.stdout:
            sys.stdout.flush()
    except Error as error:
        _fail(str(error), _DO_NOT_RESTART if isinstance(error, WrongFirmware) else 1)
    except KeyboardInterrupt:
        _fail("interrupted", _INTERRUPTED)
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
    from evrun.media.video.passwords import is_url_like, without_password, without_passwords

    # The message may repeat a camera's URL. Only the arguments show where one with a space ends.
    for word in filter(is_url_like, sys.argv[1:]):
        message = message.replace(word, without_password(word))
    note(without_passwords(message))
    sys.exit(exit_status)
