"""Random histories of several sessions, checked against a model of the lifetime rules.

For a longer search, which also shrinks what it finds:

    HYPOTHESIS_PROFILE=long LIFETIME_EXAMPLES=500 pytest tests/daemon/executor/test_state_machine.py
"""

import asyncio
import itertools
import os
from collections import Counter

import numpy as np
import pytest
from hypothesis import Phase, Verbosity, settings
from hypothesis import strategies as st
from hypothesis.errors import Flaky
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.daemon.executor.lifetime_driver import Driver
from tests.daemon.executor.lifetime_model import Span, Work
from tests.support.gate import Gate
from tests.support.histograms import COUNTS

IS_LONG = not settings().derandomize
EXAMPLES = int(os.environ.get("LIFETIME_EXAMPLES", 300)) if IS_LONG else 10
STEPS = 100
STEP_SECONDS = 100  # only turns a hang into a failure

BUFFER_SIZES = (3072, 3072, 5120)
OFFSETS = (0, 1024, 2048, 512, 1536, 1008)
MOST_SESSIONS, MOST_BUFFERS, MOST_PENDING = 3, 3, 12
TRANSPORTS = ("channel", "grpc", "inline")  # the last is gRPC without shared memory
OBSTACLES = (None, "staging", "credits")
MOST_KILLS_IN_A_ROW = 3  # each doubles the wait for a restart

MUST_REACH = {
    *(f"session: {transport}" for transport in TRANSPORTS),
    "read after write",
    "write after read",
    "write after write",
    "job waits",
    "map waits",
    "read waits",
    "write waits",
    "cancel of a blocked job",
    "cancel of a queued job",
    "cancel too late",
    "dropped frame that was staged",
    "disconnect during a job",
    "disconnect with queued jobs",
    "free of a leased buffer",
    "job of invalid bytes",
    "invalid bytes overwritten",
    "refusal: has no buffer",
    "refusal: inside map",
    "refusal: overlap",
    "another session's handle",
    "released mapping that held bytes",
    "kill with jobs queued",
    "three faults",
    "job between a graph's steps",
    "cancel between a graph's steps",
    "kill in a graph's later step",
    "graph abandoned between steps",
    "job that was never sent",
    "write that was never sent",
    "cancel as the reply comes",
    "cancel as a handle comes",
}
MUST_REACH_ON_CVU = {
    "read after write",
    "write after read",
    "job waits",
    "free of a leased buffer",
    "job of invalid bytes",
    "kill with jobs queued",
}


class Rig:
    """A daemon behind a gate. Examples share it, and so its pool, until one of them fails."""

    def __init__(self, start_daemon, tmp_path_factory, device_name):
        self.is_cvu = device_name == "cvu"
        self.reached = Counter()
        self.failure = None
        self._loop = asyncio.get_running_loop()
        self._start_daemon = start_daemon
        self._folders = tmp_path_factory
        self._daemon = self._gate = None

    def run(self, step):
        return self._loop.run_until_complete(asyncio.wait_for(step, STEP_SECONDS))

    async def driver(self):
        if not self._gate:
            self._gate = Gate(self._folders.mktemp("gate"))
            # A held job must never look like a hung one.
            self._daemon = await asyncio.to_thread(
                self._start_daemon, "--watchdog-seconds", "3600", env=self._gate.env
            )
        return Driver(self._daemon, self._gate, has_dma_bufs=self.is_cvu)

    def stop(self):
        if self._daemon:
            self._daemon.process.kill()  # a drain would wait for any job that the gate holds
        if self._gate:
            self._gate.close()
        self._daemon = self._gate = None


