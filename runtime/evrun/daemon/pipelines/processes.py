"""Starts pipeline processes when they are needed, gives them orders, and notices their end."""

import asyncio
import contextlib
import dataclasses
import itertools
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, Self
from weakref import WeakValueDictionary

import structlog

from evrun.backoff import Backoff
from evrun.daemon.cgroups import core_limit
from evrun.daemon.executor.tenant import Tenant
from evrun.daemon.memory.budget import Account, Charge, Use
from evrun.daemon.session.serving import Sessions
from evrun.daemon.session.side_socket import SideSocket
from evrun.daemon.state import DaemonState, Health
from evrun.errors import Error, ResourceExhausted, Unavailable
from evrun.wire.identity import Identity
from evrun.wire.pipeline_link import REPORT_SECONDS, Body, Message, PipelineLink, error_fields
from evrun.wire.status import MOST_SESSION_GIB, Limits

PROCESS_BYTES = 96 << 20  # what one takes before it has any work

_IDLE_SECONDS = 60
_LEAST_SILENCE_SECONDS = 10  # loading its modules can take a while
_STEADY_SECONDS = 10
_LONGEST_BACKOFF_SECONDS = 2
_ROOM_SECONDS = 5  # that a picture waits for the memory of its caller's others
_MOST_COMMANDS = 4096

_log = structlog.get_logger()


class Order:
    """Work that a process does, and the memory that is counted for it until it is closed.

    `on_message` gets what the process says of it, and "lost" if the process dies.
    """

    def __init__(
        self,
        process: "PipelineProcess",
        number: int,
        account: Account,
        on_message: Callable[[Message], None],
    ) -> None:
        self.process, self.number = process, number
        self.on_message: Callable[[Message], None] | None = on_message
        self.figures: dict[str, Any] = {}
        self.charge = Charge(account, Use.JOBS)

    def send(self, kind: str, body: Body = (), **fields: Any) -> None:
        self.process.link.send(kind, self.number, body, **fields)

    def close(self) -> None:
        if self.on_message:
            self.on_message = None
            self.send("close")
            self.process.orders.pop(self.number, None)
            self.charge.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def hold(self, nbytes: int, may_wait: bool) -> None:
        charge = self.charge

        def attempt() -> None:
            if not self.on_message:
                raise Unavailable("the work was withdrawn")
            charge.add(max(nbytes - charge.nbytes, 0))
            charge.subtract(charge.nbytes - nbytes)

        try:
            await charge.account.when_room(attempt, _ROOM_SECONDS if may_wait else 0)
        except TimeoutError:
            attempt()  # for its refusal


class PipelineProcess:
    """One child. It is never used again after it has ended."""

    def __init__(
        self, role: str, child: subprocess.Popen[bytes], link: PipelineLink, state: DaemonState
    ) -> None:
        self.role, self.link = role, link
        self.orders: dict[int, Order] = {}
        self.has_ended = self.is_retired = False  # the second if we ended it, for want of work
        self.threads = core_limit()
        self._child, self._state = child, state
        self._numbers = itertools.count(1)
        self._answers: set[asyncio.Task[None]] = set()
        self._silent_ticks = self._idle_ticks = 0
        # To its session, it is the transport.
        self.identity, self.is_local = Identity(f"pipelines: {role}"), True
        self.peer = self.origin = f"pid {child.pid}"

    def order(
        self,
        kind: str,
        account: Account,
        on_message: Callable[[Message], None],
        body: Body = (),
        **fields: Any,
    ) -> Order:
        order = Order(self, next(self._numbers), account, on_message)
        self.orders[order.number], self._idle_ticks = order, 0
        order.send(kind, body, **fields)
        return order

    def kill(self) -> None:
        self.has_ended = True
        self._child.kill()

    async def run(self, sessions: Sessions, is_ready: asyncio.Event) -> int:
        """Serves it until it ends, and gives its exit status."""
        self._is_ready = is_ready
        works = sessions.serve(self), self._read(), self._watch()
        tasks = [asyncio.create_task(work) for work in works]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            self.kill()
            self.link.close()
            for task in (*tasks, *self._answers):
                task.cancel()
            for order in list(self.orders.values()):
                if order.on_message:
                    order.on_message(Message("lost", order.number, {}))
            is_ready.set()
            await asyncio.gather(*tasks, return_exceptions=True)
            status = await asyncio.to_thread(self._child.wait)
        return status

    async def send(self, *parts: bytes) -> None:
        """Only the session's welcome comes this way. Its commands use the channel."""
        most_pixels = self._state.limits.picture_pixels
        self.link.send("welcome", 0, parts, most_pixels=most_pixels, threads=self.threads)
        self._is_ready.set()

    async def next_message(self) -> bool:
        return await asyncio.Future[bool]()

    async def read(self, size: int, /) -> list[bytes]:
        return []

    async def _read(self) -> None:
        while message := await self.link.receive():
            self._silent_ticks, order = 0, self.orders.get(message.order)
            if message.kind == "report":
                for number, figures in message.fields["figures"]:
                    if reported := self.orders.get(number):
                        reported.figures = figures
            elif message.kind in ("hold", "model"):
                self._answers.add(task := asyncio.create_task(self._answer(order, message)))
                task.add_done_callback(self._answers.discard)
            elif order and order.on_message:
                order.on_message(message)

    async def _answer(self, order: Order | None, question: Message) -> None:
        fields, body, refusal = question.fields, [], None
        try:
            if not order:
                raise Unavailable("the work was withdrawn")
            if question.kind == "model":
                body = [(await self._state.models.info(fields["name"])).SerializeToString()]
            else:
                await order.hold(fields["nbytes"], may_wait=self.role == "pictures")
        except Error as error:
            refusal = error_fields(error)
        self.link.send("answer", question.order, body, number=fields["number"], error=refusal)

    async def _watch(self) -> None:
        """It counts ticks, so that a pause of the daemon's own is not held against the process."""
        patience = patience_seconds(self._state.limits)
        while self._silent_ticks * REPORT_SECONDS <= patience:
            await asyncio.sleep(REPORT_SECONDS)
            self._silent_ticks += 1
            self._idle_ticks = 0 if self.orders else self._idle_ticks + 1
            if self._idle_ticks * REPORT_SECONDS > _IDLE_SECONDS:
                self.has_ended = self.is_retired = True
                return
        _log.error("pipeline process hung", role=self.role, seconds=patience)


