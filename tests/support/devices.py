"""Daemons whose ev74 target is served by either device, and one whose jobs go to mla."""

import importlib.util
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.fake_board.board import GRAPH_ID, Board
from tests.support.daemon import Daemon

DEVICES = ("soft", "cvu")
CVU_FLAGS = ("--ev74", "cvu", "--cvu-graph-id", str(GRAPH_ID))
ROOT = Path(__file__).parents[2]


def command_on(board):
    start = f"import runpy, sys; sys.path[0] = {str(ROOT)!r}; runpy.run_module('tests.fake_board')"
    return [sys.executable, "-c", start, str(board.folder)]


class BoardDaemon(Daemon):
    """A job that a test holds looks like a hung one only once the test says so."""

    def __init__(self, folder, *flags, setup=None, may_reset=True, **options):
        self.board = Board.create(folder, **(setup or {}))
        patient = ("--cvu-timeout-seconds", "3600", "--watchdog-seconds", "7200")
        flags = (*["--cvu-allow-reset"] * may_reset, *flags)
        command = command_on(self.board)
        super().__init__(folder, *CVU_FLAGS, *patient, *flags, command=command, **options)

    def notice_fault(self):
        """The driver says nothing of a crash or a hang: only the daemon's deadline does."""
        self.process.send_signal(signal.SIGALRM)

    def wait_until_empty(self):
        super().wait_until_empty()
        self.board.require_no_violations()

    def close(self):
        super().close()
        self.board.require_no_violations()
        shutil.rmtree(self.board.folder / "memory", ignore_errors=True)


class ModelDaemon(Daemon):
    """Its "firmware" is the process of the model that `HistogramJobs` runs."""

    workspace_pages, device_index = 0, 2

    def __init__(self, folder, *flags, **options):
        if not importlib.util.find_spec("onnxruntime"):
            pytest.skip("needs the models extra")
        from tests.support.models import save_histogram  # few tests should wait for onnx to load

        self.models = save_histogram(folder / "models/counts.onnx").parent
        super().__init__(folder, f"--models={self.models}", "--log-level=debug", *flags, **options)

    def firmwares(self, target="mla"):
        return self.model_processes("counts")


def daemon_class(device_name):
    return {"soft": Daemon, "cvu": BoardDaemon, "onnx": ModelDaemon}[device_name]
