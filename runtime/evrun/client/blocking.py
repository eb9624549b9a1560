"""Blocking wrappers that run the async SDK on an event loop of their own."""

import asyncio
import concurrent.futures
import contextlib
import functools
import queue
import threading
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, Self, TypeVar

from numpy.typing import NDArray

from evkernels.contract import Operation
from evkernels.spec import TensorSpec
from evrun.client import buffers, client, connecting, jobs
from evrun.client.connection.grpc_credentials import TlsChoice
from evrun.client.connection.private_daemon import PrivateDaemon
from evrun.client.graph import Graph
from evrun.client.jobs import Result
from evrun.client.opening import require_not_forked
from evrun.client.tensor import Tensor
from evrun.wire.identity import Priority
from evrun.wire.status import Status

T = TypeVar("T")

_loop_lock = threading.Lock()


@functools.cache
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="evrun", daemon=True).start()
    return loop


def block(awaitable: Awaitable[T], undo: Callable[[T], Awaitable[object]] | None = None) -> T:
    """Runs it on the SDK's own loop. Ctrl-C cancels it, and `undo` then takes back any result."""
    started: list[asyncio.Future[T]] = []
    finished = queue.SimpleQueue[asyncio.Future[T]]()  # Ctrl-C can corrupt a Future's lock

    def start() -> None:
        started.append(asyncio.ensure_future(awaitable))
        started[0].add_done_callback(finished.put)

    async def withdraw() -> None:
        if not started:  # its first step is what closes, frees or joins the queue
            start()
            await asyncio.sleep(0)
        task = started.pop()
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled() and not task.exception() and undo:
            await undo(task.result())

    require_not_forked()
    with _loop_lock:
        loop = _start_loop()
    try:
        loop.call_soon_threadsafe(start)
        finished.get()
    except BaseException:
        asyncio.run_coroutine_threadsafe(withdraw(), loop).result()
        raise
    if started[0].cancelled():
        raise concurrent.futures.CancelledError
    return started.pop().result()


async def _cancel(job: jobs.Job) -> None:
    job.cancel()


class DeviceTensor:
    """A tensor in device memory: the blocking form of [`evrun.DeviceTensor`][]."""

    def __init__(self, inner: buffers.DeviceTensor) -> None:
        self._inner = inner

    @property
    def spec(self) -> TensorSpec:
        """Its shape, dtype and layout."""
        return self._inner.spec

    @property
    def buffer(self) -> "Buffer":
        """The buffer that it lies in."""
        return Buffer(self._inner.buffer)

    @property
    def offset(self) -> int:
        """The byte of that buffer at which it starts."""
        return self._inner.offset

    def write(self, data: Any) -> None:
        """Replaces its values, as [`DeviceTensor.write`][evrun.DeviceTensor.write] does."""
        block(self._inner.write(data))

    def read(self) -> Tensor:
        """Copies it from the device, as [`DeviceTensor.read`][evrun.DeviceTensor.read] does."""
        return block(self._inner.read())

    @contextlib.contextmanager
    def map(self) -> Iterator[NDArray[Any]]:
        """Lends it to a `with` block, as [`DeviceTensor.map`][evrun.DeviceTensor.map] does."""
        mapping = contextlib.AsyncExitStack()
        try:
            yield block(mapping.enter_async_context(self._inner.map()))
        finally:
            block(mapping.aclose())

    def free(self) -> None:
        """Frees the buffer, and with it every other tensor in it."""
        block(self._inner.free())

    def __array__(self, *_: object, **__: object) -> NoReturn:
        self._inner.__array__()

    def __repr__(self) -> str:
        return repr(self._inner)


Outputs = Sequence[TensorSpec | DeviceTensor] | Mapping[str, TensorSpec | DeviceTensor]


class Buffer:
    """Device memory: the blocking form of [`evrun.Buffer`][]."""

    def __init__(self, inner: buffers.Buffer) -> None:
        self._inner = inner

    @property
    def nbytes(self) -> int:
        """Its size."""
        return self._inner.nbytes

    def tensor(self, spec: TensorSpec, offset: int = 0) -> DeviceTensor:
        """Describes a part of it as a tensor, as [`Buffer.tensor`][evrun.Buffer.tensor] does."""
        return DeviceTensor(self._inner.tensor(spec, offset))

    def free(self) -> None:
        """Frees it at once. Work already submitted keeps what it needs."""
        block(self._inner.free())


class Job:
    """A submitted job: the blocking form of [`evrun.Job`][]."""

    def __init__(self, inner: jobs.Job, outputs: Any) -> None:
        self._inner = inner
        self._outputs = outputs

    def done(self) -> bool:
        """Whether `result()` would return at once."""
        return self._inner.done()

    def cancel(self) -> None:
        """As [`Job.cancel`][evrun.Job.cancel], with `concurrent.futures.CancelledError`."""
        block(_cancel(self._inner))

    def result(self) -> Result:
        """Waits for the job, and returns or raises what awaiting a [`Job`][evrun.Job] does."""
        return _with_own_outputs(block(self._inner), self._outputs)


