"""Blocking wrappers, which run the async SDK on an event loop of its own."""

import contextlib
import inspect
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from evkernels.contract import Operation
from evkernels.spec import TensorSpec
from evrun.client import buffers, client, connecting, jobs
from evrun.client.connection.grpc_credentials import TlsChoice
from evrun.client.connection.private_daemon import PrivateDaemon
from evrun.client.connection.session import ClientSession
from evrun.client.graph import Graph
from evrun.client.jobs import Result
from evrun.client.shared_loop import Undo, shared_loop
from evrun.client.tensor import Tensor
from evrun.errors import Error
from evrun.wire.identity import Priority
from evrun.wire.status import CameraStatus, Status

if TYPE_CHECKING:
    from evrun.media.video.source import SourceLike
    from evrun.media.video.stats import SourceStats
    from evrun.models.info import ModelInfo
    from evrun.pipelines import watching
    from evrun.pipelines.observation import Observation
    from evrun.pipelines.pipeline import Pipeline
    from evrun.pipelines.watching import CameraLike

T = TypeVar("T")

# These are never tasks that could be cancelled before their first step, so they skip that check.
_run = inspect.unwrap(client.Client.run)
_submit = inspect.unwrap(jobs.Plan.submit)
_write = inspect.unwrap(buffers.DeviceTensor.write)


def block(awaitable: Awaitable[T], undo: Undo[T] | None = None) -> T:
    """Runs it as a task on the SDK's loop. Ctrl-C cancels it, and `undo` takes back any result."""
    return shared_loop().call(lambda: None, lambda: awaitable, undo)


def _call_in(
    session: ClientSession, start: Callable[[], Awaitable[T]], undo: Undo[T] | None = None
) -> T:
    """Like `block`, but on this thread."""
    return shared_loop().call(lambda: session, start, undo)


def _let_go(session: ClientSession | None, start: Callable[[], Awaitable[object]]) -> None:
    """Frees or closes, even from a finaliser. Without a session, it runs as a task."""
    shared_loop().let_go(lambda: session, start)


async def _cancel(job: jobs.Job) -> None:
    job.cancel()


async def _is_done(job: jobs.Job) -> bool:
    return job.done()


