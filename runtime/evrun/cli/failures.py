"""Turns whatever ends a command into one line on stderr and an exit status."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import NoReturn

import typer

from evrun.cli.terminal import note
from evrun.errors import Error, WrongFirmware

# A shell's statuses for SIGINT and SIGPIPE.
_INTERRUPTED = 130
_PIPE_CLOSED = 141
_DO_NOT_RESTART = 69  # deploy/evrun.service knows it


@contextlib.contextmanager
def one_line_failures() -> Iterator[None]:
    try:
        with contextlib.suppress(typer.Exit):  # how --help and --version end
            yield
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
        if isinstance(stop.__context__, BrokenPipeError):  # Rich's answer to one, in --help
            _fail_on_os_error(stop.__context__)
        raise
    except Exception as error:
        # Usage errors have no public base class that all supported versions of Typer share.
        if not hasattr(error, "format_message"):
            raise
        command = getattr(getattr(error, "ctx", None), "command_path", "evrun")
        message = " ".join(error.format_message().split()).rstrip(".")
        _fail(f"{message} (see '{command} --help')", 2)


def _fail_on_os_error(error: OSError) -> NoReturn:
    try:
        sys.stdout.flush()
    except OSError:
        # Otherwise Python tries again as it exits, and reports that as well.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if isinstance(error, BrokenPipeError):
        sys.exit(_PIPE_CLOSED)  # the reader, such as `head`, has all that it wants
    _fail(str(error) if error.filename else error.strerror or str(error))


def _fail(message: str, status: int = 1) -> NoReturn:
    from evrun.media.video.passwords import is_url_like, without_password, without_passwords

    # A camera's URL may have been taken for a flag's value. Only here is it known where one ends.
    for word in filter(is_url_like, sys.argv[1:]):
        message = message.replace(word, without_password(word))
    note(without_passwords(message))
    sys.exit(status)
