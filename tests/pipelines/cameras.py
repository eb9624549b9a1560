"""Cameras whose every frame says which camera and which moment it is."""

import asyncio
import json

import numpy as np

import evrun
from evrun import ops
from tests.media.videos import h264_packets, write

LEVELS = {"door": 20, "till": 60}  # of each camera's first frame; each frame is one brighter
LAP = 20
COUNT = evrun.Pipeline(levels=ops.Histogram())


def flat_frames(first, size=(64, 48), count=LAP):
    width, height = size
    chroma = np.full((height // 2, width // 2, 1), 128, np.uint8)
    levels = range(first, first + count)
    return [[np.full((height, width, 1), level, np.uint8), chroma, chroma] for level in levels]


def recording(folder, first, count=LAP):
    options = {"qp": "0", "preset": "ultrafast", "g": "5"}
    return write(folder / f"{first}.mp4", flat_frames(first, count=count), options=options)


def packets(first):
    return h264_packets(flat_frames(first))


def write_settings(folder, cameras, more='[pipelines.levels.levels]\nstage = "histogram"\n'):
    """A camera with no location gets the recording of its name."""
    lines = []
    for name, fields in cameras.items():
        fields = fields or {"location": recording(folder, LEVELS[name]).name}
        lines += [f"[cameras.{name}]", *(f"{key} = {json.dumps(v)}" for key, v in fields.items())]
    (folder / "evrun.toml").write_text("\n".join([*lines, more]))
    return folder / "evrun.toml"


def level_of(seen):
    counts = np.asarray(seen["levels"]["counts"])
    assert counts.max() == counts.sum() == seen.size[0] * seen.size[1]
    return int(counts.argmax())


async def take(results, count):
    return [await anext(results) for _ in range(count)]


async def first_of(client, cameras, pipeline=COUNT):
    async with client.watch(pipeline, cameras) as results:
        return await anext(results)


async def until(condition, results):
    """Every observation up to the first that meets it."""
    seen = []
    async with asyncio.timeout(45):
        while not seen or not condition(seen[-1]):
            seen.append(await anext(results))
    return seen


def assert_own_frames(observations, first):
    """Each is that camera's, and between discontinuities its id gives its moment."""
    offset, last_id = None, -1
    for seen in observations:
        assert first <= level_of(seen) < first + LAP
        assert seen.id > last_id
        own = (level_of(seen) - seen.id) % LAP
        assert seen.discontinuity or offset in (None, own)
        offset, last_id = own, seen.id
