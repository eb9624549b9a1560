"""Memory that the daemon holds for this session."""

import contextlib
import weakref
from collections.abc import AsyncIterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from evkernels.layouts import Strided
from evkernels.packing import Bytes, is_viewable, unpack
from evkernels.spec import TensorSpec, alignment, has_holes
from evkernels.values import coercer
from evrun.client.cargo import Cargo
from evrun.client.session import Session, checked
from evrun.client.tensor import Tensor, as_host_data, require_match, require_spec
from evrun.errors import InvalidRequest, Unavailable
from evrun.v1 import session_pb2 as pb
from evrun.wire.convert import encode


class Owned:
    """Something that the daemon holds until it is freed or garbage-collected."""

    def __init__(self, session: Session, handle: int) -> None:
        self._session = session
        self._handle = handle
        self._finalizer = weakref.finalize(self, session.free_soon, handle)
        self._finalizer.atexit = False

    async def free(self) -> None:
        """Succeeds at once: work already submitted keeps what it needs. It may be repeated."""
        if self._finalizer.detach():
            await self._session.free(self._handle)

    def _require_not_lost(self, name: str) -> None:
        if self._session.is_lost:
            raise Unavailable(
                f"{name} belonged to a lost session, and must be made again ({self._session.ended})"
            )


class Buffer(Owned):
    """Device memory, from `client.alloc` or `client.import_fd`."""

    def __init__(self, session: Session, handle: int, nbytes: int, needs_sync: bool) -> None:
        super().__init__(session, handle)
        self._nbytes = nbytes
        self._needs_sync = needs_sync

    @property
    def nbytes(self) -> int:
        return self._nbytes

    def tensor(self, spec: TensorSpec, offset: int = 0) -> "DeviceTensor":
        """A tensor in this buffer, starting `offset` bytes in."""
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
    """A spec, a buffer and an offset. Reads, writes and jobs take effect in the order given."""

    __slots__ = ("_binding", "_buffer", "_offset", "_spec", "_view")

    def __init__(self, spec: TensorSpec, buffer: Buffer, offset: int) -> None:
        self._spec = spec
        self._buffer = buffer
        self._offset = offset
        self._view = pb.View(buffer=buffer._handle, offset=offset, size=spec.nbytes)
        self._binding = pb.Binding(view=self._view)

    @property
    def spec(self) -> TensorSpec:
        return self._spec

    @property
    def buffer(self) -> Buffer:
        return self._buffer

    @property
    def offset(self) -> int:
        return self._offset

    async def write(self, data: Any) -> None:
        """Stores an array's values or a Tensor's bytes. A strided tensor's holes are left alone."""
        await self._write(data, pb.Write(view=self._view))

    async def _write(self, data: Any, message: pb.Write) -> None:
        spec, host = self._spec, as_host_data(data, "data")
        require_match(host, spec, "data")
        command = pb.Command(write=message)
        if isinstance(spec.layout, Strided):
            encode(spec, command.write.strided)
            spec, host = TensorSpec(spec.shape, spec.dtype), np.asarray(host)
        cargo = Cargo()
        cargo.send(command.write.source, spec, host)
        await self._session().ask(command, cargo)

    async def read(self) -> Tensor:
        command, cargo = pb.Command(read=pb.Read(view=self._view)), Cargo()
        self._name_holes(command.read)
        cargo.receive(command.read.destination, self._spec)
        await self._session().ask(command, cargo)
        return cargo.received[0]

    @contextlib.asynccontextmanager
    async def map(self) -> AsyncIterator[NDArray[Any]]:
        """The tensor's memory as an array, once earlier work on it has finished.

        The MLA layouts give their physical bytes. Until the block ends, any other use of the tensor
        is refused. Without `client.shared_memory`, or for a part of a dma-buf, the array is a copy
        that is written back.
        """
        # Syncing part of a dma-buf would disturb whatever else is using the rest of it.
        is_part = self._buffer._needs_sync and self._spec.nbytes < self._buffer.nbytes
        is_shared = self._session().side is not None and not is_part
        async with self._map_shared() if is_shared else self._map_copy() as storage:
            array = unpack(self._spec, storage) if is_viewable(self._spec) else storage.view()
            try:
                yield array
            finally:
                array.flags.writeable = False  # a late write would race with the next job

    @contextlib.asynccontextmanager
    async def _map_shared(self) -> AsyncIterator[Bytes]:
        buffer, session = self._buffer, self._buffer._session
        memory, side = session.mappings.get(buffer._handle), session.side
        assert side

        def receive(reply: pb.Reply) -> None:
            nonlocal memory
            if memory is None:
                memory = side.receive_memory(
                    reply.id, buffer.nbytes, reply.mapped.writable, buffer._needs_sync
                )
                if buffer._finalizer.alive:
                    session.mappings[buffer._handle] = memory

        command = pb.Command(map=pb.Map(view=self._view, send_descriptor=memory is None))
        self._name_holes(command.map)
        sent = await session.send(command, on_success=receive)
        try:
            checked(await sent.reply)
            assert memory is not None
            with memory.access(writes=memory.bytes.flags.writeable):
                yield memory.bytes[self._offset : self._offset + self._spec.nbytes]
        finally:
            session.tell(pb.Command(unmap=pb.Unmap(command=sent.id)))
        session.require_open()
        if side.has_hung_up():
            raise Unavailable("the session ended during map(), and its memory with it")

    @contextlib.asynccontextmanager
    async def _map_copy(self) -> AsyncIterator[Bytes]:
        session, cargo = self._buffer._session, Cargo()
        cargo.receive(pb.View(), self._spec)
        cargo.staged_bytes = 0  # a map's bytes always come inline
        command = pb.Command(map=pb.Map(view=self._view, send_bytes=True))
        self._name_holes(command.map)
        sent = await session.send(command, cargo)
        changed = None
        try:
            checked(await sent.reply)
            original = cargo.received[0]._storage
            storage = original.copy()
            try:
                yield storage
            finally:
                changed = None if np.array_equal(storage, original) else storage
        finally:
            unmap = pb.Unmap(command=sent.id)
            try:
                if changed is not None and self._buffer._finalizer.alive:
                    # The write ends the map, so that no job can come between them.
                    await self._write(
                        Tensor(self._spec, changed), pb.Write(view=self._view, unmap=unmap)
                    )
            finally:
                session.tell(pb.Command(unmap=unmap))
        session.require_open()

    async def free(self) -> None:
        """Frees the buffer, and with it every other tensor in it."""
        await self._buffer.free()

    def _name_holes(self, message: pb.Read | pb.Map) -> None:
        """So that a failed job's output in them does not make this tensor unreadable."""
        if has_holes(self._spec):
            encode(self._spec, message.strided)

    def _session(self) -> Session:
        self._buffer._require_not_lost("the tensor")
        return self._buffer._session

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a device tensor's values are on the device; use its read() method")

    def __repr__(self) -> str:
        return f"<DeviceTensor {self._spec}>"
