"""python -m evrun.neat_process PYTHON LEDGER_FD [REPORT_FD FILE NAME]

It serves the EV74, or with the last three, that model. Its standard input is the daemon's socket.
"""

import contextlib
import os
import socket
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from evrun.daemon.devices.models.protocol import LOADED, reply_for
from evrun.daemon.devices.neat.board import Board
from evrun.errors import Error
from evrun.model_process.confinement import tie_to_daemon
from evrun.model_process.jobs import Jobs
from evrun.neat_process.operations import call_for


def _run_node(board: Board, descriptor: bytearray) -> None:
    if not board.is_started:
        board.start()
    call = call_for(descriptor)
    data = [np.ascontiguousarray(array).reshape(-1).view(np.uint8) for array in call.gather()]
    call.scatter(board.call(call.request, data)[1])


def _failure(error: Exception) -> bytes:
    if not isinstance(error, Error):
        raise error
    return reply_for(error)


def main(python: str, ledger: str, *of_model: str) -> None:
    tie_to_daemon()
    daemon = socket.socket(fileno=0)
    run: Callable[[bytearray], None]
    if of_model:
        from evrun.neat_process.model import CompiledModel  # late, since it loads much more

        report_fd, file, name = of_model
        model = CompiledModel(Board(python, int(ledger), name), Path(file), name)
        with open(int(report_fd), "wb") as report_file:
            report_file.write(model.load().serialized())
        daemon.send(LOADED)
        run = model.run
    else:
        run = partial(_run_node, board := Board(python, int(ledger)))
        with contextlib.suppress(Error):  # the first job will say why
            board.start()
    Jobs(daemon, lambda descriptor: [partial(run, descriptor)], _failure).serve()


with contextlib.suppress(ConnectionError):
    main(*sys.argv[1:])
os._exit(0)
