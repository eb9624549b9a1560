"""python -m evrun.model_process THREADS MEMORY_BYTES REPORT_FD FILE NAME

Its standard input is the daemon's socket.
"""

import gc
import os
import socket
import sys
from functools import partial
from pathlib import Path

from evrun.importing import own_process_imports
from evrun.model_process.confinement import confine
from evrun.model_process.memory import keep_freed_memory, limit_memory

confine()  # before ONNX Runtime is imported, which is when it would start its telemetry
with own_process_imports():
    from evrun.daemon.devices.models.protocol import LOADED
    from evrun.model_process.jobs import Jobs
    from evrun.model_process.loading import Loading
    from evrun.model_process.running import actions_for, failure_of

gc.freeze()  # so that a collection need not visit the modules
threads, memory_bytes, report_fd = map(int, sys.argv[1:4])
daemon = socket.socket(fileno=0)
limit_memory(memory_bytes)
with open(report_fd, "wb") as report_file:
    model, report = Loading(Path(sys.argv[4]), sys.argv[5], threads, memory_bytes).attempt()
    report_file.write(report.serialized())
keep_freed_memory()
try:
    daemon.send(LOADED)
    if model:
        Jobs(daemon, partial(actions_for, model), partial(failure_of, model)).serve()
except ConnectionError:
    pass
os._exit(0)
