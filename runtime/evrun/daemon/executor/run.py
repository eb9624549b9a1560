"""A job's step, from the moment that it is given to a device."""

import time

from evrun.daemon.devices.device import OwnRelocations, Pausable
from evrun.daemon.executor.job import Job
from evrun.daemon.memory.block import Block


class Run:
    __slots__ = (
        "held_seconds",
        "is_watched",
        "job",
        "pausable",
        "resumed_at",
        "shown_seconds",
        "used_seconds",
        "workspace",
    )

    def __init__(self, job: Job) -> None:
        self.job = job
        self.pausable: Pausable | None = None
        self.workspace: Block | None = None
        self.is_watched = False  # it may be long, so it is charged as it runs
        self.resumed_at = 0.0
        self.held_seconds = 0.0  # on the device, before it was last resumed
        self.used_seconds = 0.0  # what fairness has counted
        self.shown_seconds = 0.0  # what its tenant has been charged

    def own_relocations(self) -> OwnRelocations:
        step, _, scratch_slots = self.job.current
        own = []
        if self.workspace and step.workspace:
            own.append((step.workspace.slot, self.workspace, 0))
        if scratch := self.job.scratch:
            for slot, offset in scratch_slots:
                own.append((slot, scratch.block, offset))
        return own

    def seconds_so_far(self) -> float:
        """How long it has held the device, while it runs."""
        return self.held_seconds + time.monotonic() - self.resumed_at
