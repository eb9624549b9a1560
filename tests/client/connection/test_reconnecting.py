import asyncio
import gc
import os
import pickle
from pathlib import Path

import psutil
import pytest

import evrun
from bench.servers import reserved_address
from evrun import Unavailable, ops
from evrun.errors import SessionLost
from evrun.v1 import session_pb2
from tests.support.histograms import COUNTS, IMAGE, HistogramJobs, flat, level_counted
from tests.support.memfds import memfd
from tests.support.processes import has_ended, memfds_of, open_descriptors
from tests.support.relay import Relay
from tests.support.waiting import eventually, eventually_sync

HISTOGRAM = ops.Histogram()


@pytest.fixture(params=["unix", "tcp"])
def address(request, tmp_path_factory):
    if request.param == "unix":
        yield f"unix:{tmp_path_factory.mktemp('socket')}/s"
    else:
        with reserved_address() as reserved:
            yield reserved


@pytest.fixture
async def relay(daemon):
    async with Relay(daemon) as listening:
        yield listening


@pytest.fixture
async def relayed(relay):
    async with evrun.connect(relay.address) as connected:
        yield connected


def is_lost(client):
    """Any public way to ask would open another session."""
    return client._reconnector.latest.is_lost


async def kill(daemon, client):
    daemon.process.kill()
    daemon.process.wait()
    await eventually(lambda: is_lost(client))


async def cut(relay, client):
    await relay.cut()
    await eventually(lambda: is_lost(client))


async def stalled_attempt(relay, client, *calls):
    """Starts the calls, and returns their tasks once they wait for a new session."""
    await cut(relay, client)
    relay.flowing.clear()
    earlier = relay.accepted
    tasks = [asyncio.create_task(call) for call in calls]
    await eventually(lambda: relay.accepted > earlier)
    return tasks


async def counted(client, level, **options):
    return level_counted((await client.run(HISTOGRAM, flat(level), **options))[0])


async def test_a_client_outlives_its_daemon(start_daemon, address):
    daemon = start_daemon(listen=[address])
    async with evrun.connect(address) as client:
        jobs = await HistogramJobs.prepare(client)
        with daemon.device_paused():
            in_flight = asyncio.create_task(counted(client, 1))
            await daemon.holds_jobs(1)
            await kill(daemon, client)
        for _ in range(20):  # one channel would now be deep in its backoff
            with pytest.raises(Unavailable, match=f"no session could be opened.*{address}"):
                await client.status()

        successor = start_daemon(listen=[address])
        assert await counted(client, 2) == 2
        assert client.shared_memory
        assert successor.status().staging_bytes
        with pytest.raises(Unavailable, match="was lost"):
            await in_flight
        with pytest.raises(Unavailable, match="the plan belonged to a lost session"):
            await jobs.plan.submit([flat(3)])


async def test_every_call_of_the_client_opens_a_session(relay, relayed):
    with memfd(bytes(64)) as fd:
        for call in (
            lambda: relayed.run(HISTOGRAM, flat(1)),
            lambda: relayed.prepare(HISTOGRAM, [IMAGE]),
            lambda: relayed.alloc(1),
            lambda: relayed.empty(IMAGE),
            lambda: relayed.import_fd(fd),
            relayed.status,
        ):
            await cut(relay, relayed)
            await call()
            assert not is_lost(relayed)


async def test_what_a_lost_session_owned_says_so(relay, relayed):
    old = await HistogramJobs.prepare(relayed)
    image, counts = await old.ports(1)
    await cut(relay, relayed)
    new = await HistogramJobs.prepare(relayed)
    for name, call in [
        ("the plan", lambda: old.plan.submit([flat(1)])),
        ("the tensor", image.read),
        ("the tensor", lambda: image.write(flat(1))),
        ("the tensor", image.map().__aenter__),
        (r"inputs\[0\]", lambda: relayed.run(HISTOGRAM, image)),
        (r"inputs\[0\]", lambda: new.plan.submit([image.buffer.tensor(IMAGE)])),
        (r"outputs\[0\]", lambda: new.plan.submit([flat(1)], [counts])),
    ]:
        with pytest.raises(Unavailable, match=f"{name} belonged to a lost session"):
            await call()
    await image.free()
    await old.plan.free()


async def test_callers_share_one_attempt_and_keep_their_order(relay, relayed):
    finished = []

    async def run(level):
        finished.append(await counted(relayed, level))

    async def run_as_the_session_opens(level):
        while is_lost(relayed):  # noqa: ASYNC110 (it must see the very first moment)
            await asyncio.sleep(0)
        await run(level)

    first, *others = await stalled_attempt(relay, relayed, *map(run, range(20)))
    first.cancel()
    others.pop(4).cancel()
    relay.flowing.set()
    await asyncio.gather(*others, run_as_the_session_opens(20))
    assert finished == [level for level in range(21) if level not in (0, 5)]
    assert relay.accepted == 2


async def test_callers_share_a_failure(relay, relayed):
    calls = await stalled_attempt(relay, relayed, *(relayed.alloc(1) for _ in range(5)))
    await relay.cut()
    relay.flowing.set()  # a second attempt would succeed
    errors = await asyncio.gather(*calls, return_exceptions=True)
    assert [type(error) for error in errors] == [Unavailable] * 5


async def test_a_timeout_covers_the_attempt(relay, relayed):
    (run,) = await stalled_attempt(relay, relayed, counted(relayed, 1, timeout=0.01))
    with pytest.raises(evrun.DeadlineExceeded, match="could not be sent"):
        await run
    relay.flowing.set()
    assert await counted(relayed, 2) == 2
    assert relay.accepted == 2


