"""Steps that are sent ahead. The executor runs here, so a test decides what it has heard."""

import asyncio
import contextlib
import gc
import select
import weakref

import numpy as np
import psutil
import pytest

from evkernels.admission import Request, admit
from evkernels.plan import Target
from evrun import DeviceFault, Error, TensorSpec, ops
from evrun.daemon.devices.device import Submission
from evrun.daemon.devices.soft import protocol as wire
from evrun.daemon.devices.soft.device import SoftDevice
from evrun.daemon.devices.soft.protocol import MAX_FOLLOWERS
from evrun.daemon.executor.binding import bind
from evrun.daemon.executor.executor import Executor
from evrun.daemon.executor.hangs import TimeLimit
from evrun.daemon.executor.needs import needs_of
from evrun.daemon.executor.timeline import Work
from evrun.daemon.memory.allocator import Allocator
from evrun.daemon.memory.budget import Budget, CommandCharge, Use
from evrun.daemon.memory.buffer import View
from evrun.errors import Cancelled
from tests.daemon.executor.test_pausing import ENDLESS, boxes
from tests.support.histograms import COUNTS, IMAGE, level_counted
from tests.support.processes import has_ended, permits_of
from tests.support.tenants import lone_tenant
from tests.support.waiting import eventually, eventually_sync

PLAN = admit(Request(ops.Histogram(), (IMAGE,), (COUNTS,)))
LABEL = "with followers"


class Rig:
    def __init__(self):
        self.ended = []
        self.tenant = lone_tenant(is_background=True)  # so that any other is sure to go first
        self.allocator = Allocator(Budget(1 << 30), 100)
        self.executor = Executor(self.allocator, self.ended.append, lambda: None)

    async def start(self):
        self.device = device = SoftDevice(1, label=LABEL)
        await self.executor.attach(Target.EV74, device, True, TimeLimit(3600))
        children = [child for child in psutil.Process().children() if not has_ended(child)]
        (self.firmware,) = [child for child in children if child.cmdline()[-1:] == [LABEL]]
        self.views = [await self.view(self.tenant) for _ in range(5)]
        for view in self.views[1:]:  # a follower's buffers must be mapped already
            await self.finish(self.submit(self.views[0], view))
        for level, view in enumerate(self.views):
            view.cpu_bytes().fill(level)

    async def view(self, tenant, size=IMAGE.nbytes):
        return View(await self.allocator.allocate_for(size, tenant.account), 0, size)

    def submit(self, image, counts, tenant=None, is_malformed=False):
        bound, tenant = bind(PLAN, [image], [counts]), tenant or self.tenant
        if is_malformed:
            (step,) = bound.steps
            spoilt = Submission(bytes(len(step.step.descriptor)), step.submission.relocations)
            bound = bound._replace(steps=(step._replace(submission=spoilt),))
        with CommandCharge(tenant.account) as command:
            return self.executor.submit_now(bound, needs_of(bound), tenant, command)

    def submit_together(self, count):
        """They wait behind a write, so that all of them are there when the first starts."""
        self.executor.timeline.accept(write := Work((), self.views[1:2]), id)
        jobs = [self.submit(*self.views[:2]) for _ in range(count)]
        self.executor.timeline.retire(write, None)
        return jobs

    async def finish(self, *jobs):
        await eventually(lambda: all(job.has_retired for job in jobs))
        return [type(job.outcome) if isinstance(job.outcome, Error) else None for job in jobs]

    @property
    def permits(self):
        return permits_of(self.firmware.pid)

    @property
    def processes(self):
        return self.device.processes

    @property
    def is_asleep(self):
        return self.firmware.status() == psutil.STATUS_SLEEPING

    def stop_firmware(self):
        self.firmware.suspend()
        eventually_sync(lambda: self.firmware.status() == psutil.STATUS_STOPPED)

    @contextlib.contextmanager
    def unheard(self):
        """The firmware gets all that the block sends, and runs it before the executor hears any."""
        self.stop_firmware()
        yield
        self.firmware.resume()
        eventually_sync(lambda: self.is_asleep)


