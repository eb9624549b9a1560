"""One camera, which is decoded for as long as anybody watches it."""

import asyncio
import copy
import time
from collections import deque
from collections.abc import Callable
from typing import Any, Literal

import structlog

from evrun.daemon.memory.budget import Account
from evrun.daemon.pipelines.processes import Order, Processes
from evrun.errors import Error, InvalidRequest, ResourceExhausted, Unavailable
from evrun.v1.pipeline_service_pb2 import PublishRequest
from evrun.wire.pipeline_link import PART_WEIGHT, RECORDING_WINDOW, Body, Message, error_fields

Kind = Literal["configured", "published", "private"]

_STATES = (PublishRequest.HEADER_FIELD_NUMBER, PublishRequest.OUTAGE_FIELD_NUMBER)
_PART_SECONDS, _HEADER_SECONDS, _BURST_SECONDS = 0.001, 0.1, 1
_CRASH_SECONDS = 60  # for which a crash is held against those who were in the process
_CRASHES_TO_PART, _CRASHES_TO_CLOSE = 2, 4

_log = structlog.get_logger()


class Crashes:
    """The recent deaths of the processes that a camera, or any camera of one peer, was in."""

    def __init__(self) -> None:
        self._recent = deque[tuple[float, str, set[object]]]()  # when, the process, and who

    def add(self, process: str, *suspects: object) -> None:
        if not self._recent or self._recent[-1][1] != process:
            self._recent.append((time.monotonic(), process, set()))
        self._recent[-1][2].update(suspects)

    def count(self, suspect: object) -> int:
        while self._recent and self._recent[0][0] < time.monotonic() - _CRASH_SECONDS:
            self._recent.popleft()
        return sum(suspect in suspects for _, _, suspects in self._recent)


class Camera:
    """The operator's camera. Each watcher is told "restart" or "end" when it must."""

    kind: Kind = "configured"
    is_recording = False

    def __init__(
        self, name: str, processes: Processes, account: Account, source: dict[str, Any] | None
    ) -> None:
        self.name, self.source = name, source
        self.watchers: dict[object, Callable[[Message], None]] = {}
        self.feed: Order | None = None
        self.error: Error | None = None  # why it has gone
        self.last_failure = ""
        self._processes, self._account = processes, account

    async def decoding(self) -> Order:
        """Give the feed's process an order before awaiting anything else."""
        while not self.feed or self.feed.process.has_ended:
            self._require_open()
            if self.feed:  # we have yet to be told
                self._on_message(Message("lost", 0, {}))
                continue
            process = await self._processes.get(*self._placement())
            if not self.feed:
                self._require_open()
                fields: dict[str, Any] = {
                    "name": self._label,
                    "is_recording": self.is_recording,
                    "source": self.source,
                }
                self.feed = process.order("feed", self._account, self._on_message, **fields)
                self.last_failure = ""
                self._on_opened(self.feed)
        return self.feed

    def leave(self, watcher: object) -> None:
        del self.watchers[watcher]
        if not self.watchers:
            self._stop_decoding()

    def change(self, source: dict[str, Any]) -> None:
        self.source, self.last_failure = source, ""
        self._tell(Message("restart", 0, {}))
        self._stop_decoding()

    def end(self, error: Error) -> None:
        if not self.error:
            self.error = error
            self._tell(Message("end", 0, {"error": error_fields(error)}))
            self._stop_decoding()

    def figures(self) -> dict[str, Any]:
        figures: dict[str, Any] = {"state": "failed" if self.last_failure else "idle"}
        if self.feed:
            figures = {"state": "connecting"} | self.feed.figures
        figures.setdefault("error", self.last_failure)
        return figures | {"name": self.name, "kind": self.kind, "watchers": len(self.watchers)}

    @property
    def _label(self) -> str:
        return self.name

    def _placement(self) -> tuple[str, str]:
        return "cameras", ""

    def _on_opened(self, feed: Order) -> None:
        """The process has just been told of it."""

    def _on_message(self, message: Message) -> None:
        if message.kind == "log":
            log = _log.warning if message.fields["is_warning"] else _log.info
            log("camera", camera=self.name, text=message.fields["text"])
        elif message.kind in ("lost", "end"):
            self.last_failure = message.fields.get("error", {}).get("message", "")
            self._tell(message)
            self._stop_decoding()

    def _require_open(self) -> None:
        if self.error:
            raise copy.copy(self.error)

    def _tell(self, message: Message) -> None:
        for tell in self.watchers.values():
            tell(message)

    def _stop_decoding(self) -> None:
        if self.feed:
            self.feed.close()
            self.feed = None


