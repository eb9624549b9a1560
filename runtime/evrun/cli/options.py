"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

ImageFile = Annotated[
    Path,
    # The loader explains an unreadable file better than Typer does.
    typer.Argument(metavar="FILE", readable=False, help="An image: JPEG, PNG, TIFF, WebP, ..."),
]
Connect = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        help="Use the daemon at unix:PATH or HOST:PORT, or auto for your own.",
        show_default="a private daemon",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")]


def in_panel(
    panel: str, text: str, metavar: str | None = None, *, name: str = "", **settings: Any
) -> Any:
    """An option under a heading of --help. A `name` keeps a switch from getting a --no- twin."""
    names = [name] if name else []
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, **settings)