class Plan(jobs.PlanProperties):
    """A prepared operation or graph: the blocking form of [`evrun.Plan`][]."""

    def __init__(self, inner: jobs.Plan) -> None:
        self._inner = inner
        self._request = inner._request

    def submit(
        self,
        /,
        inputs: Sequence[Any] = (),
        outputs: Outputs | None = None,
        *,
        timeout: float | None = None,
        **ports: Any,
    ) -> Job:
        """Starts a job and returns once it is sent, as [`Plan.submit`][evrun.Plan.submit] does."""
        named = unwrap(ports)
        sending = self._inner.submit(unwrap(inputs), unwrap(outputs), timeout=timeout, **named)
        return Job(block(sending, _cancel), outputs)

    def free(self) -> None:
        """Frees it at once. Jobs already submitted still run."""
        block(self._inner.free())


class Client:
    """A connection to a daemon: the blocking form of [`evrun.Client`][].

    Use it in a `with` block, or call `close()`. Threads may share it, and it works inside a running
    event loop, as in a notebook. Ctrl-C cancels the call that it interrupts.
    """

    def __init__(self, inner: client.Client) -> None:
        self._inner = inner

    @property
    def address(self) -> str:
        """Where other programs can reach the same daemon."""
        return self._inner.address

    @property
    def shared_memory(self) -> bool:
        """Whether tensors bypass gRPC, as they do on the daemon's host."""
        return self._inner.shared_memory

    def run(
        self,
        op: Operation | Graph,
        /,
        *inputs: Any,
        outputs: Outputs | None = None,
        target: str | None = None,
        timeout: float | None = None,
        **ports: Any,
    ) -> Result:
        """Runs a job and waits for it, as [`Client.run`][evrun.Client.run] does."""
        named = unwrap(ports)
        running = self._inner.run(
            op, *unwrap(inputs), outputs=unwrap(outputs), target=target, timeout=timeout, **named
        )
        return _with_own_outputs(block(running), outputs)

    def prepare(
        self,
        op: Operation | Graph,
        /,
        inputs: Sequence[Any] | None = None,
        outputs: Sequence[Any] | None = None,
        target: str | None = None,
        **ports: Any,
    ) -> Plan:
        """Makes a plan for many jobs, as [`Client.prepare`][evrun.Client.prepare] does."""
        named = unwrap(ports)
        preparing = self._inner.prepare(op, unwrap(inputs), unwrap(outputs), target, **named)
        return Plan(block(preparing, jobs.Plan.free))

    def alloc(self, nbytes: int) -> Buffer:
        """Allocates device memory, as [`Client.alloc`][evrun.Client.alloc] does."""
        return Buffer(block(self._inner.alloc(nbytes), buffers.Buffer.free))

    def import_fd(self, fd: int) -> Buffer:
        """Wraps your own memory, as [`Client.import_fd`][evrun.Client.import_fd] does."""
        return Buffer(block(self._inner.import_fd(fd), buffers.Buffer.free))

    def empty(self, spec: TensorSpec) -> DeviceTensor:
        """Allocates a device tensor, as [`Client.empty`][evrun.Client.empty] does."""
        return DeviceTensor(block(self._inner.empty(spec), buffers.DeviceTensor.free))

    def status(self) -> Status:
        """Returns the daemon's [`Status`][evrun.Status] at this moment."""
        return block(self._inner.status())

    def close(self) -> None:
        """Ends the session, as [`Client.close`][evrun.Client.close] does."""
        block(self._inner.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def connect(
    address: str | None = None,
    *,
    token: str | None = None,
    tls: TlsChoice = None,
    shared_memory: bool = True,
    name: str | None = None,
    priority: Priority = "normal",
) -> Client:
    """Connects to a running daemon, as [`evrun.connect`][] does, and returns the client."""
    opening = connecting.connect(
        address, token=token, tls=tls, shared_memory=shared_memory, name=name, priority=priority
    )
    return Client(block(opening, client.Client.close))


def open_private(daemon: PrivateDaemon) -> Client:
    return Client(block(connecting.open_private(daemon), client.Client.close))


def unwrap(value: Any) -> Any:
    """Replaces each blocking tensor or client, at any depth, with the async one inside it."""
    if isinstance(value, list | tuple):
        return [unwrap(item) for item in value]
    if isinstance(value, Mapping):
        return {name: unwrap(item) for name, item in value.items()}
    return value._inner if isinstance(value, DeviceTensor | Client) else value


def _with_own_outputs(result: Result, outputs: Any) -> Result:
    """Gives the caller back its own device tensors, not the async ones inside them."""
    if isinstance(outputs, Mapping):
        outputs = [outputs.get(port) for port in result._ports]
    if outputs:
        result._tensors = tuple(
            given if isinstance(given, DeviceTensor) else made
            for given, made in zip(outputs, result, strict=True)
        )
    return result
