"""Buffers and device tensors: memory that the daemon holds for a session."""

import asyncio
import contextlib
import itertools
import weakref
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from evkernels.layouts import Strided
from evkernels.packing import Bytes, is_viewable, unpack
from evkernels.ports import MAX_INPUTS
from evkernels.spec import TensorSpec, alignment, has_holes
from evkernels.values import coercer
from evrun.client.connection.commands import CommandQueue, checked, invalidation, reason_for
from evrun.client.connection.session import ClientSession
from evrun.client.early_cancel import invalidates_if_cancelled_early
from evrun.client.tensor import Tensor, as_host_data, require_match, require_spec
from evrun.client.transfer.shared_memory import SharedMemory
from evrun.client.transfer.transfer import Transfer
from evrun.errors import InvalidRequest, Unavailable
from evrun.v1 import session_pb2 as pb
from evrun.wire.convert import encode

_PORT_DEPTH = 3  # a chunk is in a column, in a list of inputs, in a call's arguments
_REMEMBERED_WRITES = 256  # forgetting one can only make good bytes invalid

_serials = itertools.count(1)


class Resource:
    """A buffer or a plan: the daemon holds it until it is freed or garbage-collected."""

    def __init__(self, session: ClientSession, handle: int) -> None:
        self._session = session
        self._handle = handle
        self._finalizer = weakref.finalize(self, session.queue.free_soon, handle)
        self._finalizer.atexit = False

    async def free(self) -> None:
        """Frees it at once. Work already submitted keeps what it needs. It may be repeated."""
        if self._finalizer.detach():
            await self._session.queue.free(self._handle)

    def _require_not_lost(self, name: str) -> None:
        if self._session.is_lost:
            cause = self._session.queue.ended
            raise Unavailable(
                f"{name} belonged to a lost session, and must be made again ({cause})"
            )


class Buffer(Resource):
    """Device memory, from [`alloc`][evrun.Client.alloc] or [`import_fd`][evrun.Client.import_fd].

    It lasts until it is freed, it and its tensors are garbage-collected, or its session ends.
    """

    def __init__(self, session: ClientSession, handle: int, nbytes: int, needs_sync: bool) -> None:
        super().__init__(session, handle)
        self._nbytes = nbytes
        self._needs_sync = needs_sync
        # For early_cancel.py: the number of each call, and the spec and offset that it writes.
        self._recent_writes = deque[tuple[int, TensorSpec, int]](maxlen=_REMEMBERED_WRITES)

    @property
    def nbytes(self) -> int:
        """Its size."""
        return self._nbytes

    def tensor(self, spec: TensorSpec, offset: int = 0) -> "DeviceTensor":
        """Describes a part of this buffer as a tensor. Nothing is sent to the daemon.

        Args:
            spec: The tensor's shape, dtype and layout.
            offset: The byte at which it starts.

        Returns:
            The tensor. It may overlap others.

        Raises:
            InvalidRequest: It does not fit in the buffer, or `offset` is not aligned for `spec`.
        """
        require_spec(spec, "spec")
        offset = coercer(int)(offset, "offset")
        if not 0 <= offset <= self._nbytes - spec.nbytes:
            raise InvalidRequest(
                "offset",
                f"{spec.nbytes} bytes at offset {offset} do not fit in a buffer of "
                f"{self._nbytes} bytes",
            )
        if offset % alignment(spec):
            raise InvalidRequest(
                "offset", f"{spec} must be aligned to {alignment(spec)} bytes, got {offset}"
            )
        return DeviceTensor(spec, self, offset)

    def __repr__(self) -> str:
        return f"<Buffer of {self._nbytes} bytes>"