@pytest.fixture
async def rig():
    rig = Rig()
    await rig.start()
    yield rig
    await rig.executor.stop()
    assert not rig.allocator.usage.leased_bytes
    assert not rig.tenant.account.held[Use.JOBS]
    for view in rig.views:
        view.buffer.free()
    rig.allocator.pool.evict_all()


def level_in(view):
    return level_counted(view.cpu_bytes().view(np.int32))


def is_untouched(rig, index):
    return (rig.views[index].cpu_bytes() == index).all()


@pytest.mark.parametrize("outputs", [(2, 3, 4), (4, 4, 4)], ids=["apart", "in one place"])
async def test_the_device_runs_a_pipeline_without_the_daemon(rig, outputs):
    with rig.unheard():
        images = rig.views[0], rig.views[0], rig.views[1]
        jobs = [rig.submit(image, rig.views[at]) for image, at in zip(images, outputs, strict=True)]
    assert level_in(rig.views[4]) == 1
    assert not any(job.has_retired for job in jobs)
    assert await rig.finish(*jobs) == [None] * 3
    assert rig.ended[-3:] == jobs


async def test_only_so_many_are_sent_ahead(rig):
    with rig.unheard():
        jobs = rig.submit_together(3 * MAX_FOLLOWERS)
        assert rig.permits == MAX_FOLLOWERS
    assert not any(await rig.finish(*jobs))


async def test_a_job_never_overtakes_a_copy_that_it_waits_for(rig):
    image, counts = rig.views[1:3]
    with rig.unheard():
        rig.submit(image, counts)
        read = rig.executor.copy([counts], (), lambda: level_in(counts))
        rig.executor.copy((), [image], lambda: image.cpu_bytes().fill(9))
        last = rig.submit(image, counts)
    await rig.finish(last)
    assert (read.result(), level_in(counts)) == (1, 9)


async def test_a_follower_that_is_cancelled_in_time_never_runs(rig):
    for _ in range(2):  # what was taken back does not get in the way of later followers
        with rig.unheard():
            jobs = [rig.submit(rig.views[0], view) for view in rig.views[1:4]]
            assert rig.permits == 2
            rig.executor.cancel(jobs[1])
            jobs.append(rig.submit(rig.views[0], rig.views[4]))
        assert await rig.finish(*jobs) == [None, Cancelled, None, None]
        assert is_untouched(rig, 2)


async def test_it_is_too_late_to_cancel_a_follower_that_has_started(rig):
    with rig.unheard():
        jobs = [rig.submit(rig.views[0], rig.views[at]) for at in (1, 2, 2)]
    for job in jobs:
        rig.executor.cancel(job)
    assert await rig.finish(*jobs) == [None] * 3


@pytest.mark.parametrize("have_started", [False, True])
async def test_another_tenant_waits_only_for_what_has_started(rig, have_started):
    other = lone_tenant()
    views = [await rig.view(other), await rig.view(other)]
    with rig.unheard():
        jobs = [rig.submit(*rig.views[:2]) for _ in range(4)]
        if not have_started:
            light = rig.submit(*views, other)
    if have_started:
        light = rig.submit(*views, other)
    assert not any(await rig.finish(*jobs, light))
    assert rig.ended[-5:].index(light) == (4 if have_started else 1)
    rig.views += views


async def test_a_follower_of_a_step_that_fails_never_sees_its_output(rig):
    with rig.unheard():
        failing = rig.submit(rig.views[0], rig.views[1], is_malformed=True)
        dependent, bystander = rig.submit(*rig.views[1:3]), rig.submit(*rig.views[3:5])
        assert rig.permits == 2
    await rig.finish(failing, dependent, bystander)
    with pytest.raises(DeviceFault, match="did not succeed"):
        dependent.result()
    assert is_untouched(rig, 2)
    assert level_in(rig.views[4]) == 3


