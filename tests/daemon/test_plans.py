"""What admission costs the loop and the heap, for the costliest requests."""

import asyncio
import contextlib
import ctypes
import gc
import json
import os
import re
import sys
import threading
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import pytest

from evkernels.catalogue import CaseKind, cases_of
from evkernels.ops import FIRMWARE_CONTRACTS
from evrun.daemon import plans, slices
from evrun.daemon.memory.budget import Account, Budget, Charge, Use
from evrun.daemon.message_reader import PARSED_BYTES_PER_BYTE
from evrun.daemon.session.commands import COMMAND_BYTES
from evrun.daemon.turns import Share, Turns
from evrun.errors import Error, ResourceExhausted
from evrun.v1 import job_pb2
from evrun.v1.runtime_pb2 import ExecuteRequest
from evrun.v1.session_pb2 import Completed, Prepare
from evrun.wire.convert import encode
from tests.daemon import costly_requests as costly
from tests.daemon.costly_requests import command_of
from tests.support import forks
from tests.support.tenants import lone_tenant
from tests.support.waiting import eventually_sync

VALID, REFUSED = costly.valid_requests(), costly.refused_requests()
REQUESTS = VALID | {f"refused {name}": message for name, (message, _) in REFUSED.items()}
COSTLY_PLANS = [(name, ExecuteRequest) for name in VALID]
COSTLY_PLANS += [("strided chunks", Prepare), ("heads", Prepare)]

# A loop over the chunks or the ROIs with no checkpoint would exceed the first. The second is about
# a millisecond.
MOST_CALLS_IN_A_SLICE, MOST_CALLS_ON_THE_LOOP = 600, 4000
BETWEEN_CHECKPOINTS_BYTES = 96 << 10  # only one admission at a time holds these


def new_cache():
    return plans.PlanCache(SimpleNamespace(require_support=lambda _: None), 64)


async def try_to_admit(command, tenant):
    with contextlib.suppress(Error):
        return await new_cache().admit(command, tenant)


@contextlib.contextmanager
def tracing():
    gc.collect()  # empties the lists of free objects, which were allocated untraced
    tracemalloc.start()
    try:
        yield
    finally:
        tracemalloc.stop()


@contextlib.contextmanager
def outlasting_its_threads():
    """Asks the kernel, since a thread still frees memory after `threading` has forgotten it."""
    before = set(os.listdir("/proc/self/task"))
    yield
    eventually_sync(lambda: before.issuperset(os.listdir("/proc/self/task")), "threads to end")


