"""Sends a source's packets to the daemon."""

import asyncio
import contextlib
import dataclasses
import math
import time
from collections.abc import AsyncIterator

from evrun.backoff import Backoff
from evrun.client.client import Client
from evrun.client.connection.session import Duplex
from evrun.errors import ClientClosed, Error, ResourceExhausted, Unavailable
from evrun.media.video.forwarder import SourceForwarder
from evrun.media.video.source import SourceLike, as_source
from evrun.media.video.source_thread import describe, positive_seconds
from evrun.media.video.stats import log
from evrun.v1 import pipeline_service_pb2 as pb
from evrun.wire.errors import blames_budget
from evrun.wire.names import checked_name

LONGEST_BACKOFF_SECONDS = 2

_PUBLISH = "/evrun.v1.PipelineService/Publish"


def is_passing(error: Error) -> bool:
    """Whether a live stream should try again."""
    is_budget = isinstance(error, ResourceExhausted) and blames_budget(str(error))
    return is_budget or isinstance(error, Unavailable)


class Uplink:
    """One source's requests, over one Publish call after another."""

    def __init__(self, forwarder: SourceForwarder, start: pb.PublishStart) -> None:
        self.forwarder = forwarder
        self._start = pb.PublishRequest(start=start).SerializeToString()
        self._is_private, self._has_sent = start.is_private, False
        self._header: bytes | None = None  # of the packets that come next

    @contextlib.asynccontextmanager
    async def opened(self, client: Client) -> AsyncIterator[tuple[Duplex, str]]:
        """Gives the call, and the name under which the camera can be watched."""
        with (await client._reconnector.stream()).calls.open(_PUBLISH) as call:
            await call.write(self._start)
            yield call, pb.PublishResponse.FromString(await call.first()).camera

    async def send(self, call: Duplex) -> None:
        """Returns when the source or the call has ended."""
        # What waited through an outage would be taken for new.
        since, self._has_sent = time.monotonic() if self._has_sent else -math.inf, True
        if self._header:
            await call.write(self._header)
        while request := await self.forwarder.take(since):
            if self._is_private and request.HasField("outage"):
                request.outage = "its client has lost it"  # the reason has its location for a name
            data = request.SerializeToString()
            if not request.HasField("packet"):
                self._header = data if request.HasField("header") else None
            if not await call.write(data):
                return


@contextlib.asynccontextmanager
async def publish(
    client: Client, source: SourceLike, name: str, timeout: float, wait: bool
) -> AsyncIterator[None]:
    named = dataclasses.replace(as_source(source, None), name=checked_name(name, "name"))
    forwarder = SourceForwarder(named, positive_seconds(timeout, "timeout"), loops=True)
    uplink, has_opened = Uplink(forwarder, pb.PublishStart(name=name)), asyncio.Event()
    task = None
    try:
        await forwarder.require_start(wait)
        task = asyncio.create_task(_keep_publishing(client, uplink, has_opened))
        task.add_done_callback(lambda _: has_opened.set())
        await has_opened.wait()
        if not task.done():
            yield
        if task.done() and (error := task.result()):
            raise error
    finally:
        forwarder.stop()
        if task:
            task.cancel()
        await asyncio.gather(*filter(None, [task]), forwarder.close(), return_exceptions=True)


async def _keep_publishing(
    client: Client, uplink: Uplink, has_opened: asyncio.Event
) -> BaseException | None:
    """Returns why it cannot go on."""
    backoff, name, is_away = Backoff(LONGEST_BACKOFF_SECONDS), uplink.forwarder.source.name, False
    while True:
        is_open = False
        try:
            async with uplink.opened(client) as (call, _):
                has_opened.set()
                backoff.reset()
                if is_away:
                    log.info("%r has a daemon again", name)
                is_open, is_away = True, False
                await _send_until_either_ends(uplink, call)
            failure = uplink.forwarder.error
        except Error as error:
            failure = error
            # After a restart the name may be taken for a while, by our own broken connection.
            may_pass = is_passing(error) or not is_open
            if has_opened.is_set() and may_pass and not isinstance(error, ClientClosed):
                if not is_away:
                    log.warning("%r is held up: %s; retrying", name, error)
                is_away = True
                await asyncio.sleep(backoff.seconds())
                continue
        if failure and has_opened.is_set():  # it is raised only when the block ends
            log.warning("%r is no longer published: %s", name, describe(failure))
        uplink.forwarder.stop()
        return failure


async def _send_until_either_ends(uplink: Uplink, call: Duplex) -> None:
    """Raises why the call ended, unless the source ended first."""
    tasks = [asyncio.create_task(work) for work in (uplink.send(call), call.read())]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        if not uplink.forwarder.error:
            await tasks[1]
            raise Unavailable("the daemon ended the call")
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
