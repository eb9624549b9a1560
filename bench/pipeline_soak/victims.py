"""The programs that are killed."""

import asyncio

import evrun
from bench.loads.processes import Answer
from bench.pipeline_soak.rig import CONFIGURED, LARGE, PUBLISHED, VANISHING
from evrun import media


async def watch(address: str, own_url: str, answer: Answer) -> None:
    """It answers once each of its cameras has given a frame."""
    cameras = CONFIGURED, PUBLISHED, media.Source(own_url)
    async with evrun.connect(address) as client, client.watch(LARGE, cameras) as results:
        while not all(stats.done for stats in results.stats.values()):
            await anext(results)
        answer(lambda: None)
        async for _ in results:
            pass


async def publish(address: str, url: str, answer: Answer) -> None:
    async with evrun.connect(address) as client, client.publish(url, name=VANISHING):
        answer(lambda: None)
        await asyncio.Future()
