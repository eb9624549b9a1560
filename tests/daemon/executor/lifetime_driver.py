"""Does each step both to the model and, through the SDK, to a daemon; and compares the two."""

import asyncio
import contextlib
import re
import weakref
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest

import evrun
from evkernels.ops.histogram.contract import HistogramDesc
from evrun import TensorSpec, ops
from tests.daemon.executor.lifetime_model import (
    BAD_TIMEOUT,
    CANCELLED,
    CLOSED,
    Failure,
    Model,
    outcome_of_reading,
)
from tests.support.cancelling import Interrupted, drop_staging, take_credits
from tests.support.histograms import COUNTS, IMAGE
from tests.support.memfds import memfd
from tests.support.transports import connect_without_channel, uses_channel
from tests.support.waiting import eventually

# The status counts a leased staging arena with the rest, which together stay smaller than one.
_ARENA_BYTES = 256 << 10
_HANDLES = ("buffer", "import", "plan")


class _Figures(NamedTuple):
    leased_bytes: int
    allocated_bytes: int
    jobs_in_flight: int
    queued_jobs: int
    busy: bool
    restarts: int
    sessions: int


class _Ledger:
    """Counts a session's replies beneath the SDK, which would hide a second or a missing one."""

    def __init__(self, client):
        self.owed = Counter()
        self.work_sent = 0
        transport = client._reconnector.latest.transport
        put, deliver = transport.outbox.put, transport._on_reply

        def count_command(command, *rest):
            self.owed[command.id] += bool(command.id)
            self.work_sent += command.WhichOneof("kind") in ("submit", "write", "read", "map")
            put(command, *rest)

        def count_reply(reply, *rest):
            self.owed[reply.id] -= 1
            deliver(reply, *rest)

        transport.outbox.put, transport._on_reply = count_command, count_reply

    def unanswered(self):
        assert min(self.owed.values(), default=0) >= 0, "a command was answered twice"
        return self.owed.total()