async def _enter_map(mapping: contextlib.AsyncExitStack, tensor: buffers.DeviceTensor) -> Any:
    """The map's generators belong to the SDK's loop, whatever loop this thread may be running."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, shared_loop().close_later)
    try:
        return await mapping.enter_async_context(tensor.map())
    finally:
        sys.set_asyncgen_hooks(*hooks)


@contextlib.contextmanager
def _entered(manager: contextlib.AbstractAsyncContextManager[T]) -> Iterator[T]:
    stack = contextlib.AsyncExitStack()
    try:
        yield block(stack.enter_async_context(manager))
    except BaseException:
        with contextlib.suppress(Error):  # the caller's own error comes first
            _let_go(None, stack.aclose)
        raise
    _let_go(None, stack.aclose)


class DeviceTensor:
    """A tensor in device memory: the blocking form of [`evrun.DeviceTensor`][]."""

    def __init__(self, inner: buffers.DeviceTensor) -> None:
        self._inner = inner
        self._session = inner._buffer._session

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
        _call_in(self._session, lambda: _write(self._inner, data))

    def read(self) -> Tensor:
        """Copies it from the device, as [`DeviceTensor.read`][evrun.DeviceTensor.read] does."""
        return _call_in(self._session, self._inner.read)

    @contextlib.contextmanager
    def map(self) -> Iterator[NDArray[Any]]:
        """Lends it to a `with` block, as [`DeviceTensor.map`][evrun.DeviceTensor.map] does."""
        mapping, owed = contextlib.AsyncExitStack(), shared_loop().owed
        try:
            yield _call_in(self._session, lambda: _enter_map(mapping, self._inner))
        finally:
            try:
                _let_go(self._session, mapping.aclose)
            except BaseException:
                # Ctrl-C may have come before it began, and may come again.
                owed.append((self._session, mapping.aclose))
                _let_go(self._session, mapping.aclose)
                raise

    def free(self) -> None:
        """Frees the buffer, and with it every other tensor in it."""
        _let_go(self._session, self._inner.free)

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
        _let_go(self._inner._session, self._inner.free)


class Job:
    """A submitted job: the blocking form of [`evrun.Job`][]."""

    def __init__(self, inner: jobs.Job, session: ClientSession, outputs: Any) -> None:
        self._inner = inner
        self._session = session
        self._outputs = outputs.copy() if type(outputs) in (list, dict) else outputs

    def done(self) -> bool:
        """Whether `result()` would return at once."""
        return self._inner.done() or _call_in(self._session, lambda: _is_done(self._inner))

    def cancel(self) -> None:
        """As [`Job.cancel`][evrun.Job.cancel], with `concurrent.futures.CancelledError`."""
        _call_in(self._session, lambda: _cancel(self._inner))

    def result(self) -> Result:
        """Waits for the job, and returns or raises what awaiting a [`Job`][evrun.Job] does."""
        result = shared_loop().call(
            lambda: self._session, lambda: self._inner, None, only_waits=True
        )
        return _with_own_outputs(result, self._outputs)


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

        def start() -> Any:
            named = unwrap(ports) if ports else ports
            return _submit(self._inner, unwrap(inputs), unwrap(outputs), timeout=timeout, **named)

        session = self._inner._session
        return Job(_call_in(session, start, _cancel), session, outputs)

    def free(self) -> None:
        """Frees it at once. Jobs already submitted still run."""
        _let_go(self._inner._session, self._inner.free)


class Observations:
    """An iterator of a watch's results: the blocking form of [`evrun.Observations`][]."""

    def __init__(self, inner: "watching.Observations") -> None:
        self._inner = inner

    @property
    def stats(self) -> "Mapping[str, SourceStats]":
        """A snapshot for each camera, by name and in the order given, even after closing."""
        return self._inner.stats

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> "Observation":
        if (seen := block(anext(self._inner, None))) is None:
            raise StopIteration
        return seen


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

        def start() -> Any:
            inner, given, ours = self._inner, unwrap(inputs), unwrap(outputs)
            named = unwrap(ports) if ports else ports
            return _run(inner, op, *given, outputs=ours, target=target, timeout=timeout, **named)

        return _with_own_outputs(self._call(start), outputs)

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

        def start() -> Awaitable[jobs.Plan]:
            return self._inner.prepare(op, unwrap(inputs), unwrap(outputs), target, **unwrap(ports))

        return Plan(self._call(start, jobs.Plan.free))

    def alloc(self, nbytes: int) -> Buffer:
        """Allocates device memory, as [`Client.alloc`][evrun.Client.alloc] does."""
        return Buffer(self._call(lambda: self._inner.alloc(nbytes), buffers.Buffer.free))

    def import_fd(self, fd: int) -> Buffer:
        """Wraps your own memory, as [`Client.import_fd`][evrun.Client.import_fd] does."""
        return Buffer(self._call(lambda: self._inner.import_fd(fd), buffers.Buffer.free))

    def empty(self, spec: TensorSpec) -> DeviceTensor:
        """Allocates a device tensor, as [`Client.empty`][evrun.Client.empty] does."""
        return DeviceTensor(self._call(lambda: self._inner.empty(spec), buffers.DeviceTensor.free))

    @contextlib.contextmanager
    def watch(
        self,
        pipeline: "Pipeline | str",
        cameras: "Iterable[CameraLike] | CameraLike",
        *,
        fps: float | None = None,
        max_age: float | None = None,
        in_flight: int = 2,
        timeout: float = 5.0,
        wait: bool = False,
    ) -> Iterator[Observations]:
        """Watches cameras in a `with` block, as [`Client.watch`][evrun.Client.watch] does."""
        watching = self._inner.watch(
            pipeline,
            cameras,
            fps=fps,
            max_age=max_age,
            in_flight=in_flight,
            timeout=timeout,
            wait=wait,
        )
        with _entered(watching) as results:
            yield Observations(results)

    def publish(
        self, source: "SourceLike", *, name: str, timeout: float = 5.0, wait: bool = False
    ) -> contextlib.AbstractContextManager[None]:
        """Shares a source in a `with` block, as [`Client.publish`][evrun.Client.publish] does."""
        return _entered(self._inner.publish(source, name=name, timeout=timeout, wait=wait))

    def apply(
        self, pipeline: "Pipeline | str", image: Any, *, draft: bool = False
    ) -> "Observation":
        """Runs a pipeline on one picture, as [`Client.apply`][evrun.Client.apply] does."""
        return block(self._inner.apply(pipeline, unwrap(image), draft=draft))

    def apply_each(
        self, pipeline: "Pipeline | str", images: Iterable[Any], *, draft: bool = False
    ) -> "Iterator[Observation]":
        """Runs it on many pictures, as [`Client.apply_each`][evrun.Client.apply_each] does."""
        from evrun.pipelines.applying import apply_each_blocking

        return apply_each_blocking(self._inner, pipeline, images, draft)

    def cameras(self) -> list[CameraStatus]:
        """Returns the daemon's cameras, as [`Client.cameras`][evrun.Client.cameras] does."""
        return block(self._inner.cameras())

    def models(self) -> "list[ModelInfo]":
        """Describes the daemon's models, as [`Client.models`][evrun.Client.models] does."""
        return block(self._inner.models())

    def model(self, name: str) -> "ModelInfo":
        """Has the daemon load a model, as [`Client.model`][evrun.Client.model] does."""
        return block(self._inner.model(name))

    def status(self) -> Status:
        """Returns the daemon's [`Status`][evrun.Status] at this moment."""
        return block(self._inner.status())

    def close(self) -> None:
        """Ends the session, as [`Client.close`][evrun.Client.close] does."""
        _let_go(None, self._inner.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, start: Callable[[], Awaitable[T]], undo: Undo[T] | None = None) -> T:
        """Only a task can open a new session."""
        return shared_loop().call(self._inner._reconnector.session_now, start, undo)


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
    if isinstance(value, (DeviceTensor, Client)):
        return value._inner
    if isinstance(value, (list, tuple)):
        return [item._inner if type(item) is DeviceTensor else unwrap(item) for item in value]
    if value is None or type(value) is np.ndarray or not isinstance(value, Mapping):
        return value
    return {name: unwrap(item) for name, item in value.items()}


def _with_own_outputs(result: Result, outputs: Any) -> Result:
    """Gives the caller back its own device tensors, not the async ones inside them."""
    if not outputs:
        return result
    if type(outputs) is not list and isinstance(outputs, Mapping):
        outputs = [outputs.get(port) for port in result._ports]
    tensors = list(result._tensors)
    for place, given in enumerate(outputs):
        if isinstance(given, DeviceTensor):
            tensors[place] = given
    result._tensors = tuple(tensors)
    return result
