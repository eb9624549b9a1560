"""The session's gRPC call. Only its reader and writer tasks touch it: cancelling a task inside a
gRPC read or write would cancel the whole call."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

import grpc

from evrun.errors import Error, Unavailable
from evrun.v1 import session_pb2 as pb
from evrun.wire.grpc_errors import from_rpc_error
from evrun.wire.session_stream import Outbox, Payload

_CLOSE_SECONDS = 2


class Stream:
    def __init__(
        self,
        call: Any,
        address: str,
        deliver: Callable[[pb.Reply, Payload], None],
        end: Callable[[Error], None],
    ) -> None:
        self.outbox = Outbox[pb.Command]()
        self._call = call
        self._address = address
        self._deliver = deliver
        self._end = end
        self._tasks = [asyncio.create_task(self._read()), asyncio.create_task(self._write())]

    async def wait_closed(self) -> None:
        if not (tasks := self._tasks):
            return
        try:
            # If the daemon ends the call, it has let go of our memory, and gRPC is left with no
            # event to deliver to a loop that may be about to close.
            await asyncio.wait(tasks, timeout=_CLOSE_SECONDS)
        finally:
            if self._call:
                self._call.cancel()
            for task in tasks:
                task.cancel()
            # gRPC keeps the connection open for as long as anything refers to the call.
            self._tasks, self._call = [], None
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _write(self) -> None:
        # The reader says why.
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError, asyncio.CancelledError):
            while await self.outbox.wait():
                request = pb.SessionRequest()
                self.outbox.take(request.commands)
                await self._call.write(request)

    async def _read(self) -> None:
        cause: Error = Unavailable(f"the daemon at {self._address} ended the session")
        try:
            missing = 0
            while (response := await self._call.read()) is not grpc.aio.EOF:
                for frame in response.replies:
                    if not missing:
                        reply, payload, missing = frame, [], frame.payload_size
                    if missing:
                        payload.append(frame.payload)
                        missing -= len(payload[-1])
                    if not missing:
                        self._deliver(reply, payload)
        except grpc.aio.AioRpcError as error:
            cause = from_rpc_error(error, f"the session with {self._address} was lost")
        except asyncio.CancelledError:
            pass  # the task would keep its traceback, which refers to the call
        finally:
            self._end(cause)