class PublishedCamera(Camera):
    """Its bytes are a client's, so it is decoded apart from the operator's cameras."""

    def __init__(
        self,
        name: str,
        processes: Processes,
        account: Account,
        crashes: Crashes,
        origin: str,
        label: str | None,
        is_recording: bool,
    ) -> None:
        """Only a private one has a `label`, which is what its messages call it."""
        super().__init__(name, processes, account, None)
        self.kind = "published" if label is None else "private"
        self.is_recording = is_recording
        self.has_ended = asyncio.Event()
        self.cause: Error | None = None  # for its publisher
        self._crashes, self._origin, self._own_label = crashes, origin, label
        self._identity = object()  # a later camera may have its name
        self._state: Body | None = None  # its latest header or outage, for a new decoder
        self._due = 0.0
        self._room, self._has_room = 0, asyncio.Event()

    async def put(self, field: int, request: Body) -> None:
        """A live camera's packets go nowhere while nobody watches. A recording's wait."""
        while self.is_recording and self._room <= 0:
            self._has_room.clear()
            await self._has_room.wait()
        if not self.is_recording:
            await self._pace(_HEADER_SECONDS if field in _STATES else _PART_SECONDS)
        self._room -= sum(map(len, request)) + PART_WEIGHT
        if field in _STATES:
            self._state = request
        elif field == PublishRequest.FRAME_FIELD_NUMBER:
            self._state = None
        elif field == PublishRequest.PACKET_FIELD_NUMBER and not self._state:
            raise InvalidRequest("packet", "must follow a header")
        if feed := self.feed:
            feed.send("part", request)
            await feed.process.link.flushed()

    def leave(self, watcher: object) -> None:
        super().leave(watcher)
        if self.kind == "private":
            self.end(Unavailable("its watch has ended"))

    def end(self, error: Error) -> None:
        """Other programs' watchers wait for the name to be published again."""
        if not self.error:
            self.cause = error
            reason = error.reason if isinstance(error, InvalidRequest) else str(error)
            super().end(error if self.kind == "private" else Unavailable(reason))
            self.has_ended.set()

    @property
    def _label(self) -> str:
        return self._own_label or self.name

    def _placement(self) -> tuple[str, str]:
        """Suspects get a process of their own, which shows who is to blame and spares the rest."""
        if self._crashes.count(self._identity) >= _CRASHES_TO_PART:
            return "publishers", f"camera {self.name}"
        if self._crashes.count(self._origin) >= _CRASHES_TO_PART:
            return "publishers", f"peer {self._origin}"
        return "publishers", ""

    def _on_opened(self, feed: Order) -> None:
        if self._state:
            feed.send("part", self._state)
        self._add_room(RECORDING_WINDOW)

    def _on_message(self, message: Message) -> None:
        if message.kind == "room":
            self._add_room(message.fields["nbytes"])
        elif self.kind == "published" and isinstance(message.error, ResourceExhausted):
            super()._on_message(message)  # there was no room to decode it, which may pass
        elif message.kind == "end":
            self.end(message.error or Unavailable("its decoder has ended"))
        elif message.kind == "lost" and self.feed:
            self._crashes.add(self.feed.process.peer, self._identity, self._origin)
            if (count := self._crashes.count(self._identity)) >= _CRASHES_TO_CLOSE:
                _log.warning("publisher closed", camera=self.name, peer=self._origin, crashes=count)
                reason = (
                    f"crashed its decoder {count} times in {_CRASH_SECONDS} s, so it was closed"
                )
                self.end(InvalidRequest("source", f"{self._label!r} {reason}"))
            elif self.is_recording:
                self.end(Unavailable("its decoder died"))
            else:
                super()._on_message(message)

    async def _pace(self, seconds: float) -> None:
        """A flood of tiny messages would take the process that all publishers share."""
        now = time.monotonic()
        self._due = max(self._due, now - _BURST_SECONDS) + seconds
        if self._due > now:
            await asyncio.sleep(self._due - now)

    def _add_room(self, nbytes: int) -> None:
        self._room += nbytes
        self._has_room.set()
