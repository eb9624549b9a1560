"""Clients take turns on the event loop. Their work is counted on a clock that they move."""

import asyncio
from types import SimpleNamespace

import pytest

from evrun.daemon import turns
from evrun.daemon.turns import TURN_SECONDS, Share, Turns


@pytest.fixture
def loop(monkeypatch):
    clock, shared, done = SimpleNamespace(now=1.0), Turns(), []
    monkeypatch.setattr(turns, "monotonic", lambda: clock.now)

    def start(name, pieces, seconds=TURN_SECONDS * 1.1, is_background=False, share=None):
        share = share or Share(shared, is_background)

        async def work():
            for _ in range(pieces):
                await share.turn()
                clock.now += seconds
                done.append(name)

        return asyncio.create_task(share.metered(work))

    async def until(count):
        while len(done) < count:  # noqa: ASYNC110
            await asyncio.sleep(0)

    return SimpleNamespace(start=start, done=done, until=until, turns=shared, clock=clock)


async def test_a_light_client_overtakes_sixty_busy_ones(loop):
    busy = [loop.start("busy", 10) for _ in range(60)]
    for arrival in (130, 250, 401):
        await loop.until(arrival)
        await loop.start("light", 1, TURN_SECONDS / 10)
        assert len(loop.done) - arrival < 8
    await asyncio.gather(*busy)


async def steady_light_client(loop):
    share = Share(loop.turns)
    for _ in range(10):
        loop.clock.now += 1 / 30
        await loop.start("earlier", 1, TURN_SECONDS / 2, share=share)
    return share


async def test_a_steady_light_client_goes_ahead_of_a_burst_of_new_ones(loop):
    light = await steady_light_client(loop)
    burst = [loop.start("new", 5) for _ in range(60)]
    await loop.until(12)
    await loop.start("light", 5, share=light)
    assert len(loop.done) < 12 + 15
    await asyncio.gather(*burst)


async def test_many_light_clients_of_one_busy_process_wait_for_another_process(loop):
    crowd = [Share(loop.turns, origin="pid 1") for _ in range(40)]
    light = Share(loop.turns, origin="pid 2")
    for _ in range(10):
        loop.clock.now += 1 / 30
        await asyncio.gather(*(loop.start("earlier", 1, share=share) for share in crowd))
        await loop.start("earlier", 2, share=light)
    burst = [loop.start("crowd", 3, share=share) for share in crowd]
    await loop.until(arrival := len(loop.done) + 2)
    await loop.start("light", 3, share=light)
    assert len(loop.done) < arrival + 12
    await asyncio.gather(*burst)


async def test_savings_run_out(loop):
    light = await steady_light_client(loop)
    busy = [loop.start("busy", 40) for _ in range(10)]
    await loop.until(50)
    await loop.start("light", 80, share=light)
    assert loop.done[50:100].count("light") >= 30 > loop.done[150:330].count("light")
    await asyncio.gather(*busy)


async def test_a_new_client_that_asks_for_little_goes_ahead_of_floods(loop):
    busy = [loop.start("busy", 10) for _ in range(60)]
    await loop.until(200)
    share = Share(loop.turns)
    for _ in range(30):  # far more than a newcomer has saved, and with no rest
        await loop.start("light", 1, TURN_SECONDS / 2, share=share)
    assert len(loop.done) < 200 + 30 * 5
    await asyncio.gather(*busy)


async def test_one_accident_costs_a_client_a_few_rounds(loop):
    unlucky, busy = Share(loop.turns), [loop.start("busy", 40) for _ in range(10)]
    await loop.until(20)
    unlucky.charge(1.0)
    await loop.start("unlucky", 1, share=unlucky)
    assert len(loop.done) < 100
    await asyncio.gather(*busy)


async def test_time_is_shared_equally_whatever_the_size_of_the_pieces(loop):
    await asyncio.gather(loop.start("large", 100, 0.003), loop.start("small", 1000, 0.0003))
    assert 45 <= loop.done[:550].count("large") <= 55


async def test_background_work_gets_a_little_and_then_the_rest(loop):
    await asyncio.gather(loop.start("batch", 100, is_background=True), loop.start("live", 160))
    assert 5 <= loop.done[:160].count("batch") <= 15


async def test_new_clients_do_not_starve_an_old_one(loop):
    old = loop.start("old", 5)
    while not old.done():
        await asyncio.gather(*(loop.start("new", 1) for _ in range(3)))
        assert len(loop.done) < 200


async def test_a_cancelled_client_holds_up_nobody(loop):
    tasks = [loop.start(name, 20) for name in range(4)]
    await loop.until(10)
    tasks[1].cancel()
    tasks[2].cancel()
    await asyncio.gather(tasks[0], tasks[3])
    assert loop.done.count(0) == loop.done.count(3) == 20 > loop.done.count(1)