def traced_blocks():
    """In whole blocks of the allocator, and without the interpreter's lists of free objects."""
    gc.collect()
    return sum(-(-trace.size // 16) * 16 for trace in tracemalloc.take_snapshot().traces)


async def warm():
    """Fills the tables that describe each class's fields, and makes collections quick."""
    refused = [message for message, _ in costly.refused_requests(64, 4).values()]
    for message in *costly.valid_requests(2, 4).values(), *refused:
        await try_to_admit(command_of(message), lone_tenant())
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
async def _warm():
    await warm()


def watch_charges(tenant):
    budget, seen = tenant.account._budget, SimpleNamespace(peak=0)
    budget.on_change = lambda: setattr(seen, "peak", max(seen.peak, budget.heap_bytes))
    return seen


async def measure(command):
    """A plan's true size in a cache, its `nbytes`, and admission's peak beyond its charge."""
    tenant, caches = lone_tenant(), [new_cache()]
    charged = watch_charges(tenant)
    with tracing():
        with outlasting_its_threads():
            cached = await caches[0].admit(command, tenant)
            uncharged = tracemalloc.get_traced_memory()[1] - charged.peak
        nbytes, _ = cached.nbytes, cached.plan.port_bytes
        del cached
        with_plan = traced_blocks()
        caches[0]._recent._entries.popitem()
        truth = with_plan - traced_blocks()
    assert not any(tenant.account.held)
    return truth, nbytes, uncharged


def run_alone(function):
    """The result of one of this module's coroutine functions, in a process with no other threads.

    tracemalloc cannot tell threads apart, and the one that receives xdist's messages can add or
    hide half of a small plan's size.
    """
    program = f"import asyncio, {__name__} as m; asyncio.run(m.print_result(m.{function.__name__}))"
    ended = forks.run([sys.executable, "-c", program], cwd=Path(__file__).parents[2])
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)


async def print_result(function):
    assert len(sys._current_frames()) == 1, "another thread would be measured too"
    with outlasting_its_threads():
        await warm()
    print(json.dumps(await function()))


@pytest.mark.parametrize("name", REFUSED)
async def test_a_hostile_request_is_refused_by_name(name):
    (message, refusal), tenant = REFUSED[name], lone_tenant(64 << 20)
    with pytest.raises(Error, match=f"^{re.escape(refusal)}"):
        await new_cache().admit(command_of(message), tenant)
    assert not any(tenant.account.held)


@pytest.mark.parametrize(
    ("name", "kind"), [*((name, Prepare) for name in REQUESTS), ("strided chunks", ExecuteRequest)]
)
async def test_little_work_is_done_between_two_chances_to_pause(name, kind):
    command, tenant = command_of(REQUESTS[name], kind), lone_tenant()
    pauses = [Share.must_wait.fget, Share.next_turn, slices._Computation._checkpoint]
    pauses = {function.__code__ for function in pauses}

    def counter(runs):
        def count(frame, event, _):
            if event == "call" and frame.f_code in pauses:
                runs.append(0)
            elif event in ("call", "c_call"):
                runs[-1] += 1

        return count

    on_the_loop, in_slices = [0], [0]
    threading.setprofile(counter(in_slices))
    sys.setprofile(counter(on_the_loop))
    try:
        await try_to_admit(command, tenant)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    assert max(in_slices) < MOST_CALLS_IN_A_SLICE
    assert 0 < max(on_the_loop) < MOST_CALLS_ON_THE_LOOP


async def measure_costly_plans():
    return [await measure(command_of(VALID[name], kind)) for name, kind in COSTLY_PLANS]


@pytest.fixture(scope="module")
def measures_of_costly_plans():
    return dict(zip(COSTLY_PLANS, run_alone(measure_costly_plans), strict=True))


@pytest.mark.parametrize(("name", "kind"), COSTLY_PLANS)
def test_a_costly_plan_and_its_admission_are_charged_in_full(measures_of_costly_plans, name, kind):
    truth, nbytes, uncharged = measures_of_costly_plans[name, kind]
    assert truth <= nbytes <= 2 * truth
    assert uncharged < BETWEEN_CHECKPOINTS_BYTES


@pytest.mark.parametrize("name", REFUSED)
async def test_a_refused_admission_is_charged_in_full(name):
    command, tenant = command_of(REFUSED[name][0]), lone_tenant()
    charged = watch_charges(tenant)
    with tracing():
        await try_to_admit(command, tenant)
        peak = tracemalloc.get_traced_memory()[1]
    assert peak - charged.peak < BETWEEN_CHECKPOINTS_BYTES + 2 * command.ByteSize()


async def measure_operations():
    """Each operation's smallest and largest request, with and without inline ports."""
    cases, measures = (
        list(cases_of(CaseKind(0))),
        {contract.name: [] for contract in FIRMWARE_CONTRACTS},
    )
    gc.freeze()
    for contract in FIRMWARE_CONTRACTS:
        requests = [case.jobs[0].request for case in cases if case.contract is contract]
        messages = [encode(request, job_pb2.Request()) for request in requests]
        messages.sort(key=lambda message: message.ByteSize())
        for message in messages[0], messages[-1]:
            for kind in Prepare, ExecuteRequest:
                with outlasting_its_threads():
                    await try_to_admit(command := command_of(message, kind), lone_tenant())
                measures[contract.name].append(await measure(command))
    return measures


@pytest.fixture(scope="module")
def measures_of_operations():
    return run_alone(measure_operations)


@pytest.mark.parametrize("contract", FIRMWARE_CONTRACTS, ids=lambda contract: contract.name)
def test_every_operations_plans_are_charged_in_full(measures_of_operations, contract):
    for truth, nbytes, uncharged in measures_of_operations[contract.name]:
        assert truth <= nbytes <= 2 * truth
        assert uncharged < BETWEEN_CHECKPOINTS_BYTES


class MallocInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


@pytest.mark.parametrize("name", ["placed rois", "averaged rois", "graph of rois"])
async def test_the_facts_in_a_reply_are_charged_in_full(name):
    """Protobuf's memory comes straight from malloc, where tracemalloc does not see it."""
    if not (mallinfo := getattr(ctypes.CDLL(None), "mallinfo2", None)):
        pytest.skip("needs glibc")
    mallinfo.restype = MallocInfo
    cached = await new_cache().admit(command_of(VALID[name]), lone_tenant())
    replies = [Completed() for _ in range(100)]
    before = mallinfo().fields[7]  # the bytes in use
    for reply in replies:
        cached.add_facts(reply)
    truth = (mallinfo().fields[7] - before) / len(replies)
    assert truth <= cached.reply_bytes <= 5 * truth


async def test_the_longest_column_is_admitted_under_a_small_budget():
    message, tenant = costly.column([costly.spec(5)] * 4096), lone_tenant(32 << 20)
    with Charge(tenant.account, Use.COMMANDS, message.ByteSize() * PARSED_BYTES_PER_BYTE):
        cached = await new_cache().admit(command_of(message), tenant)
    assert len(cached.plan.inputs) == 8192
    assert len(set(map(id, cached.plan.input_specs))) == 1


@pytest.mark.parametrize(
    "message",
    [
        costly.edges(),
        costly.cropping([{"x": 300, "y": 200, "width": 200, "height": 200}] * 50),
        costly.graph(
            [costly.spec(5)], [{"operation": costly.REDUCE, "inputs": ["x0"]}] * 8, "output"
        ),
    ],
    ids=["edges", "rois", "graph"],
)
async def test_a_small_request_fits_in_the_allowance_when_the_budget_is_full(message):
    tenant = lone_tenant()
    tenant.account = Account(Budget(0), 1 << 30, 1 << 30, allowance=128 << 10)
    parsed = COMMAND_BYTES + message.ByteSize() * PARSED_BYTES_PER_BYTE
    with Charge(tenant.account, Use.COMMANDS, parsed):
        assert await new_cache().admit(command_of(message), tenant)
        with pytest.raises(ResourceExhausted, match=r"^memory_bytes: "):
            await new_cache().admit(command_of(VALID["equal chunks"]), tenant)


@pytest.mark.parametrize("name", ["equal chunks", "graph of chunks"])
async def test_a_cancelled_admission_gives_its_memory_back(name):
    tenant = lone_tenant()
    task = asyncio.create_task(new_cache().admit(command_of(VALID[name]), tenant))
    budget, loop = tenant.account._budget, asyncio.get_running_loop()
    budget.on_change = lambda: budget.heap_bytes > 128 << 10 and loop.call_soon(task.cancel)
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not any(tenant.account.held)


async def test_a_short_admission_overtakes_long_ones():
    cache, turns = new_cache(), Turns()

    def start(message):
        tenant = lone_tenant()
        tenant.share = Share(turns)
        return asyncio.create_task(tenant.share.metered(cache.admit, command_of(message), tenant))

    longest = costly.column(costly.strided_chunks(4096)), costly.chunk_graph(4096)
    long_ones = [start(message) for message in longest * 2]
    await start(costly.cropping([{}] * 17))
    assert all(task.cancel() for task in long_ones)
    await asyncio.wait(long_ones)


async def test_a_repeated_request_is_admitted_once():
    cache, tenant = new_cache(), lone_tenant()
    for message in costly.edges(), costly.chunk_graph(2):
        first = await cache.admit(command_of(message), tenant)
        assert await cache.admit(command_of(message), lone_tenant()) is first
        assert (await cache.admit(command_of(message, ExecuteRequest), tenant)).bound_inline
    zero, negative = costly.edges(2), costly.edges(2)
    negative.operation.value_histogram.edges.values[0] = -0.0
    both = [await cache.admit(command_of(message), tenant) for message in (zero, negative)]
    assert both[0].plan.steps[0].descriptor != both[1].plan.steps[0].descriptor