async def test_closing_during_an_attempt_is_final(relay):
    tasks = asyncio.all_tasks()
    client = await evrun.connect(relay.address)
    calls = await stalled_attempt(relay, client, client.alloc(1), client.status())
    await client.close()
    relay.flowing.set()
    for call in (*calls, client.alloc(1)):
        with pytest.raises(Unavailable, match="the client is closed"):
            await call
    await eventually(lambda: asyncio.all_tasks() <= tasks, "the connection and its tasks to end")
    assert relay.accepted == 2


async def test_closing_at_any_moment_of_an_attempt_leaves_nothing(relay):
    tasks, turns, has_opened = asyncio.all_tasks(), 0, False
    while not has_opened:
        client = await evrun.connect(relay.address)
        await cut(relay, client)
        call = asyncio.create_task(client.status())
        for _ in range(turns):
            await asyncio.sleep(0)
        has_opened, turns = not is_lost(client), turns + 1 + turns // 4
        await client.close()
        (outcome,) = await asyncio.gather(call, return_exceptions=True)
        assert isinstance(outcome, Unavailable | evrun.Status)
    await eventually(lambda: asyncio.all_tasks() <= tasks, "the connections and their tasks to end")


async def test_a_status_call_in_flight_fails_when_its_session_ends(relay, relayed):
    relay.flowing.clear()
    status = asyncio.create_task(relayed.status())
    await asyncio.sleep(0)  # lets it start
    await relayed.close()
    relay.flowing.set()
    with pytest.raises(Unavailable, match="no status came"):
        await status
    await eventually(lambda: not relay.connections, "the kept error to hold no connection")


async def test_lost_sessions_leave_nothing_even_if_their_objects_are_kept(relay, relayed):
    kept = []

    async def lose_a_busy_session():
        jobs = await HistogramJobs.prepare(relayed)
        counts = await relayed.empty(COUNTS)
        async with counts.map():
            pass
        relay.flowing.clear()
        kept.append((jobs, counts, await jobs.plan.submit([flat(1)])))
        await cut(relay, relayed)
        relay.flowing.set()
        await relayed.status()

    def held():
        gc.collect()
        return len(asyncio.all_tasks()), len(open_descriptors()), len(memfds_of(os.getpid()))

    before = held()
    for _ in range(30):
        await lose_a_busy_session()
    await eventually(lambda: all(map(int.__le__, held(), before)), f"no more than {before}")


async def test_the_same_credentials_are_used_again(start_daemon, relay):
    def guarded_by(token):
        return start_daemon(env={"EVRUN_TOKEN": token * 32})

    first, other = guarded_by("a"), guarded_by("b")
    relay.lead_to(first)
    async with evrun.connect(relay.address, token="a" * 32, shared_memory=False) as client:
        relay.lead_to(other)
        await cut(relay, client)
        with pytest.raises(evrun.Unauthenticated):
            await client.alloc(1)
        relay.lead_to(first)
        assert await counted(client, 1) == 1
        assert not client.shared_memory


async def test_a_full_daemon_is_unavailable(start_daemon, relay, relayed):
    full = start_daemon("--sessions", "1")
    async with evrun.connect(full.address):
        relay.lead_to(full)
        await cut(relay, relayed)
        with pytest.raises(Unavailable, match="sessions: the daemon already serves 1"):
            await relayed.alloc(1)


async def test_a_private_daemon_is_not_replaced(start_daemon):
    others = set(psutil.Process().children())
    async with evrun.local() as client:
        (private,) = set(psutil.Process().children()) - others
        private.kill()
        await eventually(lambda: is_lost(client) and has_ended(private))
        await eventually(lambda: private.num_threads() == 1, "its exit status to be ready")
        with pytest.raises(Unavailable, match="private daemon has exited with status -9"):
            await client.status()
        assert set(psutil.Process().children()) <= others
        stranger = start_daemon(listen=[client.address])
        with pytest.raises(Unavailable, match="private daemon has exited"):
            await client.alloc(1)
        stranger.close()
    assert not Path(client.address.removeprefix("unix:")).parent.exists()


def test_the_blocking_client_outlives_its_daemon(start_daemon, address):
    daemon = start_daemon(listen=[address])
    with evrun.sync.connect(address) as client:
        image = client.empty(IMAGE)
        daemon.close()
        eventually_sync(lambda: is_lost(client._inner))
        start_daemon(listen=[address])
        assert level_counted(client.run(HISTOGRAM, flat(4))[0]) == 4
        with pytest.raises(Unavailable, match="belonged to a lost session"):
            client.run(HISTOGRAM, image)


async def test_a_lost_session_is_an_ordinary_unavailable(daemon, relay, relayed):
    with daemon.device_paused():
        in_flight = asyncio.create_task(counted(relayed, 1))
        await daemon.holds_jobs(1)
        await cut(relay, relayed)
    with pytest.raises(Unavailable, match=r"^the session with \S+ was lost") as loss:
        await in_flight
    copy = pickle.loads(pickle.dumps(loss.value))  # as a process pool would pass it on
    assert (type(copy), str(copy)) == (SessionLost, str(loss.value))


async def test_a_session_that_ends_during_a_write_keeps_its_cause(daemon):
    for _ in range(20):
        async with evrun.connect(daemon.address, shared_memory=False) as client:
            session = client._reconnector.latest
            outbox = session.transport.outbox
            outbox.next_request = lambda take=outbox.next_request: take() and b"\xff\xff"
            while not session.queue.ended:
                outbox.put(session_pb2.Command())
                await asyncio.sleep(0)
            assert "the message is not valid" in str(session.queue.ended)
