"""The `evrun` command.

Every private daemon starts through this package, so Pillow and Rich are imported only inside the
commands that use them.
"""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from evrun.cli.failures import one_line_failures
from evrun.cli.histogram import histogram
from evrun.cli.preproc import preproc
from evrun.cli.qualify.command import qualify
from evrun.cli.serve import serve
from evrun.cli.status import status
from evrun.cli.stream.command import stream

_app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
for _command in (histogram, preproc, stream, serve, status, qualify):
    _app.command()(_command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"evrun {version('evrun')}")
        raise typer.Exit


@_app.callback()
def _evrun(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Runs vision kernels through a daemon that owns the device's memory and queues."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command. A failure is one line on stderr and a `SystemExit`."""
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    # Calling the app itself would let Typer report failures in its own way.
    command = typer.main.get_command(_app)
    with one_line_failures(), command.make_context("evrun", words) as context:
        command.invoke(context)