class Lifetimes(RuleBasedStateMachine):
    """It has one rule, which chooses by weight. Hypothesis would switch off half of many rules in
    each example, and few examples would then get as far as a third fault."""

    def __init__(self, rig):
        super().__init__()
        self.rig = rig
        self.driver = rig.run(rig.driver())
        self.model = self.driver.model
        self.history = []
        self.is_sound = True
        self.kills_in_a_row = 0
        self.random = None
        self.serials = itertools.count()
        self.job_serials = itertools.count()

    @initialize(random=st.randoms(use_true_random=False))
    def two_sessions(self, random):
        self.random = random
        for transport in ("channel", self.pick(["inline", "grpc"])):
            self.connect(transport)

    @rule()
    def step(self):
        model, driver = self.model, self.driver
        has_room = model.sessions and len(model.pending) < MOST_PENDING
        is_noticed = model.running or not self.rig.is_cvu  # an idle EV74's crash is not
        may_kill = self.kills_in_a_row < MOST_KILLS_IN_A_ROW and is_noticed
        # A session that has had one fault is steered towards its third.
        kill_weight = 2 + 8 * model.running.session.faults if model.running else 1
        weighted = [
            (self.read, 3, has_room),  # first, as the cheapest: the simplest example has only this
            (self.submit_job, 16, has_room and self.submitters()),
            (self.drop_frame, 3, has_room and not model.running),
            (self.finish_job, 6, model.running),
            (self.write, 5, has_room),
            (self.enter_map, 4, has_room),
            (self.modify_map, 2, driver.entered),
            (self.leave_map, 4, driver.entered),
            (self.cancel, 10 if model.ready else 5, driver.calls),
            (self.interrupt_making, 3, model.sessions),
            (self.allocate, 2, model.sessions),
            (self.free, 2, model.sessions),
            (self.kill_firmware, kill_weight, may_kill),
            (self.disconnect, 3 if model.ready else 1, model.sessions),
            (
                self.connect,
                1 if len(model.sessions) > 1 else 8,
                len(model.sessions) < MOST_SESSIONS,
            ),
        ]
        self.pick(
            [action for action, weight, possible in weighted if possible for _ in range(weight)]
        )()

    def teardown(self):
        try:
            if self.is_sound:
                self.wind_down()
        finally:
            self.rig.reached += self.model.reached
            self.rig.run(self.driver.abandon())
            if not self.is_sound:
                self.rig.stop()

    def wind_down(self):
        while self.model.running:
            self.finish_job()
        if self.kills_in_a_row:  # a completion spares the next example the backoff
            session = self.do(self.driver.connect, "last", "inline")
            self.do(self.driver.submit, Work("job", session, data=self.noise(1)))
            self.finish_job()
        self.model.changed.update(self.model.buffers)
        self.do(self.driver.check)
        for session in list(self.model.sessions):
            self.do(self.driver.disconnect, session)
        self.do(self.driver.check_staging_returned)

    def do(self, action, *arguments):
        async def act_and_check():
            result = await action(*arguments)
            await self.driver.check()
            return result

        shown = (repr(value) for value in arguments if not isinstance(value, np.ndarray))
        self.history.append(f"{action.__name__}({', '.join(shown)})")
        self.is_sound = False
        try:
            result = self.rig.run(act_and_check())
        except Exception as error:
            error.add_note("\n".join(["The history:", *self.history]))
            self.rig.failure = error
            raise
        self.is_sound = True
        return result

    def connect(self, transport=None):
        transport = transport or self.pick(TRANSPORTS)
        self.model.reached[f"session: {transport}"] += 1
        self.allocate(self.do(self.driver.connect, f"s{next(self.serials)}", transport))

    def disconnect(self):
        self.do(self.driver.disconnect, self.session(), self.late_point())

    def allocate(self, session=None):
        session = session or self.session()
        if len(owned := self.owned_by(session)) == MOST_BUFFERS:
            self.do(self.driver.free, self.pick(owned))
        buffer = self.do(self.driver.allocate, session, self.pick(BUFFER_SIZES))
        # Zeros would hide both a stale read and a leak to the next owner.
        whole = Span(buffer, 0, buffer.size)
        self.do(self.driver.submit, Work("write", session, None, whole, self.noise(whole.size)))
        return buffer

    def free(self):
        self.do(self.driver.free, self.buffer(self.session()), self.late_point())

    def write(self):
        session = self.session()
        span = self.span(session, self.pick([1024, 512, 2048]))
        self.begin(Work("write", session, None, span, self.noise(span.size)))

    def read(self):
        session = self.session()
        span = self.span(session, self.pick([1024, 512, 2048]))
        self.begin(Work("read", session, span))

    def enter_map(self):
        session = self.session()
        span = self.span(session, self.pick([1024, 512]))
        self.begin(Work("map", session, span, span))

    def modify_map(self):
        work = self.pick(list(self.driver.entered))
        self.do(self.driver.modify, work, self.noise(work.target.size))

    def leave_map(self):
        self.do(self.driver.leave, self.pick(list(self.driver.entered)), self.late_point())

    def submit_job(self):
        session = self.pick(self.submitters())
        pixels = self.unique_pixels()
        outputs = [job.target for job in self.model.jobs if job.session is session and job.target]
        job = Work("job", session, steps=self.pick([1, 1, 2]))
        match self.pick(["device"] * 3 + ["host"] * 3 + ["chained"] * 2 + ["foreign"]):
            case "host":
                job.data = self.noise(pixels)
            case "chained" if outputs:
                job.source = outputs[-1]._replace(end=outputs[-1].start + pixels)
            case "foreign":
                span = self.span(self.pick(self.model.sessions), COUNTS.nbytes)
                if self.pick([False, True]):
                    job.data, job.target = self.noise(pixels), span
                else:
                    job.source = span._replace(end=span.start + pixels)
            case _:
                job.source = self.span(session, pixels)
        if not job.target and self.pick([True, True, True, False]):
            job.target = self.span(session, COUNTS.nbytes)
            if job.target.touches(job.reads):  # a second try, or too many would be refused
                job.target = self.span(session, COUNTS.nbytes)
        if self.pick(range(12)) == 11:
            self.do(self.driver.submit_wrongly, job, self.pick([False, True]))
        else:
            self.begin(job, self.pick([False, True]))

    def begin(self, work, prepared=False):
        """Now and then with a cancel at one of its awaits."""
        if self.pick([False, False, False, True]):
            point, obstacle = self.pick([1, 2, 0]), self.pick(OBSTACLES)
            if work.kind == "job" and point and not self.model.running:
                point, obstacle = 1, "credits"  # once sent, it would race its cancel to the device
            self.do(self.driver.interrupt, work, prepared, point, obstacle)
        else:
            self.do(self.driver.submit, work, prepared)

    def interrupt_making(self):
        session = self.session()
        kinds = ["buffer", "plan", "status", "client"]
        kinds += ["import"] * (session.shared_memory and not self.rig.is_cvu)
        what = self.pick(kinds)
        point = self.pick(range(8) if what == "client" else [2, 1, 0])
        self.do(self.driver.interrupt_making, session, what, point, self.pick(OBSTACLES))

    def late_point(self):
        """For calls that have done their work by their first await."""
        return self.pick([None, None, 1, 2, 3])

    def drop_frame(self):
        """The next array is staged while the device has yet to read that of a cancelled job."""
        session = self.session()
        counts = self.span(session, COUNTS.nbytes)
        dropped = Work("job", session, None, counts, self.noise(self.unique_pixels()))
        self.do(self.driver.submit, dropped, self.pick([False, True]))
        if dropped is self.model.running:
            self.do(self.driver.cancel, dropped)
            self.do(self.driver.submit, Work("job", session, data=self.noise(self.unique_pixels())))
            self.finish_job()
            self.model.reached["dropped frame that was staged"] += session.shared_memory

    def cancel(self):
        calls = list(self.driver.calls)
        unblocked = [job for job in (*self.model.ready, self.model.running) if job in calls]
        begun = [job for job in self.model.ready if job.steps_done and job in calls]
        self.do(self.driver.cancel, self.pick(begun or calls + unblocked))

    def finish_job(self):
        self.kills_in_a_row = 0
        self.do(self.driver.finish_job)

    def kill_firmware(self):
        self.kills_in_a_row += 1
        self.do(self.driver.kill_firmware, self.pick([False, True]))

    def submitters(self):
        """Jobs of only one session wait at a time, behind anyone's running job. The choice between
        sessions goes by measured time, so a history with one would not repeat."""
        waiting = [job.session for job in self.model.with_turns_to_come]
        return [s for s in self.model.sessions if all(s is other for other in waiting)]

    def session(self):
        """More often one that has jobs."""
        busy = [job.session for job in self.model.jobs if job.session.is_open]
        return self.pick(self.model.sessions + busy * 2)

    def owned_by(self, session):
        return [b for b in self.model.buffers if b.session is session and not b.is_freed]

    def buffer(self, session):
        """Now and then one that has been freed."""
        owned = self.owned_by(session) or [self.allocate(session)]
        freed = [b for b in self.model.buffers if b.session is session and b.is_freed]
        return self.pick(owned * 10 + freed[-1:])

    def span(self, session, size):
        buffer = self.buffer(session)
        # The model does not know that leaving a map of a dma-buf waits for work on its cache lines.
        offsets = [offset for offset in OFFSETS if not (self.rig.is_cvu and offset % 64)]
        start = self.pick([offset for offset in offsets if offset + size <= buffer.size])
        return Span(buffer, start, start + size)

    def unique_pixels(self):
        """Its size is how a job is recognised at the gate."""
        return COUNTS.nbytes - next(self.job_serials)

    def noise(self, size):
        return np.random.default_rng(next(self.serials)).integers(1, 256, size, np.uint8)

    def pick(self, options):
        return self.random.choice(options)


