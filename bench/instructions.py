"""Counts the instructions that each Arm tier executes for the kernel benchmarks, under QEMU,
and those that OpenCV and libyuv execute for the same jobs. `make instructions` builds what this
needs, and runs it. A count is not a time."""

import argparse
import asyncio
import contextlib
import os
import shlex
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.table import Table

import evrun
from bench.arm.libraries import recipes_of
from bench.jobs import DeviceJob, HostJob
from bench.servers import running_daemon
from evkernels.catalogue import TIMED, cases_of

_TIERS = ("scalar", "neon", "neonfp16")


def _so_far(counter: Path) -> int:
    return int.from_bytes(counter.read_bytes(), sys.byteorder)


async def _count(address: str, job: HostJob, counter: Path) -> int:
    async with evrun.connect(address) as client:
        ready = await DeviceJob.prepare(client, job)  # this maps the buffers, and checks the bytes
        before = _so_far(counter)
        await ready.run()
        executed = _so_far(counter) - before
    if not executed:
        sys.exit("Nothing was counted. Run this through `make instructions`.")
    return executed


def _table(only: str, driver: list[str], counter: Path) -> Table:
    table = Table(
        "Case",
        *_TIERS,
        "Libraries",
        title="Millions of instructions (the scalar tier's over these)",
    )
    with contextlib.ExitStack() as stack:
        daemons = [stack.enter_context(running_daemon(1, "--isa", isa)) for isa in _TIERS]
        for case in cases_of(TIMED):
            if case.title and only.lower() in case.title.lower():
                job = HostJob.of(case)
                scalar, *others = (asyncio.run(_count(d.unix, job, counter)) for d in daemons)
                cells = (f"{count / 1e6:.2f} ({scalar / count:.1f})" for count in others)
                libraries = (f"{r.count(driver) / 1e6:.2f} {r.library}" for r in recipes_of(job))
                table.add_row(case.title, f"{scalar / 1e6:.2f}", *cells, "\n".join(libraries))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the cases whose names contain this")
    parser.add_argument("--driver", required=True, help="the command that runs libraries.cpp")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        counter = Path(folder, "counter")
        counter.write_bytes(bytes(8))
        os.environ["INSTRUCTION_COUNTER"] = str(counter)
        Console().print(_table(arguments.only, shlex.split(arguments.driver), counter))


if __name__ == "__main__":
    main()
