"""What goes wrong. Each fault checks those whom it strikes, and the rig checks the others."""

import asyncio
import contextlib
import random
import signal
from collections.abc import AsyncIterator
from functools import partial

import psutil

import evrun
from bench.loads.processes import Main, in_a_process
from bench.pipeline_soak import pictures, victims
from bench.pipeline_soak.numbered import FPS, read
from bench.pipeline_soak.rig import CONFIGURED, LARGE, PUBLISHED, RESIZING, SMALL, VANISHING, Rig
from bench.pipeline_soak.witness import MOST_MISSED, PATIENCE_SECONDS, Witness

_STALL_SECONDS = 2


@contextlib.asynccontextmanager
async def _killed_at_the_end(main: Main) -> AsyncIterator[None]:
    """It waits on threads, since this event loop also sends the steady publisher's packets."""
    stack = contextlib.ExitStack()
    try:
        ask = await asyncio.to_thread(stack.enter_context, in_a_process(main))
        await asyncio.to_thread(ask)
        yield
        await asyncio.to_thread(ask)  # it has not died by itself
    finally:
        await asyncio.to_thread(stack.close)


async def stall_a_watcher(rig: Rig) -> None:
    witnesses = {name: Witness(name, rig.cameras[name]) for name in rig.steady}
    async with rig.client.watch(LARGE, list(witnesses)) as results:
        for pause in (0, _STALL_SECONDS):
            await asyncio.sleep(pause)
            for _ in range(FPS):
                seen = await anext(results)
                witnesses[seen.camera].see(seen)
    for name, witness in witnesses.items():
        if witness.discontinuities or not FPS <= witness.missed <= results.stats[name].dropped:
            noticed = f"missed {witness.missed} frames, with {witness.discontinuities} breaks"
            raise AssertionError(f"a stalled watcher {noticed}, and has {results.stats[name]}")


async def kill_a_watcher(rig: Rig) -> None:
    own = rig.cameras[VANISHING].url
    async with _killed_at_the_end(partial(victims.watch, rig.daemon.address, own)):
        await asyncio.sleep(random.uniform(0, 0.5))


async def kill_a_publisher(rig: Rig) -> None:
    """Its watcher outlives it, and goes on when another publisher takes the name."""
    url = rig.cameras[VANISHING].url
    async with contextlib.AsyncExitStack() as stack:
        async with _killed_at_the_end(partial(victims.publish, rig.daemon.address, url)):
            witness = await stack.enter_async_context(rig.watching(VANISHING))
        while any(camera.name == VANISHING for camera in await rig.client.cameras()):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        async with rig.client.publish(url, name=VANISHING):
            await witness.catch_up()
            await stack.aclose()
    if witness.discontinuities != 1:
        raise AssertionError(f"a new publisher made {witness.discontinuities} discontinuities")


async def change_size(rig: Rig) -> None:
    """As the operator's camera, and as a published one."""

    async def follow(name: str) -> None:
        async with rig.watching(name, RESIZING) as witness:
            while witness.resizes < len(rig.cameras[RESIZING].film.sizes):
                await witness.catch_up()
        if witness.missed > MOST_MISSED:
            raise AssertionError(f"{name} lost {witness.missed} frames as it changed size")

    async with rig.client.publish(rig.cameras[RESIZING].url, name="published zoom"):
        await asyncio.gather(follow(RESIZING), follow("published zoom"))


async def apply_bad_pictures(rig: Rig) -> None:
    """Good ones are in flight among them."""
    good, bad = await asyncio.to_thread(lambda: (pictures.good(), pictures.bad()))

    async def refused(what: str) -> None:
        with contextlib.suppress(evrun.InvalidRequest, evrun.ResourceExhausted):
            await rig.client.apply(SMALL, bad[what])
            raise AssertionError(f"{what} was taken for a picture")

    async def accepted(number: int) -> None:
        seen = await rig.client.apply(SMALL, good[number])
        if (shown := read(seen["cells"].array)) != (pictures.CAMERA, number):
            raise AssertionError(f"picture {number} came back as {shown}")

    await asyncio.gather(*map(refused, bad), *map(accepted, range(len(good))))


CLIENTS_FAULTS = stall_a_watcher, kill_a_watcher, kill_a_publisher, change_size, apply_bad_pictures


async def kill_a_decoder(rig: Rig, role: str) -> None:
    struck = {"cameras": [CONFIGURED], "publishers": [PUBLISHED], "pictures": []}[role]
    async with rig.disturbing(*struck):
        rig.daemon.child(role).kill()
        if role == "pictures":
            await apply_bad_pictures(rig)


async def restart_the_daemon(rig: Rig, how: signal.Signals) -> None:
    async with rig.disturbing(*rig.steady):
        daemon = rig.daemon.process
        children = daemon.children()
        daemon.send_signal(how)
        await asyncio.to_thread(_require_exit, [daemon, *children])
        await asyncio.to_thread(rig.daemon.close)
        await asyncio.to_thread(rig.daemon.start)


def _require_exit(processes: list[psutil.Process]) -> None:
    """An orphan stays a zombie where nothing reaps it, as in a container."""
    for _ in range(10 * PATIENCE_SECONDS):
        processes = psutil.wait_procs(processes, 0.1)[1]
        with contextlib.suppress(psutil.NoSuchProcess):
            if all(process.status() == psutil.STATUS_ZOMBIE for process in processes):
                return
    raise AssertionError(f"{processes} outlived the daemon's end by {PATIENCE_SECONDS} s")
