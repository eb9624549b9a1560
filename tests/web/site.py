"""A daemon's live page, and a program that talks to it as the page's script does."""

import contextlib
import json
import re
import struct

import aiohttp

MARKUP = "<img src=x onerror=alert(1)>"
PIPELINES = """
[pipelines.levels.picture]
stage = "histogram"
[pipelines.corners.picture]
stage = "fast"
capacity = 100
[pipelines.shop.objects]
stage = "detect"
model = "things"
track = true
[pipelines.shop.kinds]
stage = "classify"
model = "colour"
of = "objects"
[pipelines.masks.objects]
stage = "detect"
model = "shapes"
[pipelines.broken.objects]
stage = "detect"
model = "missing"
"""


def link_of(daemon):
    return re.search(r"https?://\S+", daemon.output())[0]


def url_of(daemon):
    return link_of(daemon).partition("#")[0]


def token_of(daemon):
    return link_of(daemon).partition("#token=")[2]


def unpack(message):
    end = 4 + struct.unpack_from(">I", message)[0]
    return json.loads(message[4:end]), message[end:]


class Script:
    def __init__(self, websocket):
        self.websocket = websocket

    async def open(self, number, is_retry=False, **view):
        """With no view, it is the status."""
        await self.websocket.send_json({"open": number, "view": view or None, "is_retry": is_retry})
        return await self._facts(number)

    async def next(self, number):
        await self.websocket.send_json({"next": number})
        return await self._facts(number)

    async def _facts(self, number):
        message = await self.websocket.receive_bytes()
        assert message[:4] == struct.pack(">I", number)
        return unpack(message[4:])[0]


@contextlib.asynccontextmanager
async def script(daemon, token=None, **options):
    async with (
        aiohttp.ClientSession() as session,
        session.ws_connect(url_of(daemon) + "live", **options) as websocket,
    ):
        await websocket.send_str(token_of(daemon) if token is None else token)
        yield Script(websocket)


async def ask(daemon, path, method="GET", **options):
    async with (
        aiohttp.ClientSession() as session,
        session.request(method, url_of(daemon) + path, **options) as response,
    ):
        return response, await response.read()
