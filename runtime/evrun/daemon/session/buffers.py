"""The buffers that one session owns, and which spans of them it has mapped."""

import asyncio
import os
from bisect import bisect_right, insort

from evrun.daemon.memory.allocator import Allocator
from evrun.daemon.memory.budget import Account, Charge, Use
from evrun.daemon.memory.buffer import Buffer, Leases, View
from evrun.daemon.memory.imported import ImportedMemory, Inode, inode_of, inspect
from evrun.daemon.session.commands import Handles
from evrun.daemon.session.side_socket import SideChannel
from evrun.daemon.turns import Share
from evrun.errors import InvalidRequest, ResourceExhausted
from evrun.v1 import session_pb2 as pb
from evrun.wire.side_socket import close_unknown, receive_descriptor, send_descriptor

_MAX_MAPS_IN_A_BUFFER = 64
# A buffer's record pays for its first handle and its first map. These are for each further one.
HANDLE_BYTES, MAP_BYTES = 384, 640


class SessionBuffers:
    def __init__(self, allocator: Allocator, account: Account, limit: int, side: SideChannel):
        self._allocator = allocator
        self._account = account
        self._limit = limit
        self._side = side
        self.handles = Handles[Buffer]("buffer", limit)
        # Every buffer whose descriptor the client has, until its last lease ends.
        self._by_inode: dict[Inode, Buffer] = {}
        self._maps: dict[int, tuple[View, Leases]] = {}
        self._mapped: dict[Buffer, list[View]] = {}  # sorted by `_reach`; none overlap
        self._further = Charge(account, Use.PLANS)
        self._further_handles: set[int] = set()

    async def allocate(self, command: pb.Command) -> pb.Allocated:
        self.handles.require_room()
        self._allocator.require_room()
        buffer = await self._allocator.allocate_for(command.allocate.size, self._account)
        if command.allocate.staging:
            try:
                self.share(command.id, buffer)
            except BaseException:
                buffer.free()
                raise
            self._allocator.mark_staging(buffer)
        return self._own(buffer)

    async def adopt(self, command: pb.Command) -> pb.Allocated:
        fd = receive_descriptor(self._side.require_attached(), command.id, "the daemon")
        try:
            imported = inspect(fd)
        except InvalidRequest:
            close_unknown(fd)
            raise
        except OSError as error:
            close_unknown(fd)
            raise ResourceExhausted(f"the daemon could not examine fd: {error.strerror}") from None
        try:
            self.handles.require_room()
            known = self._by_inode.get(imported.inode)
            if command.adopt.staging:
                _require_fit_for_staging(imported, known)
            if known:
                _require_unchanged(imported, known)
                self._pay(HANDLE_BYTES)
                known.retain()  # one Buffer, so that overlaps between the two are seen
                allocated = self._own(known)
                self._further_handles.add(allocated.handle)
            else:
                self._allocator.require_room()
                buffer = await self._allocator.adopt(imported, self._account)
                self._remember(imported.inode, buffer)
                if command.adopt.staging:
                    self._allocator.mark_staging(buffer)
                allocated = self._own(buffer)
        except BaseException:
            close_unknown(fd)  # it may be the last hold on a great deal of memory
            raise
        os.close(fd)
        return allocated

    def share(self, command_id: int, buffer: Buffer) -> None:
        connection = self._side.require_attached()
        fd = buffer.block.expose()
        self._remember(inode_of(fd), buffer)
        send_descriptor(connection, command_id, fd)

    def free(self, handle: int) -> None:
        self.handles.lookup(handle, "handle").free()
        del self.handles[handle]
        if handle in self._further_handles:
            self._further_handles.remove(handle)
            self._further.subtract(HANDLE_BYTES)

    def view(self, message: pb.View, field: str, written: bool = False) -> View:
        """A span that a command may use: it is not mapped, and is writable if it must be."""
        view = self.span(message, field)
        if written and not view.buffer.block.writable:
            raise InvalidRequest(field, "was imported read-only, so nothing can be written to it")
        if maps := self._mapped.get(view.buffer):
            at = bisect_right(maps, view.offset, key=_reach)
            if at < len(maps) and view.overlaps(mapped := maps[at]):
                raise InvalidRequest(
                    field,
                    f"bytes {mapped.offset}..{mapped.end} are inside map(); leave that block first",
                )
        return view

    def span(self, message: pb.View, field: str) -> View:
        buffer = self.handles.lookup(message.buffer, field)
        offset, size = message.offset, message.size
        if offset + size > buffer.size:
            raise InvalidRequest(
                field,
                f"{size} bytes at offset {offset} do not fit in a buffer of {buffer.size} bytes",
            )
        return View(buffer, offset, size)

    def mapped_in(self, buffer: Buffer) -> list[View]:
        return self._mapped.get(buffer, [])

    def begin_map(self, command_id: int, view: View) -> View:
        """Returns what stands for this map in `is_mapped`."""
        if command_id in self._maps:
            raise InvalidRequest("id", f"{command_id} already belongs to an open map")
        if len(self._maps) >= self._limit:
            raise ResourceExhausted(f"session_buffers: {self._limit} maps are already open")
        if len(self.mapped_in(view.buffer)) >= _MAX_MAPS_IN_A_BUFFER:
            raise ResourceExhausted(
                f"session_buffers: a buffer may have {_MAX_MAPS_IN_A_BUFFER} open maps"
            )
        if view.buffer in self._mapped:
            self._pay(MAP_BYTES)
        view = view._replace(footprint=None)  # which is large, and not needed here
        self._maps[command_id] = view, Leases([view.buffer])
        insort(self._mapped.setdefault(view.buffer, []), view, key=_reach)
        return view

    def is_mapped(self, command_id: int, view: View) -> bool:
        return command_id in self._maps and self._maps[command_id][0] is view

    def end_map(self, command_id: int) -> None:
        if command_id in self._maps:
            view, leases = self._maps.pop(command_id)
            self._mapped[view.buffer].remove(view)
            if self._mapped[view.buffer]:
                self._further.subtract(MAP_BYTES)
            else:
                del self._mapped[view.buffer]
            leases.release()

    async def close(self, keep_staging_seconds: float, share: Share) -> None:
        if keep_staging_seconds:
            kept = Leases(buffer for buffer in self.handles.values() if buffer.is_staging)
            asyncio.get_running_loop().call_later(keep_staging_seconds, _release_gradually, kept)
        for command_id in list(self._maps):
            await share.turn()
            self.end_map(command_id)
        for handle in list(self.handles):
            await share.turn()
            self.free(handle)

    def _pay(self, nbytes: int) -> None:
        self._account.making_room(lambda: self._further.add(nbytes))

    def _own(self, buffer: Buffer) -> pb.Allocated:
        needs_sync = buffer.block.needs_sync
        return pb.Allocated(
            handle=self.handles.add(buffer),
            size=buffer.size,
            needs_sync=needs_sync,
            adopts_staging=buffer.is_staging and not needs_sync,  # or the device needs dma-bufs
        )

    def _remember(self, inode: Inode, buffer: Buffer) -> None:
        if inode not in self._by_inode:
            self._by_inode[inode] = buffer
            buffer.block.on_discard.add(lambda _: self._by_inode.__delitem__(inode))


def _release_gradually(leases: Leases) -> None:
    if leases.buffers:
        leases.release_one()
        asyncio.get_running_loop().call_soon(_release_gradually, leases)


def _reach(view: View) -> int:
    return view.end if view.size else 0


def _require_fit_for_staging(imported: ImportedMemory, known: Buffer | None) -> None:
    if known:  # whose accepted work relies on being kept in order
        raise InvalidRequest("fd", "must be new to the session to be staging, got one that it has")
    if not (imported.is_memfd and imported.writable):
        given = "a read-only one" if imported.is_memfd else "a dma-buf"
        raise InvalidRequest("fd", f"must be a writable memfd to be staging, got {given}")


def _require_unchanged(imported: ImportedMemory, buffer: Buffer) -> None:
    if buffer.is_staging:
        raise InvalidRequest("fd", "is staging already, so its uses would not be kept in order")
    then, now = (
        f"{memory.size} {'writable' if memory.writable else 'read-only'} bytes"
        for memory in (buffer.block, imported)
    )
    if then != now:
        raise InvalidRequest("fd", f"is already imported as {then}, got {now}; free that first")