class Processes:
    """At most one process for each key. A key is a role, and perhaps whom it is kept apart for."""

    def __init__(self, state: DaemonState, side_socket: SideSocket) -> None:
        limits, self.budget = state.limits, state.executor.allocator.budget
        self.account = Account(self.budget, sys.maxsize, 0)  # for what no client pays for
        self.guests = WeakValueDictionary[str, Tenant]()
        # Their sessions work for many clients, take none of the clients' places, and drain last.
        own_limits = dataclasses.replace(
            limits,
            sessions=sys.maxsize,
            session_jobs=_MOST_COMMANDS,
            session_memory_bytes=min(limits.memory_bytes, MOST_SESSION_GIB << 30),
        )
        own = dataclasses.replace(state, limits=own_limits, health=Health(), guests=self.guests)
        self._state, self._sessions = state, Sessions(own, side_socket, prefix="p")
        self._running: dict[str, PipelineProcess] = {}
        self._starting: dict[str, asyncio.Task[Error | None]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._backoffs: dict[str, Backoff] = {}  # by role
        self._not_before: dict[str, float] = {}

    async def get(self, role: str, apart: str = "") -> PipelineProcess:
        """Give it an order before awaiting anything else."""
        key = f"{role} {apart}"
        while not (process := self._running.get(key)) or process.has_ended:
            self._state.health.require_serving()
            if not (starting := self._starting.get(key)):
                starting = self._starting[key] = asyncio.create_task(self._start(role, key))
            if refusal := await asyncio.shield(starting):
                raise type(refusal)(str(refusal))
        return process

    async def stop(self) -> None:
        await asyncio.gather(*self._starting.values())
        for process in self._running.values():
            process.is_retired = True
            process.kill()
        await asyncio.gather(*self._tasks)

    async def _start(self, role: str, key: str) -> Error | None:
        try:
            await asyncio.sleep(self._not_before.get(role, 0) - time.monotonic())
            with Charge(self.account, Use.JOBS, PROCESS_BYTES) as charge:
                child, connection = await asyncio.to_thread(spawn, "evrun.pipelines.process", role)
                link, is_ready = await PipelineLink.over(connection), asyncio.Event()
                process = PipelineProcess(role, child, link, self._state)
                task = asyncio.create_task(self._supervise(key, process, charge.retain(), is_ready))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            await is_ready.wait()  # so that the welcome is its first message
            self._running[key] = process
        except ResourceExhausted as error:
            return ResourceExhausted(f"{error}; a pipeline process needs them")
        except OSError as error:
            return ResourceExhausted(f"a pipeline process could not be started: {error.strerror}")
        finally:
            del self._starting[key]
        return None

    async def _supervise(
        self, key: str, process: PipelineProcess, charge: Charge, is_ready: asyncio.Event
    ) -> None:
        role, started = process.role, time.monotonic()
        _log.info("pipeline process started", role=role, peer=process.peer)
        backoff = self._backoffs.setdefault(role, Backoff(_LONGEST_BACKOFF_SECONDS, 0.05))
        with charge:
            status = await process.run(self._sessions, is_ready)
        if self._running.get(key) is process:
            del self._running[key]
        if not process.is_retired:
            _log.error("pipeline process died", role=role, peer=process.peer, status=status)
            if time.monotonic() - started > _STEADY_SECONDS:
                backoff.reset()
            self._not_before[role] = time.monotonic() + backoff.seconds()


def patience_seconds(limits: Limits) -> float:
    """How long a process may be silent, or may keep one picture."""
    return max(limits.watchdog_seconds, _LEAST_SILENCE_SECONDS)


def spawn(
    *module_and_arguments: str, pass_fds: Sequence[int] = ()
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """It gets none of the daemon's settings. A camera's password comes only with its order."""
    environment = {name: v for name, v in os.environ.items() if not name.startswith("EVRUN_")}
    environment["MALLOC_ARENA_MAX"] = "2"  # or each decoder's thread would keep what it has freed
    environment["MALLOC_MMAP_THRESHOLD_"] = str(32 << 20)  # new pages cost more than filling them
    environment["MALLOC_TRIM_THRESHOLD_"] = str(32 << 20)
    ours, theirs = socket.socketpair()
    with theirs, contextlib.ExitStack() as on_failure:
        on_failure.enter_context(ours)
        # -P keeps the working folder off sys.path; a session of its own keeps Ctrl-C for us.
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", *module_and_arguments],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            env=environment,
            pass_fds=pass_fds,
            start_new_session=True,
        )
        on_failure.pop_all()
    return child, ours