class DeviceTensor:
    """A tensor in device memory, from [`Client.empty`][evrun.Client.empty] or a buffer's `tensor`.

    Reads, writes, maps and jobs on the same bytes take effect in the order in which they were
    given. Each raises `InvalidRequest` if the buffer has been freed or those bytes are mapped, and
    `Unavailable` if the session has ended.
    """

    __slots__ = ("_binding", "_buffer", "_offset", "_serial", "_spec", "_view")

    def __init__(self, spec: TensorSpec, buffer: Buffer, offset: int) -> None:
        self._spec = spec
        self._buffer = buffer
        self._offset = offset
        self._serial = next(_serials)  # unlike its id, never another's
        self._view = pb.View(buffer=buffer._handle, offset=offset, size=spec.nbytes)
        self._binding = pb.Binding(view=self._view)

    @property
    def spec(self) -> TensorSpec:
        """Its shape, dtype and layout."""
        return self._spec

    @property
    def buffer(self) -> Buffer:
        """The buffer that it lies in."""
        return self._buffer

    @property
    def offset(self) -> int:
        """The byte of that buffer at which it starts."""
        return self._offset

    @invalidates_if_cancelled_early
    async def write(self, data: Any) -> None:
        """Replaces the tensor's values. The bytes between a strided one's elements are left alone.

        If it is refused or cancelled before it is sent, the tensor is invalid until overwritten.

        Args:
            data: An array of the same shape and dtype, or a `Tensor` of the same spec.

        Raises:
            InvalidRequest: `data` does not match.
        """
        try:
            command, transfer = self._write_command(data)
        except BaseException as error:
            self._invalidate(None, data, reason_for(error))
            raise
        await self._queue().ask(command, transfer)

    def _write_command(self, data: Any) -> tuple[pb.Command, Transfer]:
        spec, host = self._spec, as_host_data(data, "data")
        require_match(host, spec, "data")
        command, transfer = pb.Command(write=pb.Write(view=self._view)), Transfer()
        if isinstance(spec.layout, Strided):
            encode(spec, command.write.strided)
            spec, host = TensorSpec(spec.shape, spec.dtype), np.asarray(host)
        transfer.send(command.write.source, spec, host)
        return command, transfer

    def _invalidate(self, _: None, data: Any, reason: str) -> None:
        if command := invalidation([self._view], _views_in(data), reason):
            self._describe_holes(command.invalidate)
            self._buffer._session.queue.post(command)

    def _note_write(self, number: int) -> None:
        self._buffer._recent_writes.append((number, self._spec, self._offset))

    def _written_after(self, number: int) -> list["DeviceTensor"]:
        """The tensors in this buffer that later calls write.

        Other strided tensors are left out, because this one may lie in their holes.
        """
        return [
            DeviceTensor(spec, self._buffer, offset)
            for written, spec, offset in self._buffer._recent_writes
            if written > number
            and (not has_holes(spec) or (spec, offset) == (self._spec, self._offset))
        ]

    async def read(self) -> Tensor:
        """Copies the tensor from the device, once earlier work on it has finished.

        Returns:
            A tensor of the same spec, which owns its bytes.

        Raises:
            DeviceFault: It is the output of a job or write that did not succeed.
        """
        command, transfer = pb.Command(read=pb.Read(view=self._view)), Transfer()
        self._describe_holes(command.read)
        transfer.receive(command.read.destination, self._spec)
        await self._queue().ask(command, transfer)
        return transfer.received[0]

    @contextlib.asynccontextmanager
    async def map(self) -> AsyncIterator[NDArray[Any]]:
        """Lends the tensor's memory to an `async with` block, once earlier work on it has finished.

        Until the block ends, any other use of those bytes is refused. Without shared memory, or
        for a part of a dma-buf, the block gets a copy, which is written back if it has changed.

        Yields:
            An array of the values; for an MLA layout, of the physical bytes. After the block it is
                read-only, and later jobs may change it, so copy what you want to keep.

        Raises:
            DeviceFault: It is the output of a job or write that did not succeed.
        """
        # Syncing part of a dma-buf would disturb whatever else is using the rest of it.
        is_part = self._buffer._needs_sync and self._spec.nbytes < self._buffer.nbytes
        shared = None if is_part else self._buffer._session.shared
        async with self._map_shared(shared) if shared else self._map_copy() as storage:
            array = unpack(self._spec, storage) if is_viewable(self._spec) else storage.view()
            try:
                yield array
            finally:
                array.flags.writeable = False  # a late write would race with the next job

    @contextlib.asynccontextmanager
    async def _map_shared(self, shared: SharedMemory) -> AsyncIterator[Bytes]:
        buffer, queue = self._buffer, self._queue()
        memory = shared.mapped.get(buffer._handle)

        def receive(reply: pb.Reply) -> None:
            nonlocal memory
            if memory is None:
                memory = shared.receive_buffer(
                    reply.id, buffer.nbytes, reply.mapped.writable, buffer._needs_sync
                )
                if buffer._finalizer.alive:
                    shared.mapped[buffer._handle] = memory

        command = pb.Command(map=pb.Map(view=self._view, send_descriptor=memory is None))
        self._describe_holes(command.map)
        pending = queue.post(command, on_success=receive)
        try:
            checked(await pending.reply)
            assert memory is not None
            with memory.access(writes=memory.bytes.flags.writeable):
                yield memory.bytes[self._offset : self._offset + self._spec.nbytes]
        finally:
            queue.end_map(pending)
        queue.require_open()
        if shared.has_hung_up():
            raise Unavailable("the session ended during map(), and its memory with it")

    @contextlib.asynccontextmanager
    async def _map_copy(self) -> AsyncIterator[Bytes]:
        queue, transfer = self._queue(), Transfer()
        transfer.receive(pb.View(), self._spec)
        transfer.may_stage = False  # a map's bytes always come inline
        command = pb.Command(map=pb.Map(view=self._view, send_bytes=True))
        self._describe_holes(command.map)
        pending, write = queue.post(command, transfer), None
        try:
            checked(await pending.reply)
            original = transfer.received[0]._storage
            storage = original.copy()
            try:
                yield storage
            finally:
                if self._buffer._finalizer.alive and not np.array_equal(storage, original):
                    command, transfer = self._write_command(Tensor(self._spec, storage))
                    command.write.unmap.command = pending.id  # so that no job can come between them
                    write = queue.post(command, transfer)
        finally:
            queue.end_map(pending)
            if write:  # a cancel ends only the wait, as a shared map's changes are never lost
                checked(await asyncio.shield(write.reply))
        queue.require_open()

    async def free(self) -> None:
        """Frees the buffer, and with it every other tensor in it."""
        await self._buffer.free()

    def _describe_holes(self, message: pb.Read | pb.Map | pb.Invalidate) -> None:
        """Tells the daemon to ignore the holes, which may hold a failed job's output."""
        if has_holes(self._spec):
            encode(self._spec, message.strided)

    def _queue(self) -> CommandQueue:
        self._buffer._require_not_lost("the tensor")
        return self._buffer._session.queue

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a device tensor's values are on the device; use its read() method")

    def __repr__(self) -> str:
        return f"<DeviceTensor {self._spec}>"


def invalidate(session: ClientSession, outputs: Any, inputs: Any, reason: str) -> None:
    """Invalidates the outputs of a job that was never queued. Its arguments may be malformed."""
    if command := invalidation(_views_in(outputs), _views_in(inputs), reason):
        session.queue.post(command)


def _views_in(given: Any, depth: int = _PORT_DEPTH) -> Iterator[pb.View]:
    if isinstance(given, DeviceTensor):
        yield given._view
    elif depth and isinstance(given, Sequence | Mapping) and not isinstance(given, str | bytes):
        items = given.values() if isinstance(given, Mapping) else given
        for item in itertools.islice(items, MAX_INPUTS):
            yield from _views_in(item, depth - 1)
