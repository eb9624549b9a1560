"""A new program's way to its first result, against one that only imports OpenCV and NumPy."""

import asyncio
import os
import sys
from functools import partial

from bench.measure import Row, awaited_medians
from bench.service.rig import Rig

_FIRST_JOB = """
import asyncio, evrun, numpy

async def main():
    async with evrun.local() as client:
        (counts,) = await client.run(evrun.ops.Histogram(), numpy.zeros((32, 32, 1), "uint8"))
    assert numpy.asarray(counts)[0] == 32 * 32

asyncio.run(main())
"""
_IMPORTS = "import cv2, numpy"


async def first_result(rig: Rig) -> Row:
    """Each time is a whole process's, from its start to its exit."""
    sides = {"ours": partial(_python, _FIRST_JOB), _IMPORTS: partial(_python, _IMPORTS)}
    times = await awaited_medians(sides, rig.seconds, is_long=True)
    return Row.against_fastest(times, required=None, goal=2, at_most=True)


async def _python(program: str) -> None:
    """With compiled modules, as an install has, and without the limits on the peers' threads."""
    unwanted = ("PYTHONDONTWRITEBYTECODE", "_NUM_THREADS")
    environment = {name: text for name, text in os.environ.items() if not name.endswith(unwanted)}
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", program, env=environment)
    if status := await process.wait():
        raise AssertionError(f"this program exited with {status}: {program}")
