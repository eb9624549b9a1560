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
    bound = admit(job.request).steps[0].worst_seconds

    def kernel_seconds() -> float:
        return client.run(job.op, *inputs, outputs=job.output_specs).timing.kernel

    times = [kernel_seconds()]
    if times[0] > bound / 3:  # most are nowhere near it, even when they are cold
        times += [kernel_seconds(), kernel_seconds()]
    return Row(
        ours=statistics.median(times),
        peer=f"{name}, of {job.inputs[0]}",
        theirs=bound,
        required=1,
        goal=0.5,
        at_most=True,
    )
