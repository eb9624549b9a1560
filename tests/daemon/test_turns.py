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

    return SimpleNamespace(start=start, done=done, until=until, turns=shared)


async def test_a_light_client_overtakes_sixty_busy_ones(loop):
    busy = [loop.start("busy", 10) for _ in range(60)]
    for arrival in (130, 250, 401):
        await loop.until(arrival)
        await loop.start("light", 1, TURN_SECONDS / 10)
        assert len(loop.done) - arrival < 8
    await asyncio.gather(*busy)


async def test_being_idle_earns_a_few_turns_in_a_row_and_no_more(loop):
    light = Share(loop.turns)
    busy = [loop.start("busy", 40) for _ in range(20)]
    await loop.until(300)
    await loop.start("light", 12, share=light)
    assert 6 <= loop.done[300:315].count("light") <= 9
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