class Driver:
    def __init__(self, daemon, gate, has_dma_bufs):
        self._maps_in_place = not has_dma_bufs
        self.model = Model(line=64 if has_dma_bufs else 1)
        self.calls = {}  # work that a caller waits for, and the task that does
        self.entered = {}  # maps, and their arrays
        self._daemon, self._gate = daemon, gate
        self._clients, self._ledgers, self._buffers = {}, {}, {}
        self._jobs, self._map_blocks = {}, {}
        self._kept_mappings = []
        self._plans = weakref.WeakSet()  # a kept error may keep one alive
        self._before = daemon.status()
        self._staging_lingers = False

    async def connect(self, name, transport):
        address, shared_memory = self._daemon.address, transport != "inline"
        if transport == "grpc":
            client = await connect_without_channel(address)
        else:
            client = await evrun.connect(address, shared_memory=shared_memory)
        assert uses_channel(client) == (transport == "channel")
        session = self.model.connect(name, shared_memory)
        self._clients[session], self._ledgers[session] = client, _Ledger(client)
        assert client.shared_memory == shared_memory
        return session

    async def disconnect(self, session, point=None):
        unfinished = [work for work in self.calls if work.session is session]
        self.model.disconnect(session)
        await Interrupted(self._clients.pop(session).close(), point).ended()
        for work in unfinished:
            await _expect(self.calls.pop(work), CLOSED, work)
        await self._leave_lost_maps(session)

    async def allocate(self, session, size):
        allocated = await self._clients[session].alloc(size)
        buffer = self.model.allocate(session, size)
        self._buffers[buffer] = allocated
        return buffer

    async def free(self, buffer, point=None):
        self.model.free(buffer)
        await Interrupted(self._buffers[buffer].free(), point).ended()

    async def submit(self, work, prepared=False):
        data = None if work.data is None else work.data.copy()
        call = await self._call(work, data, prepared)
        if prepared:
            call = self._jobs[work] = await call
        self.calls[work] = asyncio.ensure_future(call)
        await asyncio.sleep(0)  # lets the task take its place among the session's commands
        await self._heard(work.session)
        if data is not None:
            data.fill(0xEE)  # the SDK has had its chance to copy it
        self.model.submit(work)

    async def submit_wrongly(self, job, prepared):
        await _expect(await self._call(job, job.data, prepared, timeout=-1), BAD_TIMEOUT, job)
        await self._heard(job.session)
        self.model.withdraw(job, BAD_TIMEOUT)

    async def interrupt(self, work, prepared, point, obstacle):
        """Work that does not get as far as the point goes on as any other."""
        model, ledger = self.model, self._ledgers[work.session]
        call, sent_before = await self._call(work, work.data, prepared), ledger.work_sent
        attempt = await self._attempt(work.session, call, point, obstacle)
        await self._heard(work.session)
        attempt.disarm()
        if not attempt.has_landed:
            if prepared:
                self._jobs[work] = await attempt.task
            self.calls[work] = asyncio.ensure_future(self._jobs.get(work, attempt.task))
            await asyncio.sleep(0)  # lets the task begin to wait
            model.submit(work)
            return
        await attempt.ended()
        await self._heard(work.session)
        if ledger.work_sent == sent_before:
            model.withdraw(work, CANCELLED)
            return
        model.submit(work)
        model.reached["cancel as the reply comes"] += work.outcome is not None and point == 2
        if work.outcome is None or work in model.maps:
            model.cancel(work)

    async def interrupt_making(self, session, what, point, obstacle):
        client = self._clients[session]
        with memfd(b"", 4096) as fd:
            call = {
                "buffer": lambda: client.empty(IMAGE),
                "import": lambda: client.import_fd(fd),
                "plan": lambda: client.prepare(ops.Histogram(), [IMAGE]),
                "status": client.status,
                "client": lambda: evrun.connect(self._daemon.address),
            }[what]()
            attempt = await self._attempt(session, call, point, obstacle)
            if await attempt.ended():
                self.model.reached["cancel as a handle comes"] += point == 2 and what in _HANDLES
            elif what != "status":
                made = attempt.task.result()
                await (made.close() if what == "client" else made.free())
        await self._heard(session)
        await _becomes(self._ownerless_plans, 0, "plans that nobody holds")

    async def cancel(self, work):
        call = self.calls.pop(work)
        self._jobs.get(work, call).cancel()
        await asyncio.wait([call])
        assert call.cancelled(), f"{work} ended with {call}"
        await self._heard(work.session)
        self.model.cancel(work)

    async def modify(self, work, data):
        self.entered[work][:] = data
        self.model.modify(work, data)

    async def leave(self, work, point=None):
        del self.entered[work]
        await Interrupted(self._map_blocks.pop(work).aclose(), point).ended()
        await self._heard(work.session)
        self.model.leave(work)

    async def finish_job(self):
        await self._gate.finish_job()
        self.model.finish_job()

    async def kill_firmware(self, after_writing):
        job = self.model.running
        if job and after_writing:
            await self._gate.compute()
        await self._gate.kill_firmware(self._daemon.notice_fault)
        self.model.kill_firmware()
        if job and not job.session.is_open and job.session in self._clients:
            await self._check_expulsion(job.session)

    async def check(self):
        model = self.model
        if model.ready and not model.running:
            held = await eventually(lambda: self._gate.held, f"one of {model.ready} to start")
            model.dispatch(HistogramDesc.from_buffer_copy(held[0]).pixels)
        await self._check_figures()
        await self._check_calls()
        await self._check_contents()
        self._check_kept_mappings()
        assert len(self._gate.held) == bool(model.running), "a job reached the device out of turn"

    async def check_staging_returned(self):
        # The daemon keeps an expelled session's staging for some seconds, for its last results.
        if not self._staging_lingers:
            await eventually(
                lambda: self._daemon.status().staging_bytes <= self._before.staging_bytes,
                "staging to return",
            )

    async def abandon(self):
        """Lets go of everything, whatever state a failure has left it in."""
        for client in self._clients.values():
            await client.close()
        await asyncio.gather(*self.calls.values(), return_exceptions=True)
        for block in self._map_blocks.values():
            with contextlib.suppress(evrun.Error):
                await block.aclose()

    async def _call(self, work, data, prepared, **options):
        """Has yet to take its first step."""
        client = self._clients[work.session]
        match work.kind:
            case "write":
                return self._tensor(work.target).write(data)
            case "read":
                return self._tensor(work.source).read()
            case "map":
                block = self._map_blocks[work] = contextlib.AsyncExitStack()
                return block.enter_async_context(self._tensor(work.target).map())
        spec = TensorSpec((1, work.pixels, 1), "uint8")
        image = self._tensor(work.source, spec) if work.source else data.reshape(spec.shape)
        counts = self._tensor(work.target, COUNTS) if work.target else COUNTS
        op = ops.Histogram() if work.steps == 1 else _graph(spec, work.steps)
        if not prepared:
            return client.run(op, image, outputs=[counts], **options)
        plan = await client.prepare(op, [spec] if work.steps == 1 else None)
        self._plans.add(plan)
        return plan.submit([image], [counts], **options)

    async def _attempt(self, session, call, point, obstacle):
        client = self._clients[session]
        if obstacle == "staging":
            drop_staging(client)
        give_back = take_credits(client) if obstacle == "credits" else lambda: None
        attempt = Interrupted(call, point)
        await asyncio.sleep(0)  # its first step
        give_back()
        return attempt

    def _ownerless_plans(self):
        held = sum(not plan._session.queue.ended for plan in self._plans)
        return sum(session.plans for session in self._daemon.status().sessions) - held

    def _tensor(self, span, spec=None):
        spec = spec or TensorSpec((span.size,), "uint8")
        return self._buffers[span.buffer].tensor(spec, span.start)

    async def _heard(self, session):
        """Returns once the daemon has handled every earlier command. It leaves the pool alone."""
        await self._clients[session].prepare(ops.Histogram(), [IMAGE])

    async def _check_figures(self):
        model = self.model
        expected = _Figures(
            leased_bytes=model.bytes_with(model.leased),
            allocated_bytes=model.bytes_with(model.allocated),
            jobs_in_flight=len(model.jobs),
            queued_jobs=len(model.ready),
            busy=bool(model.running),
            restarts=self._before.devices[0].restarts + model.kills,
            sessions=len(model.sessions),
        )
        status = None

        def figures():
            nonlocal status
            status = self._daemon.status()
            device = status.devices[0]
            return _Figures(
                status.leased_bytes % _ARENA_BYTES,
                status.allocated_bytes,
                status.jobs_in_flight,
                device.queued_jobs,
                device.busy,
                device.restarts,
                len(status.sessions),
            )

        await _becomes(figures, expected, "the daemon's status")
        assert status.leased_bytes // _ARENA_BYTES >= len(model.sessions_that_stage())

    async def _check_calls(self):
        for session in self.model.sessions:
            expected = self.model.unanswered(session)
            await _becomes(self._ledgers[session].unanswered, expected, f"{session}'s unanswered")
        for work, call in list(self.calls.items()):
            if work.outcome is None:
                assert not call.done(), f"{work} did not wait for its turn: {call}"
                continue
            result = await _expect(self.calls.pop(work), work.outcome, work)
            if work in self.model.maps:
                self.entered[work] = result
                if work.session.shared_memory and self._maps_in_place:
                    self._kept_mappings.append((work.target, result))

    async def _check_contents(self):
        model = self.model
        changed, model.changed = model.changed, set()
        for buffer in model.buffers:
            for span in model.readable_at_once(buffer) if buffer in changed else ():
                await _expect(self._tensor(span).read(), outcome_of_reading(span), span)

    def _check_kept_mappings(self):
        allocated = self.model.allocated
        for span, array in self._kept_mappings:
            if span.buffer in allocated:
                valid = np.equal(span.causes, None)
                assert (array == span.bytes)[valid].all(), f"the mapping of {span} has changed"
            else:
                self.model.reached["released mapping that held bytes"] += span.bytes.any()
                assert not array.any(), f"the released mapping of {span} is not zeros"

    async def _check_expulsion(self, session):
        client = self._clients[session]
        self._staging_lingers |= session.shared_memory
        for work in [work for work in self.calls if work.session is session]:
            call = self.calls.pop(work)
            if work.kind == "map" and not isinstance(work.outcome, Failure):
                self.entered[work] = await call  # its memory may already have gone
            else:
                await _expect(call, work.outcome, work)

        lost = client._reconnector.latest
        assert "3 of this session's jobs" in str(await eventually(lambda: lost.queue.ended))
        await self._clients.pop(session).close()
        await self._leave_lost_maps(session)

    async def _leave_lost_maps(self, session):
        for work in [work for work in self.entered if work.session is session]:
            del self.entered[work]
            with pytest.raises(evrun.Unavailable):
                await self._map_blocks.pop(work).aclose()


def _graph(spec, steps):
    graph = evrun.Graph()
    image = graph.input("image", spec)
    counts = [graph.add(ops.Histogram(), image)[0] for _ in range(steps)]
    graph.output(counts=counts[0])
    return graph


async def _becomes(observe, expected, what):
    with contextlib.suppress(AssertionError):  # the comparison below says more
        await eventually(lambda: observe() == expected)
        return
    assert observe() == expected, f"{what}: {observe()}, and the model has {expected}"


async def _expect(call, outcome, subject):
    try:
        result = await call
    except evrun.Error as error:
        if not isinstance(outcome, Failure):
            raise AssertionError(f"{subject} should have succeeded") from error
        result = error
    if isinstance(outcome, Failure):
        assert type(result).__name__ == outcome.error, f"{subject} gave {result!r}, not {outcome}"
        assert re.search(outcome.pattern, str(result)), f"{subject} gave {result!r}, not {outcome}"
    elif outcome.bytes is not None:
        values = result[0] if isinstance(result, evrun.Result) else result
        got = np.frombuffer(values.tobytes(), np.uint8)
        assert np.array_equal(got, outcome.bytes), f"{subject} gave the wrong bytes"
    return result