@pytest.mark.parametrize("sends_more", [False, True])
async def test_a_death_costs_one_job_though_completions_are_unread(rig, sends_more):
    with rig.unheard():
        jobs = [rig.submit(*rig.views[:2]) for _ in range(3)]
    rig.stop_firmware()
    jobs += [rig.submit(*rig.views[:2]) for _ in range(2)]
    rig.firmware.kill()
    eventually_sync(lambda: has_ended(rig.firmware))
    jobs += [rig.submit(*rig.views[:2]) for _ in range(sends_more)]
    failures = await rig.finish(*jobs)
    assert [at for at, failure in enumerate(failures) if failure] == [3]


async def test_an_interrupt_loses_no_follower(rig):
    freed = rig.views.pop()
    with rig.unheard():
        jobs = rig.submit_together(MAX_FOLLOWERS + 1)
        assert rig.permits == MAX_FOLLOWERS
        freed.buffer.free()
        rig.allocator.pool.evict_all()  # its unmap is urgent, and lies behind them
    assert not rig.permits
    assert not any(await rig.finish(*jobs))


async def test_a_pause_gets_past_followers_that_fill_the_socket(rig):
    op, heads = boxes(ENDLESS)
    plan = admit(Request(op, (TensorSpec(heads.shape, "float32"),)))
    needs = (*plan.inputs, *plan.outputs, plan.steps[0].workspace)
    image, *outputs, workspace = views = [await rig.view(rig.tenant, need.size) for need in needs]
    rig.views += views
    image.cpu_bytes()[:] = heads.reshape(-1).view(np.uint8)
    (step,) = bind(plan, [image], outputs).steps
    largest = Submission(bytes(wire.MAX_FOLLOWER_BYTES - wire.SUBMISSION.size), ())
    with rig.unheard():
        own = [(needs[-1].slot, workspace.buffer.block, 0)]
        running = rig.device.submit(step.submission, own, id)
        assert all(running.add_follower(largest, (), id) for _ in range(MAX_FOLLOWERS))
        running.send_followers()
        running.take_back_followers()
        running.pause()
        rig.firmware.resume()
        await eventually(lambda: rig.is_asleep)
    count = outputs[[need.name for need in plan.outputs].index("count")]
    assert not count.cpu_bytes().any()


async def test_a_step_that_is_sent_again_to_a_new_process_keeps_its_place(rig):
    (first,) = rig.processes
    # As if the firmware had failed to map it.
    first.send(bytes(wire.SoftUnmap(wire.UNMAP, 0, rig.views[1].buffer.block.id)))
    with rig.unheard():
        jobs = [rig.submit(*rig.views[:2]) for _ in range(2)]
    (connection := select.poll()).register(first._socket, select.POLLIN)
    eventually_sync(lambda: connection.poll(0))
    rig.firmware.kill()
    eventually_sync(lambda: connection.poll(0)[0][1] & select.POLLHUP)
    while not any(each.job for each in rig.processes if each is not first):  # noqa: ASYNC110
        await asyncio.sleep(0)  # one pass at a time, so that the step has not yet been heard of
    jobs.append(rig.submit(*rig.views[:2]))
    assert await rig.finish(*jobs) == [None] * 3
    assert rig.ended[-3:] == jobs


async def test_a_follower_that_was_taken_back_is_freed_without_a_collection(rig):
    gc.disable()
    try:
        with rig.unheard():
            jobs = [rig.submit(*rig.views[:2]) for _ in range(2)]
            jobs[1].download = marker = asyncio.Event()  # a job itself takes no weak reference
            rig.executor.cancel(jobs[1])
        await rig.finish(*jobs)
        alive = weakref.ref(marker)
        del jobs, marker, rig.ended[:]
        assert not alive()
    finally:
        gc.enable()
