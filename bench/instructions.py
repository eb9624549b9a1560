"""Counts the instructions that each Arm tier executes for the kernel benchmarks, under QEMU.
`make instructions` builds the firmware and the plugin, and runs this. A count is not a time."""

import argparse
import asyncio
import contextlib
import os
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.table import Table

import evrun
from bench.cases import CASES
from bench.comparison import KernelJob, kernel_timer
from bench.daemon import running_daemon

_TIERS = ("scalar", "neon", "neonfp16")
_CASES = {
    name.removesuffix(", planes first").removesuffix(", against memcpy"): make
    for name, make in CASES.items()
    if not name.endswith(
        ("colour first", "against libraries")
    )  # the same job, against another peer
}


def _so_far(counter: Path) -> int:
    return int.from_bytes(counter.read_bytes(), sys.byteorder)


async def _count(address: str, job: KernelJob, counter: Path) -> int:
    async with evrun.connect(address) as client:
        run = await kernel_timer(client, job)  # this maps the buffers, and checks the bytes
        before = _so_far(counter)
        await run(1)
        executed = _so_far(counter) - before
    if not executed:
        sys.exit("Nothing was counted. Run this through `make instructions`.")
    return executed


def _table(only: str, counter: Path) -> Table:
    table = Table("Case", *_TIERS, title="Millions of instructions (the scalar tier's over these)")
    with contextlib.ExitStack() as stack:
        daemons = [stack.enter_context(running_daemon(1, "--isa", isa)) for isa in _TIERS]
        for name, make in _CASES.items():
            if only.lower() in name.lower():
                job = make().ours
                scalar, *others = (asyncio.run(_count(d.unix, job, counter)) for d in daemons)
                cells = (f"{count / 1e6:.2f} ({scalar / count:.1f})" for count in others)
                table.add_row(name, f"{scalar / 1e6:.2f}", *cells)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="the cases whose names contain this")
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as folder:
        counter = Path(folder, "counter")
        counter.write_bytes(bytes(8))
        os.environ["INSTRUCTION_COUNTER"] = str(counter)
        Console().print(_table(only, counter))


if __name__ == "__main__":
    main()
