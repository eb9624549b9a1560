"""The daemon, as a pipeline process sees it: a link for orders, and a session for jobs."""

import asyncio
import contextlib
import copy
import itertools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from evrun.client.client import Client
from evrun.client.connection.channel import ChannelTransport
from evrun.client.connection.session import ClientSession, Reconnector
from evrun.client.jobs import Result
from evrun.client.transfer.shared_memory import attach
from evrun.errors import Error, Unavailable
from evrun.pipelines.messages import decode_pipeline
from evrun.pipelines.pipeline import Pipeline
from evrun.v1 import session_pb2 as pb
from evrun.wire.pipeline_link import Message, PipelineLink, error_fields
from evrun.wire.session_stream import OnReply, Outbox

_STAGES_AT_ONCE = 4

# The devices that have run the jobs of the stage that this task works on, in order.
devices_used = ContextVar[dict[str, None]]("devices_used")


class _NotingClient(Client):
    async def run(self, *arguments: Any, **keywords: Any) -> Result:
        result = await super().run(*arguments, **keywords)
        devices_used.get({}).update(dict.fromkeys(result.device.split("+")))
        return result


@dataclass(frozen=True)
class Guest:
    """A watch or a caller, for whom this process works."""

    client: Client  # whose jobs take that tenant's turns on a device
    is_background: bool
    places: asyncio.Semaphore  # for its stages, so that this process's own loop is shared too


class Daemon:
    def __init__(self, link: PipelineLink, client: Client, most_pixels: int) -> None:
        self.link, self.most_pixels = link, most_pixels
        self._client = client
        self._loop = asyncio.get_running_loop()
        self._questions: dict[int, asyncio.Future[Message]] = {}
        self._guests = WeakValueDictionary[str, Guest]()
        self._numbers = itertools.count()

    def guest(self, tenant: str, is_background: bool) -> Guest:
        if not (guest := self._guests.get(tenant)):
            client = copy.copy(self._client)  # all share one session, so a frame is sent once
            client._tenant = tenant
            places = asyncio.Semaphore(_STAGES_AT_ONCE)
            guest = self._guests[tenant] = Guest(client, is_background, places)
        return guest

    async def hold(self, order: int, nbytes: int) -> None:
        """Has the daemon count this much for the order from now on, or raises its refusal."""
        await self._ask("hold", order, nbytes=nbytes)

    async def model(self, order: int, name: str) -> bytes:
        """Its ModelInfo message."""
        return b"".join((await self._ask("model", order, name=name)).body)

    def hold_from_thread(self, order: int, nbytes: int) -> None:
        asyncio.run_coroutine_threadsafe(self.hold(order, nbytes), self._loop).result()

    def on_answer(self, message: Message) -> None:
        if not (answer := self._questions.pop(message.fields["number"])).done():
            answer.set_result(message)

    def end(self, order: int, error: Error | None) -> None:
        self.link.send("end", order, error=error_fields(error))

    async def _ask(self, kind: str, order: int, **fields: Any) -> Message:
        number = next(self._numbers)
        self._questions[number] = answer = asyncio.Future[Message]()
        self.link.send(kind, order, number=number, **fields)
        if refusal := (message := await answer).error:
            raise refusal
        return message


def pipeline_and_request(message: Message) -> tuple[Pipeline, bytes]:
    """The two halves of the body of a tap's or a picture's order. A pipeline fits in one piece."""
    (first, *rest), split = message.body, message.fields["pipeline_bytes"]
    return decode_pipeline(first[:split]), b"".join([first[split:], *rest])


class _NoStream:
    """Stands where a client has the gRPC stream that opened its session."""

    address = "the daemon"

    def __init__(self, welcome: pb.Welcome) -> None:
        self.welcome, self.outbox = welcome, Outbox[pb.Command]()

    def start(self, on_reply: OnReply, on_end: Callable[[Error], None]) -> None: ...

    async def aclose(self) -> None: ...


async def open_client(welcome: pb.Welcome) -> Client:
    """It has one session. If that ends, the daemon ends this process."""

    async def no_other() -> ClientSession:
        raise Unavailable("the pipeline process has lost its session")

    offer = welcome.side_socket
    shared, channel = await attach(offer, f"unix:{offer.path}", use_channel=True)
    if not channel:
        raise Unavailable(f"the pipeline process cannot reach the side socket, {offer.path}")
    session = ClientSession(ChannelTransport(_NoStream(welcome), channel), shared, stream=None)
    return _NotingClient(Reconnector(session, no_other), contextlib.AsyncExitStack())
