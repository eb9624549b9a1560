"""Carries out the daemon's orders, and reports on them."""

import asyncio
import gc
import logging
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from evrun.errors import Error, Unavailable
from evrun.media.video.stats import log
from evrun.pipelines.process.daemon import Daemon, open_client
from evrun.pipelines.process.feed import Feed
from evrun.pipelines.process.observing import as_error
from evrun.pipelines.process.picture import apply_to_picture
from evrun.pipelines.process.tap import Tap
from evrun.process_memory import return_freed_memory
from evrun.v1.session_pb2 import SessionResponse
from evrun.wire.pipeline_link import REPORT_SECONDS, Message, PipelineLink


async def serve(connection: socket.socket) -> None:
    """Returns when the daemon hangs up."""
    link = await PipelineLink.over(connection)
    if not (first := await link.receive()):
        return
    client = await open_client(SessionResponse.FromString(b"".join(first.body)).welcome)
    orders = _Orders(Daemon(link, client, first.fields["most_pixels"]), first.fields["threads"])
    log.addHandler(orders)
    log.setLevel(logging.INFO)
    orders.report()
    while message := await link.receive():
        try:
            orders.carry_out(message)
        except Exception as error:
            orders.fail(message.order, as_error(error))


class _Orders(logging.Handler):
    """It also passes on what `evrun.media` logs, to whoever owns that thread's camera."""

    def __init__(self, daemon: Daemon, threads: int) -> None:
        super().__init__()
        self._daemon, self._loop = daemon, asyncio.get_running_loop()
        self._feeds: dict[int, Feed] = {}
        self._taps: dict[int, Tap] = {}
        self._pictures: set[asyncio.Task[None]] = set()
        self._decoders = ThreadPoolExecutor(threads, "evrun picture")
        self._has_garbage = False

    def carry_out(self, message: Message) -> None:
        daemon, order, fields = self._daemon, message.order, message.fields
        match message.kind:
            case "credit" if tap := self._taps.get(order):
                tap.add_credit(fields["count"])
            case "part" if feed := self._feeds.get(order):
                feed.put(b"".join(message.body))
            case "answer":
                daemon.on_answer(message)
            case "picture":
                task = asyncio.create_task(apply_to_picture(daemon, message, self._decoders))
                self._pictures.add(task)
                task.add_done_callback(self._pictures.discard)
                self._has_garbage = True
            case "feed":
                self._feeds[order] = Feed(daemon, order, **fields)
            case "tap":
                if not (feed := self._feeds.get(fields["feed"])):
                    raise Unavailable("the camera has closed")
                self._taps[order] = Tap(daemon, message, feed)
            case "finish" if tap := self._taps.get(order):
                tap.drain()
            case "close":
                self._close(order)

    def fail(self, order: int, error: Error) -> None:
        self._daemon.end(order, error)
        self._close(order, error)

    def report(self) -> None:
        self._loop.call_later(REPORT_SECONDS, self.report)
        orders: dict[int, Any] = self._feeds | self._taps
        self._daemon.link.send("report", figures=[(n, o.figures()) for n, o in orders.items()])
        if self._has_garbage and not self._pictures:
            self._has_garbage = False
            gc.collect()
            return_freed_memory()

    def emit(self, record: logging.LogRecord) -> None:
        self._loop.call_soon_threadsafe(self._pass_on, threading.current_thread(), record)

    def _pass_on(self, thread: threading.Thread, record: logging.LogRecord) -> None:
        for feed in self._feeds.values():
            if feed.reader.thread is thread:
                feed.note(record.levelno, record.getMessage())

    def _close(self, order: int, error: Error | None = None) -> None:
        if tap := self._taps.pop(order, None):
            tap.close()
        elif feed := self._feeds.pop(order, None):
            feed.close(error or Unavailable("the camera has closed"))
            self._has_garbage = True
