"""What a load is: some number of clients that each run one function, again and again."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from ipaddress import IPv4Address
from typing import NoReturn

from bench.loads.channel import Channel
from bench.loads.http2 import WIDE_WINDOW, Call, Connection
from bench.loads.session import LIMITS, Refused, Session
from bench.loads.tally import Tally
from bench.servers import Server
from evrun.wire.identity import Identity, Priority

SERVICE = "/evrun.v1.RuntimeService"
MANY = LIMITS.sessions - 2  # the light clients have the other two

_FIRST_HOST = IPv4Address("127.1.0.1")
_PAUSE_SECONDS = 0.05  # before a client that was refused tries again


class Transport(StrEnum):
    """What carries the commands of a load's sessions."""

    BOTH = "both"
    CHANNEL = "channel"
    GRPC = "grpc"


class Actor:
    """One of a load's clients. Its connections are closed whenever its function ends."""

    def __init__(
        self, daemon: Server, tally: Tally, index: int, crowd: asyncio.Barrier, transport: Transport
    ) -> None:
        self.daemon = daemon
        self.tally = tally
        self.index = index
        self.crowd = crowd  # of all the load's clients
        self.resources = contextlib.ExitStack()
        is_second = (index + index // 2) % 2  # some loads give odd and even clients other roles
        self._uses_channel = (
            not is_second if transport is Transport.BOTH else transport is Transport.CHANNEL
        )

    async def connect(self, window: int = WIDE_WINDOW, over_tcp: bool = False) -> Connection:
        """On TCP each client has a loopback address of its own, so it counts as another host."""
        address = self.daemon.tcp if over_tcp else self.daemon.unix
        connection = await Connection.open(address, window, str(_FIRST_HOST + self.index))
        self.resources.callback(connection.close)
        return connection

    async def session(
        self, window: int = WIDE_WINDOW, name: str = "load", priority: Priority = "normal"
    ) -> Session:
        connection = await self.connect(window)
        call = await connection.call(f"{SERVICE}/Session", Identity(name, priority).metadata)
        session = Session(call, self.tally)
        await session.start()
        if self._uses_channel:
            session.carrier = await Channel.open(session.welcome.side_socket, self.resources)
        self.tally.work[""] += 1
        return session

    async def finish(self, call: Call, unit: str, started: float | None = None) -> bool:
        """Waits for a call to end, counts it, and says whether it succeeded."""
        code, message = await call.ended()
        if not code:
            self.tally.work[unit] += 1
            return True
        self.tally.failed(code, message, started and time.monotonic() - started)
        if call.connection.ending:
            raise Refused
        await asyncio.sleep(_PAUSE_SECONDS)
        return False

    async def act(self, client: Callable[["Actor"], Awaitable[object]]) -> NoReturn:
        while True:
            try:
                with self.resources:
                    await client(self)
            except* (Refused, ConnectionError, BlockingIOError):  # the last is a full backlog
                await asyncio.sleep(_PAUSE_SECONDS)


@dataclass(frozen=True)
class Load:
    title: str
    client: Callable[[Actor], Awaitable[object]]
    clients: int
    # The least that shows that it happened: units of work, limits' refusals or other status codes.
    proof: Mapping[str, int]
    least_peak_mib: int = 0  # more proof, for a load that is held back and not refused
    errors: tuple[str, ...] = ()  # other status codes that it may earn
    # Limits that it uses up for everyone. They may refuse the light client, but no prepared job.
    fills: tuple[str, ...] = ()
    clients_among_others: int = 1  # when all the loads run together
    target: str = "ev74"  # where the light client's prepared job runs
    # Given the tally and the load's seconds, says what is wrong with its share of the device.
    judge: Callable[[Tally, float], str | None] = field(default=lambda *_: None)

    @property
    def name(self) -> str:
        return f"{self.title}, {self.clients} client{'s' * (self.clients > 1)}"

    def unproven(self, tally: Tally, peak_bytes: int) -> list[str]:
        figures = [(tally[name], least, name) for name, least in self.proof.items()]
        figures.append((peak_bytes >> 20, self.least_peak_mib, "MiB"))
        return [f"{got} of {least} {name}" for got, least, name in figures if got < least]