@pytest.fixture
async def rig(start_daemon, tmp_path_factory, device_name, monkeypatch):
    # Whether a call waits for staging must not depend on the time, or a history would not repeat.
    monkeypatch.setattr("evrun.client.transfer.staging._IDLE_SECONDS", 3600)
    started = Rig(start_daemon, tmp_path_factory, device_name)
    yield started
    started.stop()


@pytest.mark.every_device
@pytest.mark.timeout(0 if IS_LONG else 300)
def test_every_history_keeps_the_lifetime_rules(rig):
    options = settings(
        max_examples=EXAMPLES // 2 if rig.is_cvu else EXAMPLES,
        stateful_step_count=STEPS,
        # Many failures are a wait that runs out, so shrinking takes minutes.
        phases=[Phase.generate, Phase.shrink] if IS_LONG else [Phase.generate],
        report_multiple_bugs=False,
        verbosity=Verbosity.quiet,  # a failure brings its own history
    )
    try:
        run_state_machine_as_test(lambda: Lifetimes(rig), settings=options)
    except Flaky as flaky:  # it would hide what went wrong in a race
        raise rig.failure or flaky from None
    missed = (MUST_REACH_ON_CVU if rig.is_cvu else MUST_REACH) - set(+rig.reached)
    assert not missed, f"no history got to {sorted(missed)}"
