"""A daemon with the benchmark's settings."""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator


@contextlib.contextmanager
def running_daemon(workers: int) -> Iterator[str]:
    """Gives its address."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--listen", f"unix:{folder}/s", "--workers", str(workers)]
        command = [sys.executable, "-m", "evrun", "serve", *flags]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as daemon:
            assert daemon.stderr
            try:
                yield json.loads(daemon.stderr.readline())["listen"][0]
            finally:
                daemon.terminate()
                daemon.communicate()
