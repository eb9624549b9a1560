"""The `evrun` command."""

import sys

import typer

from evrun.cli.serve import serve
from evrun.errors import Error

_app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
_app.command()(serve)


@_app.callback()
def _evrun() -> None:
    """Runs vision kernels through a daemon that owns the device's memory and queues."""


def main() -> None:
    try:
        _app(prog_name="evrun")
    except Error as error:
        sys.exit(f"evrun: {error}")
