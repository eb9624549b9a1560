"""Runs the faults round after round, and checks that what they took comes back.

A process that is killed takes its leaks with it. So there are three acts, and each judges the
processes that it spares.
"""

import asyncio
import signal
import tempfile
import time
from pathlib import Path

from bench.leaks import grown
from bench.pipeline_soak import faults
from bench.pipeline_soak.footprint import SWINGS, as_text, fill_thread_pool, footprint
from bench.pipeline_soak.rig import ROLES, Daemon, Rig, rtsp_cameras, steady_rig
from bench.pipeline_soak.witness import PATIENCE_SECONDS

_EXPECTED_IN_THE_LOG = ("pipeline process died",)


async def _spare_every_process(rig: Rig, _: int) -> None:
    async with (
        rig.disturbing(),
        asyncio.timeout(2 * PATIENCE_SECONDS),
        asyncio.TaskGroup() as tasks,
    ):
        for fault in faults.CLIENTS_FAULTS:
            tasks.create_task(fault(rig))


async def _spare_the_daemon(rig: Rig, number: int) -> None:
    """The publishers' decoder dies only once, since the daemon moves or closes its suspects."""
    await _spare_every_process(rig, number)
    for role in ROLES:
        if role != "publishers" or not number:
            await faults.kill_a_decoder(rig, role)


async def _spare_the_client(rig: Rig, number: int) -> None:
    await faults.restart_the_daemon(rig, (signal.SIGKILL, signal.SIGTERM)[number % 2])
    await _spare_every_process(rig, number)


_ACTS = (
    ("decoders are killed too", _spare_the_daemon, ("client", "daemon", "firmware")),
    ("the daemon is restarted too", _spare_the_client, ("client",)),
    (
        "only clients and cameras fail",
        _spare_every_process,
        ("client", "daemon", "firmware", *ROLES),
    ),
)


async def _play(rig: Rig, rounds: int) -> list[str]:
    missed, start = list[str](), time.monotonic()
    for title, play, judged in _ACTS:
        print(f"Pipelines, where {title}. MiB/threads/descriptors:")
        footprints = []
        for number in range(rounds):
            await play(rig, number)
            async with rig.disturbing():
                footprints.append(await footprint(rig, judged))
            print(f"{time.monotonic() - start:6.0f} s  {as_text(footprints[-1])}", flush=True)
        warm = footprints[rounds // 5 :]
        missed += (f"{name} has grown, where {title}" for name in grown(warm, SWINGS))
    for name, witness in rig.steady.items():
        losses = f"{witness.missed} dropped, and {witness.discontinuities} discontinuities"
        print(f"The steady watcher of {name} checked {witness.frames} frames, with {losses}.")
    return missed


async def _soak(folder: Path, rounds: int) -> list[str]:
    await fill_thread_pool()
    with rtsp_cameras(folder) as cameras, Daemon(folder, cameras) as daemon:
        daemon.start()
        async with steady_rig(daemon, cameras) as rig:
            missed = await _play(rig, rounds)
    lines = (line for life in daemon.lives for line in life.complaints)
    surprises = [line for line in lines if not any(text in line for text in _EXPECTED_IN_THE_LOG)]
    return missed + [f"the daemon logged {line.strip()[:200]}" for line in surprises[:1]]


def soak_pipelines(rounds: int) -> list[str]:
    """Returns what grew. A wrong frame, or a watcher that is disturbed, raises at once."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no server outlives us
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(_soak(Path(folder), rounds))
