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
from evrun.client.connection.grpc_transport import TlsChoice
from evrun.client.graph import Graph
from evrun.client.result import Result
from evrun.client.tensor import Tensor
from evrun.wire.status import Status

T = TypeVar("T")

_loop_lock = threading.Lock()


@functools.cache
def _start_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="evrun", daemon=True).start()
    return loop


def block(awaitable: Awaitable[T], undo: Callable[[T], Awaitable[object]] | None = None) -> T:
    """Ctrl-C cancels the work, and has `undo` take back a result that came all the same."""
    started: list[asyncio.Future[T]] = []
    finished = queue.SimpleQueue[asyncio.Future[T]]()  # Ctrl-C can corrupt a Future's lock

    def start() -> None:
        started.append(asyncio.ensure_future(awaitable))
        started[0].add_done_callback(finished.put)

    async def withdraw() -> None:
        if not started:  # its first step is what closes, frees or takes a place in line
            start()
            await asyncio.sleep(0)
        task = started.pop()
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled() and not task.exception() and undo:
            await undo(task.result())

    connecting.require_not_forked()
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
    """See `evrun.DeviceTensor`."""

    def __init__(self, inner: buffers.DeviceTensor) -> None:
        self._inner = inner

    @property
    def spec(self) -> TensorSpec:
        return self._inner.spec

    @property
    def buffer(self) -> "Buffer":
        return Buffer(self._inner.buffer)

    @property
    def offset(self) -> int:
        return self._inner.offset

    def write(self, data: Any) -> None:
        block(self._inner.write(data))

    def read(self) -> Tensor:
        return block(self._inner.read())

    @contextlib.contextmanager
    def map(self) -> Iterator[NDArray[Any]]:
        mapping = contextlib.AsyncExitStack()
        try:
            yield block(mapping.enter_async_context(self._inner.map()))
        finally:
            block(mapping.aclose())

    def free(self) -> None:
        block(self._inner.free())

    def __array__(self, *_: object, **__: object) -> NoReturn:
        self._inner.__array__()

    def __repr__(self) -> str:
        return repr(self._inner)


Outputs = Sequence[TensorSpec | DeviceTensor] | Mapping[str, TensorSpec | DeviceTensor]


class Buffer:
    """See `evrun.Buffer`."""

    def __init__(self, inner: buffers.Buffer) -> None:
        self._inner = inner

    @property
    def nbytes(self) -> int:
        return self._inner.nbytes

    def tensor(self, spec: TensorSpec, offset: int = 0) -> DeviceTensor:
        return DeviceTensor(self._inner.tensor(spec, offset))

    def free(self) -> None:
        block(self._inner.free())


class Job:
    """A submitted job."""

    def __init__(self, inner: jobs.Job, outputs: Any) -> None:
        self._inner = inner
        self._outputs = outputs

    def done(self) -> bool:
        return self._inner.done()

    def cancel(self) -> None:
        """Ends the wait, with `concurrent.futures.CancelledError`, and a job yet to start."""
        block(_cancel(self._inner))

    def result(self) -> Result:
        """Waits for the job."""
        return _with_own_outputs(block(self._inner), self._outputs)


class Plan:
    """See `evrun.Plan`."""

    def __init__(self, inner: jobs.Plan) -> None:
        self._inner = inner

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return self._inner.outputs

    @property
    def workspace(self) -> int:
        return self._inner.workspace

    @property
    def facts(self) -> Any:
        return self._inner.facts

    @property
    def extensions(self) -> tuple[str, ...]:
        return self._inner.extensions

    def submit(
        self,
        /,
        inputs: Sequence[Any] = (),
        outputs: Outputs | None = None,
        *,
        timeout: float | None = None,
        **ports: Any,
    ) -> Job:
        named = unwrap(ports)
        sending = self._inner.submit(unwrap(inputs), unwrap(outputs), timeout=timeout, **named)
        return Job(block(sending, _cancel), outputs)

    def free(self) -> None:
        block(self._inner.free())


class Client:
    """See `evrun.Client`. Use it in a `with` block, or call `close()`. Threads may share it."""

    def __init__(self, inner: client.Client) -> None:
        self._inner = inner

    @property
    def address(self) -> str:
        return self._inner.address

    @property
    def shared_memory(self) -> bool:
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
        named = unwrap(ports)
        preparing = self._inner.prepare(op, unwrap(inputs), unwrap(outputs), target, **named)
        return Plan(block(preparing, jobs.Plan.free))

    def alloc(self, nbytes: int) -> Buffer:
        return Buffer(block(self._inner.alloc(nbytes), buffers.Buffer.free))

    def import_fd(self, fd: int) -> Buffer:
        return Buffer(block(self._inner.import_fd(fd), buffers.Buffer.free))

    def empty(self, spec: TensorSpec) -> DeviceTensor:
        return DeviceTensor(block(self._inner.empty(spec), buffers.DeviceTensor.free))

    def status(self) -> Status:
        return block(self._inner.status())

    def close(self) -> None:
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
) -> Client:
    """See `evrun.connect`."""
    return Client(
        block(
            connecting.connect(address, token=token, tls=tls, shared_memory=shared_memory),
            client.Client.close,
        )
    )


def local() -> Client:
    """Starts a private daemon, which ends with the client or with this process."""
    return Client(block(connecting.local(), client.Client.close))


def unwrap(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [unwrap(item) for item in value]
    if isinstance(value, Mapping):
        return {name: unwrap(item) for name, item in value.items()}
    return value._inner if isinstance(value, DeviceTensor) else value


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
