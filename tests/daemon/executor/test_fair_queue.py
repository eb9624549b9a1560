"""Who goes next, on a simulated device and clock."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

from evrun.daemon.executor import fair_queue
from evrun.daemon.executor.fair_queue import FairQueue
from evrun.daemon.executor.rota import Line, new_rank
from tests.support.tenants import lone_tenant

MS = 0.001
FRAME = 1 / 30
BERTHS = 2


class FakeJob:
    def __init__(self, client, now):
        step = SimpleNamespace(opcode=1, worst_seconds=client.worst_seconds)
        self.client, self.tenant = client, client.tenant
        self.current = SimpleNamespace(step=step)
        self.devices, self.sent, self.left = {}, now, client.seconds
        self.steps_left = client.steps

    @property
    def seconds_run(self):
        return self.client.seconds - self.left


class Client:
    """It keeps `depth` jobs in flight, and rests after each. A visitor is new each time."""

    def __init__(self, seconds, rest=0, depth=1, steps=1, start=0, background=False, visits=False):
        self.seconds, self.rest, self.steps, self.visits = seconds, rest, steps, visits
        self.tenant = lone_tenant(is_background=background)
        self.worst_seconds = 10 * seconds
        self.due = [start] * depth
        self.latencies = []
        self.used = 0


class Simulation:
    """Does with a FairQueue what DeviceQueue does."""

    def __init__(self, monkeypatch, clients, berths=BERTHS, lag=0):
        monkeypatch.setattr(fair_queue, "time", SimpleNamespace(monotonic=lambda: self.now))
        self.now, self.clients, self.berths = 0.0, clients, berths
        self.lag = lag  # of the daemon, after each step
        self.queue = FairQueue(berths)
        self.held, self.running = [], None
        self.evictions = Counter()

    def run(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self._submit()
            if self.running and self.berths:
                self._review()
            if not self.running and (job := self.queue.peek()):
                self._start(job)
            self._compute()
        return self

    def _submit(self):
        for client in self.clients:
            while client.due and client.due[0] <= self.now:
                if client.visits:
                    client.tenant = lone_tenant()
                self.queue.push(FakeJob(client, client.due.pop(0)))

    def _start(self, job):
        self.queue.pop(job)
        job.devices["fake"], self.running = None, job
        if job not in self.held:
            self.held.append(job)
        assert len(self.held) <= self.berths + 1
        assert len({job.tenant for job in self.held}) == len(self.held)

    def _review(self):
        if not (rival := self.queue.rival_of(running := self.running)):
            return
        if rival in self.held or len(self.held) <= self.berths:
            self._start(rival)
            self.queue.put_back(running)
        elif victim := self.queue.choose_victim(self.held, running, running.seconds_run):
            self.held.remove(victim)
            self.evictions[victim] += 1
            self.running = None if victim is running else running
            victim.left = victim.client.seconds
            self.queue.finish(victim, must_run_again=True)

    def _compute(self):
        seconds = min(job.left, 2 * MS) if (job := self.running) else MS
        self.now += seconds
        if not job:
            return
        job.left -= seconds
        job.client.used += seconds
        self.queue.charge(job, seconds)
        if job.left > 0:
            return
        self.held.remove(job)
        self.running, job.left, job.steps_left = None, job.client.seconds, job.steps_left - 1
        self.now += self.lag
        self.queue.finish(job, job.client.seconds + self.lag)
        if job.steps_left:
            self.queue.push(job)
        else:
            job.client.latencies.append(self.now - job.sent)
            job.client.due.append(self.now + job.client.rest)


@pytest.fixture
def simulate(monkeypatch):
    return lambda clients, seconds, **options: Simulation(monkeypatch, clients, **options).run(
        seconds
    )


CROWDS = {
    "long jobs": lambda: [Client(1, depth=2, start=0.2) for _ in range(63)],
    "floods": lambda: [Client(0.3 * MS, depth=8, start=0.2) for _ in range(63)],
    "closed loops": lambda: [Client(5 * MS, rest=6 * MS, start=0.2) for _ in range(63)],
    "bursts": lambda: [Client(10 * MS, rest=0.5, start=0.2) for _ in range(63)],
    "quick visitors": lambda: [Client(MS, start=0.2, visits=True) for _ in range(256)],
    "slow visitors": lambda: [Client(1, start=0.2, visits=True) for _ in range(256)],
}


@pytest.mark.parametrize("crowd", CROWDS)
@pytest.mark.parametrize(("seconds", "steps"), [(0.1 * MS, 1), (6 * MS, 1), (MS, 5)])
def test_a_camera_goes_ahead_of_any_crowd(simulate, crowd, seconds, steps):
    camera = Client(seconds, rest=FRAME - seconds * steps, steps=steps)
    simulate([camera, *CROWDS[crowd]()], 1)
    assert max(camera.latencies) < 40 * MS
    assert len(camera.latencies) >= 20


@pytest.mark.parametrize("berths", [0, BERTHS])
def test_busy_tenants_get_equal_time_whatever_their_jobs_take(simulate, berths):
    clients = [Client(seconds, depth=2) for seconds in (0.2 * MS, 3 * MS, 15 * MS, 0.1)]
    simulate(clients, 4, berths=berths)
    assert [client.used for client in clients] == pytest.approx([1] * 4, abs=0.12)


def test_long_steps_share_the_berths_by_time_and_are_seldom_evicted(simulate):
    clients = [Client(seconds, depth=2) for seconds in (0.05, 0.1, 0.2, 0.3, 0.3)]
    simulation = simulate([*clients, Client(MS, rest=FRAME)], 10)
    assert [client.used for client in clients] == pytest.approx([1.94] * 5, abs=0.35)
    assert max(simulation.evictions.values()) <= 2
    assert len(simulation.evictions) <= len(clients)


@pytest.mark.parametrize("berths", [0, BERTHS])
@pytest.mark.parametrize("seconds", [MS, 15 * MS, 0.1])
def test_a_stream_of_new_tenants_does_not_starve_an_old_one(simulate, berths, seconds):
    old = Client(seconds, depth=2)
    visitors = [Client(seconds, visits=True, start=0.3) for _ in range(4)]
    simulation = simulate([old, *visitors], 1, berths=berths)
    before = len(old.latencies)
    simulation.run(100 * seconds)
    assert len(old.latencies) - before >= 4


@pytest.mark.parametrize("seconds", [0.2 * MS, 10 * MS, 0.5])
@pytest.mark.parametrize("count", [1, 8])
def test_background_tenants_together_get_a_twentieth_beside_a_busy_one(simulate, seconds, count):
    batch = [Client(seconds, depth=2, background=True) for _ in range(count)]
    simulate([Client(2 * MS, depth=2), *batch], 4)
    assert sum(client.used for client in batch) == pytest.approx(0.2, abs=0.03)


def test_background_work_gets_all_that_is_left_and_yields_at_once(simulate):
    camera, batch = Client(5 * MS, rest=FRAME), Client(0.5, depth=2, background=True)
    simulate([camera, batch], 2)
    assert camera.used + batch.used == pytest.approx(2, abs=0.01)
    assert max(camera.latencies) < 8 * MS


def test_a_lagging_daemon_does_not_multiply_the_wait_behind_tiny_jobs(simulate):
    camera = Client(15 * MS, rest=FRAME, steps=2)
    simulate([camera, *[Client(0.02 * MS, depth=8, start=0.2) for _ in range(8)]], 2, lag=MS)
    assert max(camera.latencies) < 45 * MS
    assert len(camera.latencies) > 20


def test_one_slow_frame_does_not_send_a_camera_behind_the_long_jobs(simulate):
    camera = Client(4 * MS, rest=FRAME)
    simulation = simulate([camera, *CROWDS["long jobs"]()], 0.4)
    camera.seconds = 60 * MS
    while max(camera.latencies) < camera.seconds and simulation.now < 1:
        simulation.run(MS)
    camera.seconds, before = 4 * MS, len(camera.latencies)
    simulation.run(1)
    assert len(camera.latencies) - before >= 15
    assert max(camera.latencies[before:]) < 40 * MS


@pytest.mark.parametrize("crowd", ["floods", "slow visitors"])
def test_a_camera_that_is_catching_up_stays_ahead(monkeypatch, crowd):
    camera = Client(5 * MS, rest=FRAME)
    simulation = Simulation(monkeypatch, [camera, *CROWDS[crowd]()]).run(1)
    camera.rest, before = 0, len(camera.latencies)
    simulation.run(0.6)
    assert len(camera.latencies) - before >= 20
    simulation.run(0.6)
    used = camera.used
    simulation.run(1)
    assert camera.used - used < 0.04, "one that never rests is no longer light"


def test_a_line_keeps_its_order_and_forgets_those_who_left():
    line, ranks, chance = Line(), {}, random.Random(0)
    for _ in range(3000):
        member = chance.randrange(1, 40)
        if ranks.pop(member, None):
            line.leave(member)
        else:
            ranks[member] = new_rank(chance.randrange(20))
            line.join(member, ranks[member])
        assert line.first() == min(ranks, key=ranks.get, default=None)
        assert len(line._heap) < 100
