"""Holds the buffers of jobs whose device could not be stopped."""

import asyncio
from collections.abc import Callable
from typing import Any

from evrun.daemon.executor.job import Job
from evrun.daemon.memory.buffer import Leases, Usage


class Quarantine:
    def __init__(self, usage: Usage, on_change: Callable[[], None]) -> None:
        self.jobs = 0
        self._usage = usage
        self._on_change = on_change

    def hold(self, job: Job, stopped: asyncio.Future[Any]) -> None:
        """Call it before the job retires."""
        buffers = set(job.leases.buffers)
        leases, nbytes = Leases(buffers), sum(buffer.block.size for buffer in buffers)
        spans = [(view.buffer.validity, range(view.offset, view.end)) for view in job.writes]
        for validity, span in spans:
            validity.quarantined.append(span)
        self._count(1, nbytes)

        def lift(_: object) -> None:
            for validity, span in spans:
                validity.quarantined.remove(span)
            leases.release()
            self._count(-1, -nbytes)

        stopped.add_done_callback(lift)

    def _count(self, jobs: int, nbytes: int) -> None:
        self.jobs += jobs
        self._usage.quarantined_bytes += nbytes
        self._on_change()
