"""Checks each plan's worst-case time, which the watchdog relies on, against the scalar tier."""

import numpy as np

import evrun
from bench.daemon import running_daemon
from bench.hard_requests import hard_inputs, hard_requests
from bench.measure import Row
from evkernels.admission import admit

CASE = "The job that comes closest to its plan's worst case"


def measure_worst_case() -> Row:
    rows = []
    with running_daemon(1, "--isa", "scalar") as daemon, evrun.sync.connect(daemon.unix) as client:
        for name, request in hard_requests():
            inputs = hard_inputs(request)
            runs = (client.run(request.operation, *inputs, outputs=request.outputs) for _ in "123")
            seconds = float(np.median([result.timing.kernel for result in runs]))
            worst = admit(request).steps[0].worst_seconds
            row = Row(
                ours_seconds=seconds,
                peer=name,
                peer_seconds=worst,
                required=1,
                goal=0.5,
                at_most=True,
            )
            rows.append(row.named(CASE, "scalar"))
    return max(rows, key=lambda row: row.ratio)
