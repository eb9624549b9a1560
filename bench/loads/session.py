"""A session that sends commands which were serialised once, and only counts their replies."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple, NoReturn

from bench.loads.channel import Channel
from bench.loads.http2 import Call, framed
from bench.loads.tally import Tally
from evrun.v1 import session_pb2 as pb
from evrun.v1.graph_pb2 import Graph
from evrun.v1.job_pb2 import Request
from evrun.wire.session_stream import PIECE_BYTES
from evrun.wire.status import Limits

LIMITS = Limits()
STALL_SECONDS = 2  # how long a client that stalls does so

_MARKER_ID = 1 << 40


class Refused(Exception):
    """The client cannot go on. The reason is in its tally."""


class Batch(NamedTuple):
    messages: list[bytes]  # each with gRPC's prefix
    replies: int


def batch(commands: Iterable[pb.Command], first_id: int = 1) -> Batch:
    """Numbers the commands, and completes their payloads with zeros."""
    messages, frames, count = list[bytes](), bytearray(), 0
    for command in commands:
        command.id, count = first_id + count, count + 1
        frame = pb.SessionRequest(commands=[command]).SerializeToString()
        if frames and len(frames) + len(frame) > PIECE_BYTES:
            messages.append(framed(bytes(frames)))
            frames.clear()
        frames += frame
        if missing := command.payload_size - len(command.payload):
            messages.append(framed(bytes(frames)))
            frames.clear()
            messages += (_zeros(min(n, PIECE_BYTES)) for n in range(missing, 0, -PIECE_BYTES))
    return Batch([*messages, framed(bytes(frames))] if frames else messages, count)


@functools.cache
def _zeros(size: int) -> bytes:
    return framed(pb.SessionRequest(commands=[pb.Command(payload=bytes(size))]).SerializeToString())


def allocate(size: int) -> pb.Command:
    return pb.Command(allocate=pb.Allocate(size=size))


def free(handle: int) -> pb.Command:
    return pb.Command(free=pb.Free(handle=handle))


def prepare(source: Request | Graph) -> pb.Command:
    is_graph = isinstance(source, Graph)
    command = pb.Command()
    getattr(command.prepare, "graph" if is_graph else "request").CopyFrom(source)
    return command


def submit(plan: int, inputs: Iterable[pb.View], outputs: Iterable[pb.View]) -> pb.Command:
    bindings = ([pb.Binding(view=view) for view in views] for views in (inputs, outputs))
    return pb.Command(submit=pb.Submit(plan=plan, inputs=next(bindings), outputs=next(bindings)))


def submit_inline(request: Request, size: int) -> pb.Command:
    """For one input of `size` zeros, and one output."""
    job = pb.Submit(request=request, inputs=[pb.Binding()], outputs=[pb.Binding()])
    return pb.Command(submit=job, payload_size=size)


def write(view: pb.View) -> pb.Command:
    return pb.Command(write=pb.Write(view=view), payload_size=view.size)


def read(view: pb.View) -> pb.Command:
    return pb.Command(read=pb.Read(view=view))


def part(whole: pb.View, offset: int, size: int) -> pb.View:
    return pb.View(buffer=whole.buffer, offset=whole.offset + offset, size=size)


def parts(whole: pb.View, size: int, step: int = 0) -> list[pb.View]:
    return [part(whole, at, size) for at in range(0, whole.size - size + 1, step or size)]


class Session:
    """Its methods raise `Refused` if the daemon ends it."""

    def __init__(self, call: Call, tally: Tally) -> None:
        self.call = call
        self.carrier: Call | Channel = call  # of its commands and replies
        self.welcome = pb.Welcome()
        self._tally = tally
        self._sent_at: float | None = time.monotonic()
        self._missing_bytes = 0  # of the payload that is arriving

    async def start(self) -> None:
        self.welcome = (await self._response()).welcome

    async def send(self, messages: Iterable[bytes]) -> None:
        self._sent_at = time.monotonic()
        for message in messages:
            await self.carrier.send(message)

    async def run(self, commands: Batch, unit: str) -> list[pb.Reply]:
        """Waits for every reply, and counts and returns the successes."""
        await self.send(commands.messages)
        return await self.collect(commands.replies, unit)

    async def repeat(self, commands: Batch, unit: str) -> NoReturn:
        while True:
            await self.run(commands, unit)

    async def collect(self, count: int, unit: str) -> list[pb.Reply]:
        successes = []
        while count or self._missing_bytes:
            for reply in await self.next_replies():
                count -= 1
                if not reply.HasField("error"):
                    self._tally.work[unit] += 1
                    successes.append(pb.Reply() if reply.payload_size else reply)
        return successes

    async def ask(self, commands: list[pb.Command], unit: str = "") -> list[pb.Reply]:
        """Runs any number of commands, all of which must succeed."""
        replies = []
        for start in range(0, len(commands), LIMITS.session_jobs):
            some = batch(commands[start : start + LIMITS.session_jobs])
            replies += await self.run(some, unit)
            if len(replies) < start + some.replies:
                raise Refused
        return replies

    async def queue(self, commands: Batch, unit: str) -> None:
        """Counts the commands that the daemon accepts, and then holds without an answer."""
        marker = pb.Command(id=_MARKER_ID, cancel=pb.Cancel(command=_MARKER_ID))
        last = framed(pb.SessionRequest(commands=[marker]).SerializeToString())
        await self.send([*commands.messages, last])
        answered = set[int]()
        while _MARKER_ID not in answered:
            answered.update(reply.id for reply in await self.next_replies())
        self._tally.work[unit] += len(set(range(1, commands.replies + 1)) - answered)

    @contextlib.asynccontextmanager
    async def sending(self, commands: Batch, is_timed: bool = False) -> AsyncIterator[None]:
        """Sends in the background, and waits for that when the block ends."""
        sender = asyncio.create_task(self.send(commands.messages))
        try:
            await asyncio.sleep(0)
            if not is_timed:  # the client will be late to read the replies
                self._sent_at = None
            yield
            await sender
        finally:
            sender.cancel()

    async def buffer(self, size: int) -> pb.View:
        (reply,) = await self.ask([allocate(size)])
        return pb.View(buffer=reply.allocated.handle, size=size)

    async def buffer_of(self, data: bytes) -> pb.View:
        view = await self.buffer(len(data))
        await self.ask(
            [pb.Command(write=pb.Write(view=view), payload=data, payload_size=view.size)]
        )
        return view

    async def plan(self, source: Request | Graph) -> int:
        (reply,) = await self.ask([prepare(source)])
        return reply.prepared.handle

    async def hold(self) -> NoReturn:
        """Keeps what it has, until the load ends."""
        self._sent_at = None
        while True:
            await self.next_replies()

    async def next_replies(self) -> list[pb.Reply]:
        """Those that begin in the next message. It counts the failures."""
        replies = []
        for reply in (await self._response()).replies:
            if self._missing_bytes or reply.payload_size:
                self._missing_bytes += reply.payload_size - len(reply.payload)
            if reply.id:
                replies.append(reply)
                if reply.HasField("error"):
                    self._failed(reply.error.code, reply.error.message)
        return replies

    async def _response(self) -> pb.SessionResponse:
        if (message := await self.carrier.read()) is None:
            self._failed(*await self.call.ended())
            raise Refused
        return pb.SessionResponse.FromString(message)

    def _failed(self, code: int, message: str) -> None:
        self._tally.failed(code, message, self._sent_at and time.monotonic() - self._sent_at)
