"""Checks each plan's worst-case time, which the watchdog relies on, against the scalar tier."""

import statistics

import evrun
from bench.measure import Row
from bench.servers import running_daemon
from evkernels.admission import admit
from evkernels.catalogue import WORST, CaseJob, cases_of


def closest_job() -> Row:
    with running_daemon(1, "--isa", "scalar") as daemon, evrun.sync.connect(daemon.unix) as client:
        rows = [_measure(client, case.name, job) for case in cases_of(WORST) for job in case.jobs]
    return max(rows, key=lambda row: row.ratio)


def _measure(client: evrun.sync.Client, name: str, job: CaseJob) -> Row:
    inputs = list(map(evrun.Tensor, job.inputs, job.input_bytes()))
    results = (client.run(job.op, *inputs, outputs=job.output_specs) for _ in range(3))
    return Row(
        ours_seconds=statistics.median(result.timing.kernel for result in results),
        peer=f"{name}, of {job.inputs[0]}",
        peer_seconds=admit(job.request).steps[0].worst_seconds,
        required=1,
        goal=0.5,
        at_most=True,
    )
