"""How much memory a job needs, and the charges that hold it from acceptance to the end."""

from typing import NamedTuple

from evkernels.plan import Plan, Target
from evrun.daemon.executor.binding import BoundPlan
from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.memory.allocator import Allocator, size_class
from evrun.daemon.memory.budget import Charge, CommandCharge, NoRoomYet, Use
from evrun.errors import ResourceExhausted

# Upper bounds on Python's objects.
_JOB_BYTES = 3072
_BUFFER_BYTES = 2560  # the record of a scratch
_STEP_BYTES = 512
_VALUE_BYTES = 640
_RELOCATION_BYTES = 160
_MOST_RELOCATIONS = 64


class JobNeeds(NamedTuple):
    heap: int  # its own record, its binding and its inline outputs
    scratch: int
    workspaces: tuple[tuple[Target, int], ...]

    @property
    def device_bytes(self) -> int:
        return self.scratch + sum([size for _, size in self.workspaces])


def binding_bytes(plan: Plan) -> int:
    """The most heap that a binding of this plan takes, with one job's places in the order."""
    nbytes = _VALUE_BYTES * (len(plan.inputs) + len(plan.outputs) + len(plan.intermediates))
    for step in plan.steps:
        relocations = min(len(step.inputs) + len(step.outputs), _MOST_RELOCATIONS)
        own_descriptor = len(step.descriptor) if step.buffers_slot is not None else 0
        nbytes += _STEP_BYTES + _RELOCATION_BYTES * relocations + own_descriptor
    return nbytes


def needs_of(bound: BoundPlan) -> JobNeeds:
    needs = needs_on_own_buffers(bound.plan)
    if layout := bound.scratch:
        heap = needs.heap + layout.output_bytes + (0 if needs.scratch else _BUFFER_BYTES)
        return JobNeeds(heap, size_class(layout.size), needs.workspaces)
    return needs


def needs_on_own_buffers(plan: Plan) -> JobNeeds:
    """For a job whose every port is in one of its client's buffers."""
    workspaces: dict[Target, int] = {}
    for step in plan.steps:
        if step.workspace:
            size = size_class(step.workspace.size)
            workspaces[step.target] = max(size, workspaces.get(step.target, 0))
    scratch = size_class(plan.intermediate_bytes) if plan.intermediates else 0
    heap = _JOB_BYTES + binding_bytes(plan) + (_BUFFER_BYTES if scratch else 0)
    return JobNeeds(heap, scratch, tuple(workspaces.items()))


class JobCharges:
    """Takes all that a job needs, or raises and takes nothing. The command pays for the heap."""

    __slots__ = ("_workspaces", "scratch")

    def __init__(
        self, needs: JobNeeds, tenant: Tenant, command: CommandCharge, allocator: Allocator
    ) -> None:
        self.scratch: Charge | None = None  # whoever allocates the scratch releases this
        self._workspaces: list[Charge] = []
        heap, device_bytes, workspaces = needs
        try:
            if needs.scratch:
                if tenant.account.held[Use.JOBS]:
                    _require_a_buffer(allocator, tenant)
                self.scratch = Charge(tenant.account, Use.JOBS, needs.scratch)
            for target, size in workspaces:
                device_bytes += size
                self._workspaces.append(charge := tenant.workspaces[target].retain())
                if size > charge.nbytes:
                    charge.add(size - charge.nbytes)
            command.add(heap)
        except ResourceExhausted:
            self.release()
            if self.scratch:
                self.scratch.release()
            raise
        command.start(device_bytes)

    def release(self) -> None:
        for charge in self._workspaces:
            charge.release()


def _require_a_buffer(allocator: Allocator, tenant: Tenant) -> None:
    try:
        allocator.require_room()
    except ResourceExhausted as error:
        if tenant.account.has_running_commands:
            raise NoRoomYet(str(error)) from None
        raise
