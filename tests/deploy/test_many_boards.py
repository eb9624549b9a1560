"""Calls and sessions outlive a board, behind HAProxy and with gRPC's own balancing."""

import asyncio
import contextlib
import re
import socket

import numpy as np
import pytest

import evrun
from bench.servers import reserved_address
from evrun.v1.runtime_pb2_grpc import RuntimeServiceStub
from tests.deploy.files import ROOT
from tests.deploy.fleet import AUTHORIZATION, Keys, running_boards
from tests.deploy.haproxy import needs_haproxy, running_haproxy
from tests.deploy.load import Load, copy_request, count_noise, noise
from tests.support.histograms import HistogramJobs, flat, level_counted
from tests.support.waiting import eventually


class Direct:
    """No proxy: the client has every board's address."""

    def __init__(self, boards):
        self.calls_target = "ipv4:" + ",".join(board.tcp_address for board in boards)
        self.session_target = self.calls_target

    async def sees(self, *_):
        """Each client finds out for itself."""


@pytest.fixture(params=["grpc", pytest.param("haproxy", marks=needs_haproxy)])
async def front(request, keys, boards):
    if request.param == "grpc":
        yield Direct(boards)
    else:
        async with running_haproxy(keys, boards) as proxy:
            yield proxy


def channel_to(front, keys):
    (config,) = re.findall(
        r"```json\n(.*?)```", (ROOT / "docs/guides/many-boards.md").read_text(), re.S
    )
    return keys.channel(front.calls_target, ("grpc.service_config", config))


@contextlib.asynccontextmanager
async def holding_a_call(board, keys):
    """One call of our own keeps the board draining, whatever the balancer sends it."""
    async with keys.channel(board.tcp_address) as channel:
        stub = RuntimeServiceStub(channel)
        assert await count_noise(stub, 0)  # from here on, the firmware can be found
        with board.device_paused():
            call = asyncio.create_task(count_noise(stub, 1))
            await board.holds_jobs(1)
            yield
        assert await call


async def test_execute_outlives_a_drained_board_and_a_killed_one(front, keys, boards):
    drained, killed, survivor = boards
    async with channel_to(front, keys) as channel:
        stub = RuntimeServiceStub(channel)
        large = noise(0, 2400)  # over gRPC's usual limit, both ways
        response = await stub.Execute(copy_request(large), metadata=AUTHORIZATION)
        assert response.outputs[0].data == large.tobytes()

        async with Load(stub).running() as load:
            await eventually(lambda: all(b.jobs_finished() > 3 for b in boards), "work for all")

            with drained.device_paused():
                await drained.holds_jobs(load.callers)  # each caller has come to it, and waits
                accepted = load.in_flight()
                await drained.start_draining()
                # Without health checking, every third call would fail.
                async with Load(stub).running() as meanwhile:
                    await meanwhile.succeeds_in_a_row(12)
            assert await asyncio.gather(*accepted) == [True] * load.callers
            assert await drained.exit_status() == 0

            with killed.device_paused():
                await killed.holds_jobs(load.callers)
                lost = load.in_flight()
                killed.process.kill()
                assert await asyncio.gather(*lost) == [False] * load.callers
            before = survivor.jobs_finished()
            await load.succeeds_in_a_row(12)
            assert survivor.jobs_finished() > before


async def level_seen(client, level):
    (counts,) = await client.run(evrun.ops.Histogram(), flat(level))
    return level_counted(counts)


def host_of_the_session(boards):
    (board,) = (board for board in boards if board.status().sessions)
    return board


async def test_a_session_stays_on_one_board_until_that_goes(front, keys, boards):
    async with keys.connect(front.session_target) as client:
        shares_memory = not isinstance(front, Direct)  # a proxy on loopback is no obstacle
        assert client.shared_memory == shares_memory
        first = host_of_the_session(boards)
        jobs = await HistogramJobs.prepare(client)
        for level in range(6):
            assert await level_seen(client, level) == level
        assert [board for board in boards if board.jobs_finished()] == [first]

        others = [board for board in boards if board is not first]
        async with holding_a_call(first, keys):
            await first.start_draining()
            await eventually(lambda: first.events("session closed"), "the session to end")
            await front.sees(*(board is not first for board in boards))
            assert await eventually(lambda: level_seen_or_none(client, 7)) == 7
            second = host_of_the_session(others)
            with pytest.raises(evrun.Unavailable, match="lost session"):
                await jobs.plan.submit([flat(0)])

        jobs = await HistogramJobs.prepare(client)
        with second.device_paused():
            job = await jobs.plan.submit([flat(8)])
            await second.holds_jobs(1)
            second.process.kill()
            with pytest.raises(evrun.Unavailable):
                await job
        assert await eventually(lambda: level_seen_or_none(client, 9)) == 9
        (last,) = (board for board in others if board is not second)
        assert await eventually(last.jobs_finished, "the log, which follows the reply") == 1
        assert last.status().sessions[0].shared_memory == shares_memory

    async with keys.connect(front.session_target, shared_memory=False) as remote:
        large = noise(0, 2400)[..., None]
        (counts,) = await remote.run(evrun.ops.Histogram(), large)
        assert np.array_equal(counts, np.bincount(large.ravel()))


async def level_seen_or_none(client, level):
    with contextlib.suppress(evrun.Unavailable):
        return await level_seen(client, level)
    return None


async def test_a_name_leads_past_a_full_board(tmp_path_factory, monkeypatch):
    keys = Keys(tmp_path_factory.mktemp("fleet"), "localhost")
    with reserved_address() as reserved:
        port = int(reserved.rpartition(":")[2])
        hosts = ["127.0.0.1", "127.0.0.2"]
        found = [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (host, port)) for host in hosts]
        down = ("::ffff:127.0.0.3", port)
        found.append((socket.AF_INET6, socket.SOCK_STREAM, 0, "", down))
        addresses = [f"{host}:{port}" for host in hosts]
        async with running_boards(keys.folder, keys, addresses, "--sessions=1") as boards:
            monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: found)

            def connect():  # the certificate has the name, and neither address
                return keys.connect(f"dns:///localhost:{port}", server_name=None)

            async with connect(), connect():
                assert [len(board.status().sessions) for board in boards] == [1, 1]
                with pytest.raises(evrun.ResourceExhausted, match="sessions"):
                    await connect()
