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
        help="Use the daemon at unix:PATH or HOST:PORT.",
        show_default="a private daemon",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")]


def _access_option(help: str) -> Any:
    return typer.Option(metavar="FILE", help=help, rich_help_panel="Access to the daemon")


TokenFile = Annotated[str | None, _access_option("Its bearer token. Or set EVRUN_TOKEN.")]
TlsCa = Annotated[str | None, _access_option("Use TLS, and trust this PEM certificate.")]
TlsCert = Annotated[str | None, _access_option("Use TLS, with this client certificate.")]
TlsKey = Annotated[str | None, _access_option("The client certificate's key.")]
UseTls = Annotated[
    bool,
    typer.Option(
        "--tls",
        help="Use TLS, and trust public authorities.",
        rich_help_panel="Access to the daemon",
    ),
]
