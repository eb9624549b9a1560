"""Memory that the daemon holds for this session."""

import weakref
from typing import Any, NoReturn

import numpy as np

from evkernels.layouts import Strided
from evkernels.spec import TensorSpec, alignment
from evkernels.values import coercer
from evrun.client.session import Session
from evrun.client.tensor import Tensor, as_host_data, require_match, require_spec, storage_of
from evrun.errors import InvalidRequest
from evrun.v1 import session_pb2 as pb
from evrun.wire.convert import encode
from evrun.wire.payload import gather, scatter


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


class Buffer(Owned):
    """Device memory, from `client.alloc`."""

    def __init__(self, session: Session, handle: int, nbytes: int) -> None:
        super().__init__(session, handle)
        self._nbytes = nbytes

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

    __slots__ = ("_buffer", "_offset", "_spec", "_view")

    def __init__(self, spec: TensorSpec, buffer: Buffer, offset: int) -> None:
        self._spec = spec
        self._buffer = buffer
        self._offset = offset
        self._view = pb.View(buffer=buffer._handle, offset=offset, size=spec.nbytes)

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
        spec, host = self._spec, as_host_data(data, "data")
        require_match(host, spec, "data")
        command = pb.Command(write=pb.Write(view=self._view))
        if isinstance(spec.layout, Strided):
            encode(spec, command.write.strided)
            spec, host = TensorSpec(spec.shape, spec.dtype), np.asarray(host)
        await self._buffer._session.ask(
            command, spec.nbytes, lambda: gather([storage_of(host, spec)])
        )

    async def read(self) -> Tensor:
        command = pb.Command(read=pb.Read(view=self._view))
        answer = await self._buffer._session.ask(command, self._spec.nbytes)
        storage = np.empty(self._spec.nbytes, np.uint8)
        scatter(answer.payload, [storage])
        return Tensor(self._spec, storage)

    async def free(self) -> None:
        """Frees the buffer, and with it every other tensor in it."""
        await self._buffer.free()

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a device tensor's values are on the device; use its read() method")

    def __repr__(self) -> str:
        return f"<DeviceTensor {self._spec}>"
