"""The kernel table: the catalogue's titled cases against their peers, on one tier."""

import asyncio
import os

import evrun
from bench.jobs import DeviceJob, HostJob
from bench.measure import Row, Timer, medians, pin_threads, wall_clock
from bench.peers import Comparison, comparisons_of
from bench.servers import running_daemon
from bench.tiers import Settings
from evkernels.catalogue import TIMED, Case, cases_of


def measure_kernels(settings: Settings) -> list[Row]:
    # The daemon inherits this. On a shared machine cores differ, so both sides get the same ones.
    pin_threads(sorted(os.sched_getaffinity(0))[: settings.threads])
    with running_daemon(settings.threads) as daemon:
        return [
            asyncio.run(_compare(daemon.unix, case, comparison, settings))
            for case in cases_of(TIMED)
            if case.title
            for comparison in comparisons_of(case)
            if settings.wants(case.title + comparison.suffix)
        ]


async def _compare(address: str, case: Case, comparison: Comparison, settings: Settings) -> Row:
    job = HostJob.of(case)
    peers = comparison.checked_peers(job)
    async with evrun.connect(address) as client:
        timers: dict[str, Timer] = {"ours": (await DeviceJob.prepare(client, job)).kernel_seconds}
        for name, peer in peers.items():
            if isinstance(peer, HostJob):
                timers[name] = (await DeviceJob.prepare(client, peer)).kernel_seconds
            else:
                timers[name] = wall_clock(peer)
        times = await medians(timers, settings.seconds, rivals=peers)
        isa = (await client.status()).devices[0].isa
    required = comparison.required_on(isa, settings.is_limited)
    row = Row.against_fastest(times, required, comparison.goal)
    return row.named(case.title + comparison.suffix, isa)
