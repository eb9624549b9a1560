"""Keeps the models' libraries to themselves."""

import contextlib
import os
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def quiet_libraries() -> Iterator[None]:
    """Before they are imported: no telemetry, no installing, and none of the user's settings."""
    with tempfile.TemporaryDirectory() as settings:
        os.environ.update(
            HF_HUB_DISABLE_TELEMETRY="1",
            YOLO_OFFLINE="true",
            YOLO_AUTOINSTALL="false",
            YOLO_VERBOSE="false",
            YOLO_CONFIG_DIR=settings,
        )
        yield
