"""The flags that say what `evrun stream` writes."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

import typer

from evrun.cli.flag_values import refusal
from evrun.cli.options import in_panel
from evrun.cli.output_file import os_errors_refused, output_refusal

STDOUT = Path("-")

_PANEL = "Output"
_STDOUT_FILENO = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class OutputFlags:
    tensors: Annotated[
        Path | None, in_panel(_PANEL, "Write each frame's tensor under this folder.", "FOLDER")
    ] = None
    previews: Annotated[
        Path | None, in_panel(_PANEL, "Write what the model sees, as JPEGs.", "FOLDER")
    ] = None
    every: Annotated[
        int, in_panel(_PANEL, "Write tensors and previews of every Nth frame only.", "N")
    ] = 1
    histograms: Annotated[
        Path | None,
        in_panel(_PANEL, "Write a JSON line with each frame's histogram; - is stdout.", "FILE"),
    ] = None
    overwrite: Annotated[
        bool,
        typer.Option(
            "--overwrite", help="Replace an earlier run's output.", rich_help_panel=_PANEL
        ),
    ] = False
    frames: Annotated[int | None, in_panel(_PANEL, "Stop after this many frames in all.", "N")] = (
        None
    )

    def with_stdout_named(self) -> Self:
        """Lines for the file that stdout goes to must use it, or the summary would land on them."""
        with contextlib.suppress(OSError):
            path = self.histograms
            if path and path.is_file() and os.path.samestat(path.stat(), os.fstat(_STDOUT_FILENO)):
                return replace(self, histograms=STDOUT)
        return self

    def require_usable(self, locations: Sequence[str]) -> None:
        """Finds out before any work is done, and without creating anything."""
        for flag, count in (("--every", self.every), ("--frames", self.frames)):
            if count is not None and count < 1:
                raise refusal(flag, count, "must be at least 1")
        for flag, folder in (("--tensors", self.tensors), ("--previews", self.previews)):
            if folder:
                with os_errors_refused(folder, flag):
                    existing = next(p for p in (folder, *folder.parents) if p.exists())
                if not (existing.is_dir() and os.access(existing, os.W_OK)):
                    raise output_refusal(existing, "is not a folder that can be written to", flag)
        if (path := self.histograms) and path != STDOUT:
            with os_errors_refused(path, "--histograms"):
                if path.is_dir() or not path.parent.is_dir():
                    raise output_refusal(
                        path, "must be a file in a folder that exists", "--histograms"
                    )
                if path.exists() and any(os.path.exists(p) and path.samefile(p) for p in locations):
                    raise output_refusal(path, "is a source; choose another name", "--histograms")
