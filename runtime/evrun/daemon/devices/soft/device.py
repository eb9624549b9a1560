"""Runs one job at a time. A job that is paused keeps its process, and the next gets another."""

from evkernels.descriptor import ISA_NAMES
from evrun.daemon.devices.device import FirmwareLost, OnDone, OwnRelocations, Submission
from evrun.daemon.devices.soft.job import SoftJob
from evrun.daemon.devices.soft.pool import ProcessPool
from evrun.daemon.devices.soft.process import firmware_path
from evrun.daemon.devices.soft.protocol import MAX_FOLLOWERS
from evrun.daemon.devices.soft.synced_job import start_job


class SoftDevice(ProcessPool):
    name = "soft"
    most_paused = 3  # each process can take 5 MiB, and the memory bound allows for eight in all
    most_followers = MAX_FOLLOWERS

    def __init__(
        self,
        workers: int,
        highest_isa: str = ISA_NAMES[-1],
        poll_microseconds: int = 0,
        label: str = "",
    ) -> None:
        """`label` ends the command line of its processes."""
        arguments = str(workers), str(ISA_NAMES.index(highest_isa)), str(poll_microseconds), label
        super().__init__([str(firmware_path()), *arguments])

    def submit(self, submission: Submission, own: OwnRelocations, on_done: OnDone) -> SoftJob:
        return start_job(self, submission, own, on_done)

    def abort(self, reason: str) -> None:
        for job in self._held():
            if not job.is_paused:
                job.abort(reason)

    async def stop(self) -> None:
        for job in self._held():
            job.end_with(FirmwareLost("the daemon shut down during the job"))
        await super().stop()

    def _held(self) -> list[SoftJob]:
        jobs = [process.job for process in self.processes]
        return [job for job in jobs if isinstance(job, SoftJob)]
